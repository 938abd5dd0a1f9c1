-- A request whose `if_busy` gave it its thread's open run, kept so that a repeat gets the same run.
-- It holds only digests, so it outlives an erasure, as the key of an erased run does.
create table joined_requests (
    run text not null references runs on delete cascade,
    key_digest text not null,
    request_digest text not null,
    tenant text not null default current_tenant(),
    primary key (key_digest, run)
);

-- A delivery that has arrived is kept for some days, so that it can be listed and sent again.
alter table deliveries add delivered_at timestamptz;
create index on deliveries (delivered_at) where delivered_at is not null;
create index on deliveries (task_queue, webhook) where delivered_at is null;
create index on deliveries (created_at, id);
