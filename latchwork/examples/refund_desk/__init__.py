"""A refund desk on a small shop. Start with agent.py."""
