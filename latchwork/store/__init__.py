"""Everything that is kept in Postgres: the migrations, all SQL, and the rules that need a lock.

The rows are the truth about a run. Its Temporal workflow holds only ids and counters, and reads the
rows again whenever it is woken. So the API changes a run by changing its rows, and a lost or
repeated signal does no harm.

A run is changed inside a `RunTransaction`, which holds the run's row lock. The caller edits rows as
plain objects, and they are written together when the block ends:

    async with run_transaction(database, run_id) as tx:
        tx.step("guard", "example", "This line joins the run's record.")
        tx.wake()

Start with `rows/`, then read `transaction.py`, and then `runs/starting.py`.

The folders:

- `db/`: connections, transactions, the unit of work, the clock and the running of migrations.
- `rows/`: the main tables, as dataclasses.
- `migrations/`: the schema, as numbered SQL files.
- `auth/`: principals, their keys and sessions, and which runs each may see.
- `runs/`: what can be done to a run, such as starting, approving, cancelling or forking it.
- `guards/`: the locks, limits and queries on which `activities/guards/` relies.
- `schedules/`: runs that start at set times.
- `workers/`: which workers are alive, and which version of an application is current.
- `queries/`: what the API, the console and exports read.
- `erasure/`: removing the content of runs, on request or by age.
- `recovery/`: runs that have lost their workflow, and databases that were restored from a backup.

The files beside this one:

- `transaction.py`: `RunTransaction`.
- `audit.py`: the audit log, to which that transaction adds by itself.
- `progress.py`: whether a run still gets new results, which that transaction also tracks.
- `transcripts.py`: reading and caching a thread's messages.
- `totals.py`: running totals of what model calls cost, for caps and usage.
- `definitions.py`: the stored form of each agent.
- `observations.py` and `replay_db.py`: what a replay needs recorded, and the database it runs in.
- `endpoints.py`: tenants' own webhooks.
- `webhooks.py`: listing webhooks and their deliveries, and sending events again.
- `errors.py`: the errors that the store raises.
"""
