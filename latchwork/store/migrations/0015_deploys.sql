-- One row for each time that a version of an application became its task queue's current one.
create table deploys (
    number bigint generated always as identity primary key,
    task_queue text not null,
    version text not null,
    -- The digest of each agent's definition, by its name. Sub-agents are included.
    agents jsonb not null,
    deployed_at timestamptz not null default clock_timestamp()
);

create index on deploys (task_queue, number);

-- No migration runs beside an older release, so these workers have all stopped.
delete from workers;

alter table workers
    drop published,
    add version text,
    -- The agents that callers may start. Any other is only a parent's to start.
    add listed text[],
    -- The first release does not refuse a newer schema. If one of its workers is started again, it
    -- exits with this name as its error.
    add constraint this_worker_needs_a_newer_release_of_latchwork check (version is not null);
