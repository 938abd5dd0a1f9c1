-- Stands in for a name that is erased, and that must still be recognised if it comes again.
create function name_digest(name text) returns text language sql stable strict
as $$ select encode(sha256(convert_to(name, 'UTF8')), 'hex') $$;

alter table runs
    add erased_at timestamptz,
    -- The digest of its idempotency key.
    add erased_key text;

create unique index on runs (principal, erased_key) where erased_key is not null;
create index on runs (created_at) where erased_at is null;

-- The digest of its user, for as long as it counts towards their daily cap.
alter table charges add erased_user text;

create index on charges (erased_user) where erased_user is not null;
create index on charges (run) where end_user is not null;
create index on epochs (run);
create index on responses (run);

-- A run that was given something of another's: a cached reply, or a business key's result.
create table copies (
    source text not null references runs,
    run text not null references runs,
    primary key (source, run)
);
