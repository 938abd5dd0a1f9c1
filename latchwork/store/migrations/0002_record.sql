alter table runs
    add forked_from text references runs,
    add origin text references runs,
    add fork_goal integer,
    add audit_salt text,
    add audit_length integer not null default 0,
    add audit_head text;

create index on runs (origin) where origin is not null;

create table observations (
    id bigint generated always as identity primary key,
    run text not null references runs,
    after_step integer not null,
    source text not null,
    key text not null,
    value json
);

create index on observations (run, id);

-- It refers to no other table, so that it outlives whatever it describes.
create table audit (
    chain text not null,
    number integer not null,
    at timestamptz not null,
    event text not null,
    actor text,
    detail json not null,
    digests json not null,
    hash text not null,
    primary key (chain, number)
);

-- Where the chains of keys and tools end. A run's own row says where its chain ends.
create table audit_heads (
    chain text primary key,
    length integer not null,
    head text
);

create function refuse_change() returns trigger language plpgsql as $$
begin
    raise insufficient_privilege using
        message = format('The audit log is append-only, so %s is refused.', tg_op);
end $$;

create trigger append_only before update or delete or truncate on audit
for each statement execute function refuse_change();
