-- So that the inbox's first page costs the same however much waits.
drop index calls_run_idx1;
create index on approvals (created_at, id) where status = 'pending';
create index on calls (run) where status = 'unknown';
create index on calls (run) where status = 'awaiting' and tool = 'ask_user';
