"""Carrying out a call: its gates, its body and its result."""
