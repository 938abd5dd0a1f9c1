-- What keeps lists, reports and caps quick when there are many runs. Triggers maintain the new
-- tables, so that they are right whichever code writes the rows. Their functions name the tables'
-- own schema, since a trigger also fires in transactions that span all tenants. A session keeps a
-- function's plans, so `enable_seqscan` is off where a plan for empty tables would not last.

-- 1. Indexes for finding runs. An ordinary turn changes none of these columns.

create index on runs (forked_from) where forked_from is not null;
create index on runs (agent, number);
create index on runs (tenant, agent, number);
create index on runs (tenant, status, number) where status <> 'succeeded';
create index on runs (end_user, number) where end_user is not null;
create index on runs (thread, number) where thread is not null;
create index on runs (number) where toolset_call;
create index on runs (tenant, number) where toolset_call;
create index on runs (((created_at at time zone 'UTC')::date), number, created_at);
create index on approvals (tenant, created_at, id) where status = 'pending';
create index on reviews (verdict, tenant);
create index on deliveries (tenant, created_at, id);

-- 2. Running totals of `charges`, which store/totals.py explains.

create table spending_changes (
    tenant text not null,
    day date not null,
    principal text not null,
    user_digest text not null,
    end_user text not null,
    agent text not null,
    model text not null,
    stage text not null,
    calls bigint not null,
    input_tokens bigint not null,
    cached_tokens bigint not null,
    output_tokens bigint not null,
    known_cost numeric not null,
    unpriced_calls bigint not null,
    estimated_calls bigint not null,
    cache_hits bigint not null
) with (vacuum_truncate = false);

create table spending_totals (
    level text not null,
    like spending_changes,
    primary key (level, day, tenant, principal, user_digest, end_user, agent, model, stage)
) with (fillfactor = 80);

create index on spending_totals (tenant, principal, level, day) where level <> 'user';

-- The first day for which totals are kept by user. A transaction that began before midnight still
-- needs yesterday's.
create function first_day_by_user() returns date language sql stable
    as $$ select (latchwork.clock() at time zone 'UTC')::date - 1 $$;

-- The same statement notes inserted, changed and deleted charges, and those that exist already.
do $do$ declare
    note constant text := $$
        insert into latchwork.spending_changes
        select tenant, day, principal,
               coalesce(erased_user, latchwork.name_digest(end_user), ''), coalesce(end_user, ''),
               agent, model, stage, sum(sign), sum(sign * input_tokens), sum(sign * cached_tokens),
               sum(sign * output_tokens), coalesce(sum(sign * cost), 0),
               sum(sign * (cost is null)::int), sum(sign * estimated::int),
               sum(sign * cache_hit::int)
        from (select sign, tenant, day, principal, agent, model, stage, input_tokens, cached_tokens,
                     output_tokens, cost, estimated, cache_hit,
                     case when day >= (select latchwork.first_day_by_user())
                          then end_user end as end_user,
                     case when day >= (select latchwork.first_day_by_user())
                          then erased_user end as erased_user
              from (%s) as charge, cast(created_at at time zone 'UTC' as date) as day) as changed
        group by tenant, day, principal, erased_user, end_user, agent, model, stage $$;
    added constant text := 'select 1 as sign, * from added';
    removed constant text := 'select -1 as sign, * from removed';
begin
    execute format(
        $$ create function note_spending() returns trigger language plpgsql as $body$ begin
               case tg_op when 'INSERT' then %s; when 'UPDATE' then %s; else %s; end case;
               return null;
           end $body$ $$,
        format(note, added), format(note, added || ' union all ' || removed), format(note, removed));
    execute format(note, 'select 1 as sign, * from charges');
end $do$;

create trigger note_added after insert on charges referencing new table as added
    for each statement execute function note_spending();
create trigger note_changed after update on charges referencing new table as added old table as removed
    for each statement execute function note_spending();
create trigger note_removed after delete on charges referencing old table as removed
    for each statement execute function note_spending();

-- Moves the changes into the totals. Only one transaction at a time may call it.
create function add_up_spending() returns void language plpgsql
set search_path = latchwork set enable_seqscan = off set jit = off as $$
declare
    emptied tid[];
