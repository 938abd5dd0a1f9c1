-- Only a wake-up for those who wait on a run. They read its row, and poll as well.
create function announce_status() returns trigger language plpgsql as $$
begin
    perform pg_notify('latchwork_statuses', new.id);
    return null;
end $$;

create trigger announce after update of status on runs
    for each row when (old.status <> new.status) execute function announce_status();
