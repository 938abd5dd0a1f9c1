alter table runs
    -- The run exists to make one call that a toolset's caller proposed.
    add toolset_call boolean not null default false,
    -- Its untrusted mark comes only from another call on its thread.
    add mark_is_shared boolean not null default false;

-- These serve the conditions in store/guards/toolset_threads.py, and must be written as those are.
create index runs_toolset_peers on runs (
    principal, tenant, coalesce(end_user, ''), coalesce(thread, ''),
    (case when thread is null and status in ('succeeded', 'failed', 'cancelled')
     then status_since else 'infinity' end)
) where toolset_call;

create index runs_toolset_marks on runs (
    principal, tenant, coalesce(end_user, ''), coalesce(thread, ''),
    (case when thread is null and status in ('succeeded', 'failed', 'cancelled')
     then status_since else 'infinity' end)
) where toolset_call and untrusted is not null and (thread is not null or not mark_is_shared);

create index runs_toolset_troubles on runs (
    principal, tenant, coalesce(end_user, ''), coalesce(thread, ''),
    (case when thread is null and status in ('succeeded', 'failed', 'cancelled')
     then status_since else 'infinity' end)
) where toolset_call and (output->>'status' is distinct from 'succeeded' or child_steps > 0);

-- Each outcome of a call is a step. A run that stops before it has proposed its call has none, so
-- its ending is announced instead.
create function announce_call() returns trigger language plpgsql as $$
begin
    if exists (select from runs where id = new.run and toolset_call) then
        insert into deliveries (task_queue, webhook, event, run, step)
        select task_queue, webhook, 'call.settled', new.run, new.number
        from subscribers(new.run, 'call.settled');
    end if;
    return null;
end $$;

create trigger announce_call after insert on steps for each row
    when (new.kind = 'tool' and new.turn = 1 and new.position = 0
          or new.kind = 'run' and new.turn = 0 and new.status in ('failed', 'cancelled'))
    execute function announce_call();
