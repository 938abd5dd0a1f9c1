-- A tenant's own webhook. Workers need its URL and its secrets to send, so neither can be hashed.
create table endpoints (
    id text primary key,
    tenant text not null default current_tenant(),
    description text not null,
    url text not null,
    -- A digest of the URL, by which `webhook_pauses` knows it.
    address text not null,
    allow_private boolean not null,
    events text[] not null,
    -- Null stands for all agents, including those that are deployed later.
    agents text[],
    secret text not null,
    -- After a rotation, requests are signed with these too, until the time below.
    old_secrets text[] not null default '{}',
    old_secrets_until timestamptz,
    created_at timestamptz not null default clock()
);

create index on endpoints (tenant);

-- An endpoint belongs to no application, so its deliveries and pauses have an empty task queue, and
-- its id in place of a webhook's name.
create function subscribers_of(task_queue text, tenant text, agent text, event text)
returns table (task_queue text, webhook text) language sql stable as $$
    select task_queue, name from declarations
    where (task_queue, agent, kind) = ($1, $3, 'webhook') and value::jsonb ? $4
    union select '', id from endpoints
    where tenant = $2 and coalesce($3 = any(agents), true) and $4 = any(events)
$$;

create or replace function subscribers(run text, event text)
returns table (task_queue text, webhook text) language sql stable as $$
    select subscriber.* from runs, subscribers_of(task_queue, tenant, agent, $2) as subscriber
    where runs.id = $1
$$;
