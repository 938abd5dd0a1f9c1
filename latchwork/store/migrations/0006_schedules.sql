-- When an issuer or a host application last stated the permissions. Null for a key.
alter table principals add vouched_at timestamptz;

create table schedules (
    id text primary key,
    number bigint generated always as identity unique,
    name text not null,
    principal text not null references principals,
    -- The body of `POST /v1/runs`. Temporal gets only the id and the times.
    run json not null,
    cron text,
    every integer,
    time_zone text not null,
    overlap text not null,
    catch_up integer not null,
    paused boolean not null,
    created_at timestamptz not null default now(),
    unique (principal, name)
);

create table firings (
    schedule text not null references schedules on delete cascade,
    key text not null,
    number bigint generated always as identity,
    due_at timestamptz not null,
    fired_at timestamptz not null default clock_timestamp(),
    triggered_by text,
    outcome text not null,
    detail text,
    run text references runs on delete set null,
    primary key (schedule, key)
);

create index on firings (schedule, number);
create index on firings (run);
