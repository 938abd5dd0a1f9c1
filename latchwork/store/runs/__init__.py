"""What can be done to a run.

Most functions here serve a request. They check the principal, change the run's rows under its lock,
and add an entry to the *outbox*, which tells Temporal to start or wake the run's workflow. None of
them calls Temporal itself, so what they accept is carried out even if Temporal is down.

- `starting.py` accepts a new run. Start there. `joining.py` handles a request to a busy thread.
- `approvals.py` decides, edits and expires approvals.
- `steering.py` cancels and resumes a run, and takes a person's word on an unknown outcome.
  `bulk.py` cancels or resumes all the runs that match a filter.
- `notes.py` takes people's messages to a run, and their answers to its questions.
- `callbacks.py` completes pending calls, and `waits.py` ends timers and timeouts.
- `forking.py` and `undoing.py` start a run from another. `inheritance.py` says what it takes over.
- `reviews.py` records a verdict on a run that has ended.
- `snapshots.py` reads a run without its lock. `queueing.py` marks those that wait for a worker.
- `outbox.py`, `deliveries.py` and `deltas.py` queue what goes out: to Temporal, to webhooks and to
  streams.
"""
