"""How the store talks to Postgres. Little here is about agents.

- `database.py` opens the pool and begins transactions. Start there.
- `unit.py` reads rows as dataclasses, and writes the changed ones back in one statement.
- `tenancy.py` keeps every transaction to one tenant.
- `browsing.py` runs lists and reports, which can be slow, on a part of the pool.
- `connections.py` makes connections, and tells an outage from other errors. `urls.py` reads the
  URLs of hosted services.
- `schema.py` applies the migrations.
- `clock.py` is the one clock.
- `commits.py` is what telemetry needs from the store.

Throughout the store, a parameter's name says what it takes. `db` is a pool or a connection,
`connection` is a connection that is in a transaction, and `database` is given to a function that
begins its own transactions.
"""
