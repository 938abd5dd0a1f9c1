-- A request whose `if_busy` gave it its thread's open run, kept so that a repeat gets the same run.
-- It holds only digests, so it outlives an erasure, as the key of an erased run does.
create table joined_requests (
    run text not null references runs on delete cascade,
    key_digest text not null,
    request_digest text not null,
    tenant text not null default current_tenant(),
    primary key (key_digest, run)
);

-- A delivery that has arrived is kept for some days, so that it can be listed and sent again.
alter table deliveries add delivered_at timestamptz;
create index on deliveries (delivered_at) where delivered_at is not null;
create index on deliveries (task_queue, webhook) where delivered_at is null;
create index on deliveries (created_at, id);

-- Who shares an agent's runs, as its latest deploy declared. A row outlives its agent, as runs do.
create table teams (
    agent text primary key,
    viewers text,
    operators text,
    private_metadata text[] not null
);

-- The agents of a run and of the runs that it is a child or an undo of, at any depth. As a subquery,
-- its estimated cost for each row would make Postgres spend time compiling quick queries.
create function agents_above(run_id text) returns text[] language sql stable strict cost 10 as $$
    with recursive above as (
        select agent, coalesce(parent, undoes) as source from runs where id = run_id
        union all select runs.agent, coalesce(parent, undoes)
        from runs join above on runs.id = above.source)
    select array_agg(agent) from above
$$;
