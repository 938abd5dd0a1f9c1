-- The time that a run spends waiting for a worker is kept apart from its `seconds`.
alter table runs add queued_since timestamptz, add queue_counted_at timestamptz,
    add queued_seconds double precision not null default 0;

-- These count a caller's runs, for their priority, and a tool's calls, for its `concurrency`.
create index runs_running on runs (tenant, principal) where status = 'running';
create index calls_executing on calls (tool) where status = 'started' or overrunning;
