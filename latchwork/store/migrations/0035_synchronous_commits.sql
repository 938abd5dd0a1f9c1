-- Whether commits waited for a replica when the last sweep ended. After a failover, this row is all
-- that tells whether the replica can have missed a commit.
alter table upkeep add column synchronous boolean not null default (
    current_setting('synchronous_standby_names') <> ''
    and current_setting('synchronous_commit') not in ('off', 'local'));
