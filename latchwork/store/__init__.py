"""Postgres: the migrations, all SQL, and the transactions that change a run."""
