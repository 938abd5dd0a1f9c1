-- Each run evaluates its own instructions, so an epoch need not say whose they are.
alter table runs add instructed boolean not null default false;
alter table epochs drop instructed_by;

-- Content that no model is sent, and a run's search for what its provider rejects.
alter table epochs add withheld text[] not null default '{}';
alter table runs add trials json not null default '[]';

-- An undo looks for later writes on its resource, whose name may be too long for an index.
create index on calls (left(resource, 200), started_at)
    where resource is not null and started_at is not null and effect <> 'read';
-- Set once such a write has been erased, which removes its resource and means it cannot be undone.
alter table calls add overwritten boolean not null default false;
