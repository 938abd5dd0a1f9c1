"""What every activity needs, whatever its command is.

Three objects hold an activity's surroundings. Read them in this order:

- `Runtime`, in `worker_state.py`, lasts as long as the worker. It has the connections, the agents'
  code and the caches.
- `Attempt`, in `attempt.py`, lasts for one try at one activity. It opens transactions, sends
  heartbeats and handles whatever stops the run.
- `LoadedRun`, in `loaded_run.py`, is the run as that attempt has read it, together with its code.

A run *pins* its agent's definition when it starts: the instructions, the models and the tools'
schemas. The worker *serves* the agent as the deployed code has it, which may be newer.
`compatibility.py` halts a run where the two no longer fit, and `consistency.py` notices when a
workflow and its rows no longer do.

`capacity.py` shares the worker between its callers, `pacing.py` keeps it from flooding Temporal,
and `admission.py` gets an activity its share.

The other modules support the worker. `configuration.py` shares its settings with other workers,
`rekeying.py` upgrades old business keys, and `pdf_pages.py` counts the pages of PDFs by running
`pdf_reader.py`.
"""
