-- `CallRow`, `ApprovalRow`, `RunRow` and `CallbackRow` say what each of these columns holds.
alter table calls
    add callback text,
    add result_schema json,
    add progress text,
    add not_before timestamptz,
    add timer_basis text,
    add interruptions integer not null default 0;

create index on calls (callback) where callback is not null and status <> 'succeeded';
create index on calls (wake_at) where wake_at is not null;

alter table approvals add not_before timestamptz;

alter table runs add start_at timestamptz, add asleep_since timestamptz;

create index on runs (start_at) where start_at is not null and status = 'waiting';

create table callbacks (
    id text primary key,
    tenant text not null default current_tenant(),
    name text not null,
    kind text not null,
    body text,
    repeated boolean not null,
    sender text not null,
    idempotency_key text,
    request_digest text not null,
    receipt json not null,
    run text references runs,
    created_at timestamptz not null
);

create index on callbacks (name);
create index on callbacks (idempotency_key) where idempotency_key is not null;
create index on callbacks (run) where run is not null;
create index on callbacks (tenant, created_at) where body is not null;
