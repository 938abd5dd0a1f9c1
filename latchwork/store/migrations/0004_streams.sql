-- Deltas are numbered under the run's row lock, as steps are, so that no reader skips one.
alter table runs add column last_delta integer not null default 0;

-- A model's text as it was generated. Each row holds only what is new.
create table deltas (
    run text not null references runs on delete cascade,
    after_step integer not null,
    number integer not null,
    attempt integer not null,
    held boolean not null,
    text text not null,
    primary key (run, after_step, number)
);

-- What the workers of a task queue want delivered. Addresses and secrets stay with them.
create table webhooks (
    task_queue text not null,
    name text not null,
    events text[] not null,
    agents text[],
    primary key (task_queue, name)
);

-- A row goes once it is delivered. One that was given up has no `due_at`.
create table deliveries (
    id text primary key default 'msg_' || replace(gen_random_uuid()::text, '-', ''),
    task_queue text not null,
    webhook text not null,
    event text not null,
    run text not null,
    step integer not null,
    tries integer not null default 0,
    due_at timestamptz default now(),
    error text,
    foreign key (run, step) references steps on delete cascade
);

create index on deliveries (task_queue, webhook, due_at);
create index on deliveries (run, step);

-- A trigger, so that a delivery commits with its step, whichever process writes that.
create function announce_step() returns trigger language plpgsql as $$
declare
    happened text := new.kind || '.' || replace(new.status, 'pending', 'requested');
begin
    insert into deliveries (task_queue, webhook, event, run, step)
    select task_queue, name, happened, new.run, new.number
    from runs join webhooks using (task_queue)
    where runs.id = new.run and happened = any(events) and (agents is null or agent = any(agents))
    -- An approval is requested once, though later steps may find it still pending.
    and (happened <> 'approval.requested' or exists (
        select from approvals where id = new.detail->>'approval' and created_at = new.created_at));
    return null;
end $$;

create trigger announce after insert on steps
    for each row when (new.kind in ('approval', 'run')) execute function announce_step();
