"""Saves the data of both servers as fixtures, and loads it again.

A dump alone cannot stand for an upgrade, because Latchwork halts every open run whose workflow is
missing. So Temporal's own database is kept beside it.
"""

import lzma
import re
import socket
import sqlite3
import subprocess
from contextlib import closing

_DUMP, _TEMPORAL = "postgres.sql.xz", "temporal.db.xz"
_TEMPORAL_IN_HOME = "temporal/temporal.db"
_TRACEBACK_FOLDER = re.compile(r'(File \\*")/(?:[^/"\\]+/)+')
HOST = re.compile(rb"(?<=\d@)" + re.escape(socket.gethostname().encode()))
"""This matches the machine's name where Temporal identifies a process as `PID@HOST`."""


def without_folders(text):
    """Cut the file names in tracebacks down to their last part."""
    return _TRACEBACK_FOLDER.sub(r"\1", text)


def save_postgres(site, release):
    """Dump Latchwork's schema as SQL. Postgres must be running, and Latchwork must be stopped."""
    sql = _postgres_program(site, "pg_dump", "--schema=latchwork", "--no-owner", "--no-privileges")
    (release.folder / _DUMP).write_bytes(lzma.compress(without_folders(sql).encode()))


def save_temporal(site, release):
    """Copy Temporal's SQLite file without the name of this machine. Temporal must be stopped."""
    path = site.home / _TEMPORAL_IN_HOME
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.create_function("anonymous", 1, _anonymous)
        tables = """select t.name from sqlite_master t, pragma_table_info(t.name) c
                    where t.type = 'table' and c.name = 'data'"""
        for (table,) in db.execute(tables).fetchall():
            db.execute(f"update {table} set data = anonymous(data) where data <> anonymous(data)")
        # These are the queues of single workers, which are named after their hosts.
        db.execute("delete from task_queues where task_queue_id <> anonymous(task_queue_id)")
        db.execute("delete from cluster_membership")
        db.execute("pragma journal_mode = delete")
        db.execute("vacuum")
    (release.folder / _TEMPORAL).write_bytes(lzma.compress(path.read_bytes()))


def load_temporal(site, release):
    """Put the release's workflows and schedules in the home, before its servers start."""
    (path := site.home / _TEMPORAL_IN_HOME).parent.mkdir(parents=True)
    path.write_bytes(lzma.decompress((release.folder / _TEMPORAL).read_bytes()))


def load_postgres(site, release):
    """Load the release's dump into the running Postgres, with the schema as it was then."""
    sql = lzma.decompress((release.folder / _DUMP).read_bytes()).decode()
    _postgres_program(
        site, "psql", "--no-psqlrc", "--single-transaction", "-vON_ERROR_STOP=1", sql=sql
    )


def back_up(site, name):
    """Write the file that `latchwork backup` would, without today's code touching the schema."""
    options = ("--schema=latchwork", "--format=custom", f"--file={site.folder / name}")
    _postgres_program(site, "pg_dump", *options)


def _postgres_program(site, name, *options, sql=""):
    command = [site.postgres_programs() / name, f"--dbname={site.stack.database_url}", *options]
    done = subprocess.run(command, input=sql, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout


def _anonymous(data):
    # The length must stay the same, because the name is inside a protocol buffer.
    return HOST.sub(lambda name: b"x" * len(name[0]), data) if isinstance(data, bytes) else data
