"""The locks, limits and queries on which the guards rely.

`activities/guards/` lists the guards and decides what each does to a call. This package holds their
SQL, most of which looks beyond one run.

- `locks.py`: locks on resources and business keys. Start there.
- `worker_liveness.py`: keeping those locks for as long as a tool's function really runs.
- `repeats.py`: earlier mutations that a call may be repeating.
- `call_history.py`: other questions about earlier calls and decisions.
- `later_writes.py`: writes that an undo would wipe out.
- `limits.py`: rate limits and daily spending caps.
- `concurrency.py`: how many calls of a tool are executing.
- `pauses.py`: stopping a tool across all runs.
- `reuse.py`: results and replies that one run takes from another.
"""
