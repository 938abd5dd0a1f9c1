"""A weekly digest of a folder of notes. Start with agent.py."""

from pathlib import Path

SAMPLE_NOTES = Path(__file__).with_name("sample_notes")
