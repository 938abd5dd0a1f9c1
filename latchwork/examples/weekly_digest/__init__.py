"""A weekly digest of a folder of notes. Start with agent.py."""
