"""These tests hold today's code to what earlier releases stored and documented.

Each release has a folder under `fixtures`. Its *scenario* is a set of programs that use Latchwork
as that release's manual describes. They were run once with the release's own code, and what they
saw was written down as *facts* about *subjects*: the exit code of a command, say, or the status in
which a run ended. The tests run the same programs with today's code, and expect the same facts.

A fact that changes on purpose goes in `differences.py`. docs/releases.md explains the rest.
"""
