-- Whatever goes back to a model is `json` or `text`, which keep its bytes. `jsonb` would not.

create table principals (
    name text primary key,
    key_hash text unique,
    permissions text[] not null,
    created_at timestamptz not null default now(),
    revoked_at timestamptz
);

create table definitions (
    digest text primary key,
    body json not null
);

create table agents (
    name text primary key,
    definition text not null references definitions,
    task_queue text not null
);

create table runs (
    id text primary key,
    number bigint generated always as identity unique,
    agent text not null,
    definition text not null references definitions,
    task_queue text not null,
    principal text not null references principals,
    end_user text,
    thread text,
    extends text references runs,
    first_message integer not null,
    next_message integer not null,
    input json,
    metadata json not null,
    tools text[] not null,
    budget json not null,
    dry_run boolean not null,
    region text,
    undoes text references runs,
    trace_id text not null,
    salt text not null,
    idempotency_key text,
    request_digest text not null,
    created_at timestamptz not null,

    status text not null,
    status_since timestamptz not null,
    output json,
    stop_reason text,
    stop_detail text,
    cancel_reason text,
    resumes integer not null,
    turn integer not null,
    tool_calls integer not null,
    tokens bigint not null,
    cost numeric,
    seconds double precision not null,
    last_step integer not null,
    epoch text,
    fence timestamptz,
    model_failures integer not null,
    sent_bytes integer not null,
    sent_tokens integer,
    overflowed boolean not null,
    model_versions json not null,
    untrusted text,
    has_handles boolean not null,
    discarded integer[] not null,
    shortlist text[],
    last_note integer not null,
    replied_through integer not null,
    read_through integer not null,
    briefed_turn integer not null,
    progress_turn integer not null,
    learnt_at integer not null,
    seen text[] not null,

    unique (principal, idempotency_key)
) with (fillfactor = 70);

create index on runs (principal, thread, number) where thread is not null;
create index on runs (principal, number);
create index on runs (status, number);
create index on runs (undoes) where undoes is not null;
create index on runs (extends) where extends is not null;

create table epochs (
    id text primary key,
    run text not null references runs,
    model text not null,
    instructions text not null,
    instructed_by text not null,
    tools json not null,
    first_native integer not null,
    redaction text not null,
    first_message integer not null,
    summary text,
    kept json not null,
    hidden integer[] not null
);

create table messages (
    run text not null references runs,
    number integer not null,
    body json not null,
    primary key (run, number)
);

create table results (
    run text not null references runs,
    message integer not null,
    text text not null,
    primary key (run, message)
);

create table steps (
    run text not null references runs,
    number integer not null,
    turn integer not null,
    position integer,
    kind text not null,
    name text not null,
    status text,
    message integer,
    text text,
    detail json not null,
    seconds double precision,
    created_at timestamptz not null,
    primary key (run, number)
);

create index on steps (created_at) where kind = 'run' and status in ('halted', 'failed');

create table calls (
    run text not null references runs,
    turn integer not null,
    position integer not null,
    tool text not null,
    effect text not null,
    definition text not null,
    signature text not null,
    arguments json not null,
    message integer not null,
    status text not null,
    answered boolean not null,
    counted boolean not null,
    edited boolean not null,
    undone boolean not null,
    fingerprint text,
    resource text,
    business_key text,
    tries integer not null,
    fence timestamptz,
    started_at timestamptz,
    waits_for text,
    late_result text,
    primary key (run, turn, position)
);

create index on calls (business_key) where business_key is not null;
create index on calls (run) where status = 'blocked';

create table locks (
    name text primary key,
    run text not null,
    turn integer not null,
    position integer not null,
    foreign key (run, turn, position) references calls
);

create index on locks (run, turn, position);

create table approvals (
    id text primary key,
    number bigint generated always as identity unique,
    run text not null,
    turn integer not null,
    position integer not null,
    tool text not null,
    resource text,
    arguments json not null,
    proposed_arguments json,
    summary text not null,
    facts json not null,
    changes json not null,
    note text,
    permission text not null,
    barred text[] not null,
    votes_needed integer not null,
    votes text[] not null,
    remind_at timestamptz,
    status text not null,
    decided_by text,
    reason text,
    created_at timestamptz not null,
    expires_at timestamptz not null,
    decided_at timestamptz,
    foreign key (run, turn, position) references calls
);

create index on approvals (run, turn, position);
create index on approvals (status, number);

create table paused_tools (
    name text primary key,
    paused_by text not null
);

create table rate_uses (
    name text not null,
    until timestamptz not null,
    amount bigint not null
);

create index on rate_uses (name, until);

create table outbox (
    id bigint generated always as identity primary key,
    run text not null references runs,
    action text not null,
    due_at timestamptz not null
);

create index on outbox (run);
