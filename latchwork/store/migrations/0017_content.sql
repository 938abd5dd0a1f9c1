-- Each run evaluates its own instructions, so an epoch need not say whose they are.
alter table runs add instructed boolean not null default false;
alter table epochs drop instructed_by;
