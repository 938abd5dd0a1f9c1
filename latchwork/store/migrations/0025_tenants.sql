-- store/db/tenancy.py explains how a transaction is kept to one tenant.

-- The tenant that new rows belong to. It is null in a transaction that spans all tenants, so a row
-- that is inserted there must name its tenant.
create function current_tenant() returns text language sql stable as $$
    select nullif(coalesce(nullif(current_setting('latchwork.tenant', true), ''), 'default'), '*')
$$;

-- The default tenant has a row only once it has been capped.
create table tenants (
    tenant text primary key,
    created_at timestamptz not null default clock(),
    daily_cap numeric,
    monthly_cap numeric,
    suspended_at timestamptz,
    erased_at timestamptz
);

-- A constant default rewrites no table, so this is quick however many rows there are.
do $$ declare name text; begin
    foreach name in array array[
        'runs', 'epochs', 'messages', 'results', 'steps', 'calls', 'locks', 'approvals', 'outbox',
        'paused_tools', 'observations', 'audit', 'audit_heads', 'reviews', 'deltas', 'deliveries',
        'charges', 'responses', 'request_parts', 'schedules', 'firings', 'copies', 'bodies',
        'skips', 'edits'
    ] loop
        execute format('alter table %I add tenant text not null default ''default''', name);
        execute format('alter table %I alter tenant set default current_tenant()', name);
    end loop;
end $$;

-- One principal of the default tenant can act in many, so these are unique only within a tenant.
alter table runs
    drop constraint runs_principal_idempotency_key_key,
    add unique (principal, idempotency_key, tenant);
drop index runs_principal_erased_key_idx;
create unique index on runs (principal, erased_key, tenant) where erased_key is not null;
alter table schedules
    drop constraint schedules_principal_name_key,
    add unique (principal, name, tenant);
alter table paused_tools drop constraint paused_tools_pkey, add primary key (name, tenant);

create index on runs (tenant, number);
create index on charges (tenant, created_at);

-- A principal has several keys while a rotation overlaps.
create table keys (
    hash text primary key,
    principal text not null references principals,
    created_at timestamptz not null default clock(),
    last_used_at timestamptz,
    -- When it stops working because a newer key has replaced it.
    retires_at timestamptz
);

create index on keys (principal);

insert into keys (hash, principal, created_at)
select key_hash, name, created_at from principals where key_hash is not null and revoked_at is null;

-- From here on, `name` holds a principal's id, which is `tenant/name` outside the default tenant.
alter table principals
    drop key_hash,
    add expires_at timestamptz,
    add tenant text not null default 'default';
alter table principals alter tenant set default current_tenant();
