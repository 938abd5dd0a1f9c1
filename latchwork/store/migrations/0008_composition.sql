alter table runs
    add parent text references runs,
    add lent json not null default '{}',
    add child_steps integer not null default 0,
    add child_calls integer not null default 0,
    add memo json;

create index on runs (parent) where parent is not null;

alter table calls add child text;
