"""Temporal: the workflow that carries out the machine's commands, and how it is reached."""
