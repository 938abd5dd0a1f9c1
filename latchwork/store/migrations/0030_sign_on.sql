-- A session that single sign-on opened has no key. It holds what the identity provider stated
-- instead: the id of who signed in, with which permissions, and when.
alter table sessions
    alter key_hash drop not null,
    add principal text,
    add permissions text[],
    add vouched_at timestamptz,
    add check ((key_hash is null) <> (principal is null));
