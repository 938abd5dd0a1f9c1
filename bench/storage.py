"""How many durable bytes there are, measured alike for every system."""

import asyncpg
from temporalio.client import Client

_TABLES = """select oid::regclass::text as name, pg_total_relation_size(oid) as on_disk
             from pg_class where relkind = 'r'
             and relnamespace::regnamespace::text not in ('pg_catalog', 'information_schema')"""


async def table_bytes(database: str) -> tuple[dict[str, int], int]:
    """The rows of each table, uncompressed, in Postgres's binary format, which adds eight bytes a
    column. Then all the tables' files: compressed, with indexes and dead rows."""
    async with asyncpg.create_pool(database, min_size=1) as pool:
        tables = await pool.fetch(_TABLES)
        sql = "select coalesce(sum(length(record_send(each))), 0) from {} as each"
        rows = {name: await pool.fetchval(sql.format(name)) for name, _ in tables}
    return rows, sum(on_disk for _, on_disk in tables)


async def history_bytes(temporal: Client, workflow: str) -> int:
    """As Temporal counts it once the workflow has closed, through every continue-as-new."""
    await temporal.get_workflow_handle(workflow).result()
    total, execution = 0, None
    while execution != "":
        handle = temporal.get_workflow_handle(workflow, run_id=execution)
        total += (await handle.describe()).raw_info.history_size_bytes
        first = await anext(handle.fetch_history_events(page_size=1))
        execution = first.workflow_execution_started_event_attributes.continued_execution_run_id
    return total