begin
    with moved as (delete from spending_changes returning *), written as (
        insert into spending_totals as total
        select level, key.tenant, key.day, key.principal, key.user_digest, key.end_user, agent,
               key.model, key.stage, sum(calls), sum(input_tokens), sum(cached_tokens),
               sum(output_tokens), sum(known_cost), sum(unpriced_calls), sum(estimated_calls),
               sum(cache_hits)
        from moved, lateral (values
            ('tenant', '*', day, '', '', '', model, stage),
            ('tenant', tenant, day, '', '', '', model, stage),
            ('tenant', tenant, 'infinity', '', '', '', model, stage),
            ('tenant', '*', 'infinity', '', '', '', model, stage),
            ('principal', tenant, day, principal, '', '', model, stage),
            ('principal', tenant, 'infinity', principal, '', '', model, stage),
            ('user', tenant, day, principal, user_digest, end_user, '', '')
        ) as key (level, tenant, day, principal, user_digest, end_user, model, stage)
        where level <> 'user' or key.user_digest <> ''
        group by 1, 2, 3, 4, 5, 6, 7, 8, 9
        on conflict on constraint spending_totals_pkey do update set
            calls = total.calls + excluded.calls,
            input_tokens = total.input_tokens + excluded.input_tokens,
            cached_tokens = total.cached_tokens + excluded.cached_tokens,
            output_tokens = total.output_tokens + excluded.output_tokens,
            known_cost = total.known_cost + excluded.known_cost,
            unpriced_calls = total.unpriced_calls + excluded.unpriced_calls,
            estimated_calls = total.estimated_calls + excluded.estimated_calls,
            cache_hits = total.cache_hits + excluded.cache_hits
        returning ctid as place, calls)
    select array_agg(place) into emptied from written where calls = 0;
    -- A total whose charges have all gone may be the last place that has an erased user's name.
    delete from spending_totals where ctid = any(emptied);
    delete from spending_totals where level = 'user' and day < first_day_by_user();
end $$;

select add_up_spending();
truncate spending_changes;

-- Only the caps used this.
drop index charges_agent_created_at_idx;

-- 3. What each audience may see, which store/queries/audiences.py explains.

create table audiences (
    audience text not null,
    list text not null,
    tenant text not null,
    -- The number of the run or the approval, or the incident's time in microseconds.
    place bigint not null,
    -- The incident's id. It is empty in the other lists.
    incident text not null,
    run text not null,
    primary key (audience, list, tenant, place, incident)
);

create index on audiences (run, list, place);
create index on audiences (list, place, incident) where audience = 'admins';

-- Below, `audience || ''` makes Postgres find a run's rows by the run, and not by their audience.

-- Shows each run, with its incidents, to the audience at the same place in the second array.
create function share_runs(ids text[], names text[]) returns void language plpgsql
set search_path = latchwork set enable_seqscan = off set jit = off as $$
begin
    with shared as (
        insert into audiences select name, 'runs', tenant, number, '', id
        from unnest(ids, names) as given (id, name) join runs using (id)
        on conflict do nothing returning audience, run)
    insert into audiences select shared.audience, list, tenant, place, incident, run
    from shared, lateral (select list, tenant, place, incident from audiences
                          where run = shared.run and list = 'incidents'
                          and audience || '' = 'admins' offset 0) as known
    on conflict do nothing;
end $$;

-- Lists approvals under their present status, and shows their runs to those who may decide them.
-- A permission can be of any length, but nobody holds one that is too long for the index.
create function list_approvals(ids text[]) returns void language plpgsql
set search_path = latchwork set enable_seqscan = off set jit = off as $$
begin
    insert into audiences
    select audience, 'approvals:' || approvals.status, runs.tenant, approvals.number, '', run
    from approvals join runs on runs.id = run, lateral (
        values ('admins'), ('starter:' || principal), ('team:' || agent)
        union all select 'team:' || unnest(agents_above(coalesce(parent, undoes)))
        union all select 'permission:' || left(unnest(permission || escalated_to), 400)
        where permission <> '[erased]') as readers (audience)
    where approvals.id = any(ids) on conflict do nothing;

    perform share_runs(array_agg(run), array_agg('permission:' || left(name, 400)))
    from approvals, unnest(permission || escalated_to) as name
    where id = any(ids) and permission <> '[erased]'
    and (decided_by is distinct from 'rule:auto_approve' or (
        select true from steps as doubt where doubt.status in ('unknown', 'unconfirmed')
        and (doubt.run, doubt.turn, doubt.position)
            = (approvals.run, approvals.turn, approvals.position) limit 1))
    having count(*) > 0;
end $$;

