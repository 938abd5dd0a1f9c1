create table sessions (
    token_hash text primary key,
    -- Not the principal's name, which outlives a revoked key and can be given a new one.
    key_hash text not null,
    -- A sign-in link, which is only good for one exchange against a session.
    is_link boolean not null,
    expires_at timestamptz not null
);

create table reviews (
    run text primary key references runs on delete cascade,
    verdict text,
    reviewed_by text
);

create index on reviews (run) where verdict is null;

create index on calls (run) where status in ('awaiting', 'unknown');
