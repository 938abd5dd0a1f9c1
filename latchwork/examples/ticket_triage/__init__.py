"""Forty tickets at once: each is sorted and answered in a run of its own."""
