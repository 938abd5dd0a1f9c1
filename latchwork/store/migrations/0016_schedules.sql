-- What workers' configuration says about each of their agents. store/declarations.py has the rules.
create table declarations (
    task_queue text not null,
    agent text not null,
    kind text not null,
    -- A webhook's name. The other kinds have none.
    name text not null,
    -- The row outlasts the worker, so this is no foreign key.
    worker text not null,
    value json not null,
    primary key (task_queue, agent, kind, name, worker)
);

insert into declarations
select task_queue, agent, 'webhook', name, '', to_json(events)
from webhooks join (
    select task_queue, name as agent from agents
    union select task_queue, agent from runs where status in ('running', 'waiting', 'halted')
) as known using (task_queue)
where agents is null or agent = any(agents);

drop table webhooks;

-- The webhooks that want to hear of an event of a run.
create function subscribers(run text, event text) returns table (task_queue text, webhook text)
language sql stable as $$
    select distinct task_queue, name from runs join declarations using (task_queue, agent)
    where runs.id = $1 and kind = 'webhook' and value::jsonb ? $2
$$;

create or replace function announce_step() returns trigger language plpgsql as $$
declare
    happened text := new.kind || '.' || replace(new.status, 'pending', 'requested');
begin
    insert into deliveries (task_queue, webhook, event, run, step)
    select task_queue, webhook, happened, new.run, new.number from subscribers(new.run, happened)
    -- An approval is requested once, though later steps may find it still pending.
    where happened <> 'approval.requested' or exists (
        select from approvals where id = new.detail->>'approval' and created_at = new.created_at);
    return null;
end $$;

alter table schedules
    -- When it fires next. It is null while the schedule is paused, and until a worker has taken
    -- over from its Temporal Schedule.
    add next_at timestamptz,
    -- The first release made a Temporal Schedule for it, which has yet to be deleted.
    add in_temporal boolean not null default true;

alter table schedules alter in_temporal set default false;

create index on schedules (next_at);
create index on schedules (id) where in_temporal;

-- A run that has kept a schedule from firing, and when it first did. The incident outlasts the
-- schedule, so that is no foreign key.
create table skips (
    run text not null references runs,
    schedule text not null,
    created_at timestamptz not null default clock_timestamp(),
    primary key (run, schedule)
);

create index on steps (created_at) where kind = 'approval' and status = 'expired';

-- A delivery tells of either a step or a skip.
alter table deliveries
    alter step drop not null,
    add schedule text,
    add foreign key (run, schedule) references skips on delete cascade;
