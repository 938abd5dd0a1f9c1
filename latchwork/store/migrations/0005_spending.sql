-- One row for each attempt at a model call, written when it reserves and corrected when it reports.
create table charges (
    id text primary key,
    run text not null references runs,
    agent text not null,
    principal text not null,
    end_user text,
    model text not null,
    stage text not null,
    input_tokens bigint not null,
    cached_tokens bigint not null,
    output_tokens bigint not null,
    cost numeric,
    estimated boolean not null,
    reported boolean not null,
    cache_hit boolean not null,
    created_at timestamptz not null
);

create index on charges (principal, created_at);
create index on charges (agent, created_at);

create table responses (
    id text primary key,
    run text not null references runs,
    key text not null,
    reply json not null,
    expires_at timestamptz not null
);

create index on responses (key);
create index on responses (expires_at);

-- What a request held that is in no transcript, such as the text that was to be summarised.
create table request_parts (
    run text not null references runs,
    step integer not null,
    body json not null,
    primary key (run, step)
);