-- Lists incidents for all who see their runs. An incident's id is its run's, a slash and its name.
create function list_incidents(ids text[], names text[], times timestamptz[]) returns void
language plpgsql set search_path = latchwork set enable_seqscan = off set jit = off as $$
begin
    insert into audiences
    select audience, 'incidents', tenant, extract(epoch from at) * 1000000, id || '/' || name, id
    from unnest(ids, names, times) as given (id, name, at) join runs using (id), lateral (
        values ('admins'), ('starter:' || principal), ('team:' || agent)
        union all select audience from audiences where run = id and list = 'runs'
    ) as readers (audience) on conflict do nothing;
end $$;

select list_incidents(array_agg(run), array_agg(name), array_agg(created_at)) from (
    select run, lpad(number::text, 10, '0') as name, created_at from steps
    where kind = 'run' and status in ('halted', 'failed')
    or kind = 'guard' and name = 'overrun' or kind = 'approval' and status = 'expired'
    union all select run, md5(schedule), created_at from skips) as incidents;
select share_runs(array_agg(id), array_agg('team:' || above))
from runs, unnest(agents_above(coalesce(parent, undoes))) as above
where parent is not null or undoes is not null;
select share_runs(array_agg(run), array_agg('reviewers'::text))
from reviews join runs on id = run where status in ('succeeded', 'failed', 'cancelled');
select list_approvals(array(select id from approvals));

create function on_derived_run() returns trigger language plpgsql set search_path = latchwork as $$
begin
    perform share_runs(array_agg(new.id), array_agg('team:' || above))
    from unnest(agents_above(coalesce(new.parent, new.undoes))) as above;
    return null;
end $$;

create trigger share_with_teams after insert on runs for each row
    when (new.parent is not null or new.undoes is not null) execute function on_derived_run();

create function on_ended_run() returns trigger language plpgsql as $$
begin
    perform latchwork.share_runs(array[run], array['reviewers'])
    from latchwork.reviews where run = new.id;
    return null;
end $$;

create trigger share_with_reviewers after update of status on runs for each row
    when (new.status in ('succeeded', 'failed', 'cancelled')) execute function on_ended_run();

create function on_deleted_review() returns trigger language plpgsql as $$
begin
    delete from latchwork.audiences where run = old.run and audience || '' = 'reviewers';
    return null;
end $$;

create trigger hide_from_reviewers after delete on reviews for each row
    execute function on_deleted_review();

create function on_approval() returns trigger language plpgsql as $$
begin
    if tg_op = 'UPDATE' then
        delete from latchwork.audiences
        where run = old.run and list = 'approvals:' || old.status and place = old.number;
        -- An erasure removes the permissions, so their holders no longer see the run.
        if new.permission = '[erased]' then
            delete from latchwork.audiences
            where run = old.run and audience || '' like 'permission:%';
        end if;
    end if;
    perform latchwork.list_approvals(array[new.id]);
    return null;
end $$;

create trigger list after insert or update of status, permission, escalated_to, decided_by
    on approvals for each row execute function on_approval();

create function on_notable_step() returns trigger language plpgsql as $$
declare
    name text := lpad(new.number::text, 10, '0');
begin
    if new.status in ('unknown', 'unconfirmed') then
        perform latchwork.list_approvals(array_agg(id)) from latchwork.approvals
        where (run, turn, position) = (new.run, new.turn, new.position);
        return null;
    end if;
    if tg_op = 'UPDATE' then
        delete from latchwork.audiences where run = old.run and incident = old.run || '/' || name;
    end if;
    perform latchwork.list_incidents(array[new.run], array[name], array[new.created_at]);
    return null;
end $$;

create trigger list after insert or update of created_at on steps for each row
    when (new.status in ('unknown', 'unconfirmed')
          or new.kind = 'run' and new.status in ('halted', 'failed')
          or new.kind = 'guard' and new.name = 'overrun'
          or new.kind = 'approval' and new.status = 'expired')
    execute function on_notable_step();

create function on_skip() returns trigger language plpgsql as $$
begin
    -- The other triggers fire under the run's lock. This waits for one that is adding an audience.
    perform from latchwork.runs where id = new.run for share;
    perform latchwork.list_incidents(array[new.run], array[md5(new.schedule)], array[new.created_at]);
    return null;
end $$;

create trigger list after insert on skips for each row execute function on_skip();

-- Incidents were found by these three, for which every new step had to be tested.
drop index steps_created_at_idx, steps_created_at_idx1, steps_created_at_idx2;
