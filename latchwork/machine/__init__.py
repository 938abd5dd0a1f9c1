"""The run and call state machines: pure functions and tables.

Everything here ends up in Temporal's history, so it holds names, counters and digests, and never
content.
"""
