alter table runs
    -- No workflow may act for the run, until one is started afresh from its rows.
    add detached boolean not null default false,
    -- The restore that last took the run, or its parent, back in time.
    add restored_at timestamptz;

create index on runs (stop_reason) where status = 'halted';

create table workers (
    id text primary key,
    task_queue text not null,
    -- The digest of each agent's definition, by its name.
    agents jsonb not null,
    -- Its agents are the ones that `agents` lists for the queue.
    published boolean not null default false,
    started_at timestamptz not null default clock_timestamp(),
    alive_until timestamptz not null
);

-- A replica shares this with its primary. What is loaded from a dump does not.
create function this_copy() returns text language sql stable as $$
    select concat_ws('/', system_identifier, oid, 'latchwork.runs'::regclass::oid)
    from pg_control_system(), pg_database where datname = current_database()
$$;

-- It changes at a point-in-time restore, and at a failover.
create function this_timeline() returns integer language sql stable as $$
    select greatest(timeline_id, min_recovery_end_timeline)
    from pg_control_checkpoint(), pg_control_recovery()
$$;

-- One row: the database as it was when it last agreed with Temporal.
create table upkeep (
    single boolean primary key default true check (single),
    copy text not null default this_copy(),
    timeline integer not null default this_timeline(),
    booted_at timestamptz not null default pg_postmaster_start_time(),
    -- The id of the Temporal namespace that has the runs' workflows.
    namespace text,
    swept_at timestamptz not null default now(),
    sweep_due timestamptz not null default now(),
    roll_call_due timestamptz not null default now(),
    restored_at timestamptz,
    -- How the restore became known. It is cleared once every open run has halted.
    evidence text
);

-- Any restart may be a restore, so no mutation starts until a sweep has looked. As a trigger, this
-- costs no round trip, and its error is one that workers wait out.
create function await_upkeep() returns trigger language plpgsql as $$
begin
    if exists (select from upkeep where evidence is not null
               or (copy, booted_at) <> (this_copy(), pg_postmaster_start_time())) then
        raise cannot_connect_now using
            message = 'No mutation starts until the database has been checked for a restore.';
    end if;
    return new;
end $$;

create trigger await_upkeep before insert or update of status, tries on calls
    for each row when (new.status = 'started' and new.effect <> 'read')
    execute function await_upkeep();
