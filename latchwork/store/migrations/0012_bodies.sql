-- The workers that began the call's body and have not reported its end.
alter table calls add workers integer[] not null default '{}';
