-- Why a person is asked, as a name. `note` says the same in words.
alter table approvals add cause text;

-- These two causes decide whether a waiting approver has been told of an earlier try.
update approvals set cause = case when note like 'The same call%' then 'in_doubt' else 'restored' end
where status in ('pending', 'approved') and note in (
    'The same call was started before, and may have taken effect.',
    'The run was restored from a backup, and may have made this call since.');

-- `CallRow` says what each of these holds.
alter table calls
    drop workers,
    add defaulted json not null default '[]',
    add values_digest text,
    add key text,
    add key_namespace text,
    add former_keys text[] not null default '{}',
    add key_version integer not null default 1,
    add misreported boolean not null default false,
    add overrunning boolean not null default false;

update calls set key_namespace = tool, key = business_key where business_key is not null;

create index on calls (key) where key is not null;
create index on calls (key_namespace) where key_namespace is not null;
create index on calls (run, turn, position) where key_version = 1 and started_at is not null
    and (business_key is not null or status in ('started', 'unknown'));
create index on calls (run) where overrunning;
create index on calls (fingerprint) where status in ('unknown', 'unconfirmed') or misreported;
create index on calls (resource) where status = 'unconfirmed';

-- Whether `text` is text, JSON or a note of ours. It is null in rows from before this migration.
alter table results add form text;

-- A mutation's body that its worker reports as still running. Its call keeps its locks meanwhile.
create table bodies (
    id text primary key,
    run text not null,
    turn integer not null,
    position integer not null,
    alive_until timestamptz not null,
    foreign key (run, turn, position) references calls
);

create index on bodies (run, turn, position);
create index on steps (created_at) where kind = 'guard' and name = 'overrun';
