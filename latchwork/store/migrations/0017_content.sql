-- Each run evaluates its own instructions, so an epoch need not say whose they are.
alter table runs add instructed boolean not null default false;
alter table epochs drop instructed_by;

-- Content that no model is sent, and a run's search for what its provider rejects.
alter table epochs add withheld text[] not null default '{}';
alter table runs add trials json not null default '[]';
