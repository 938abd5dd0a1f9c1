alter table approvals
    add escalated_to text[] not null default '{}',
    -- The escalations that are still to come, soonest first: each permission, and its time.
    add later_permissions text[] not null default '{}',
    add escalate_at timestamptz[] not null default '{}',
    -- What an approval by rule has added to each counter of its tool's `auto_approve_limit`.
    add limit_usage json,
    add attachments json not null default '[]';

create index on approvals (tenant, tool, decided_at) where limit_usage is not null;

-- Approvals that are waiting get their runs' files. Until now a file could be of these five types,
-- which the start of its base64 tells apart.
update approvals set attachments = (
    select coalesce(json_agg(listed order by number), '[]') from (
        select row_number() over (order by messages.number, place) as number,
               run, messages.number as message, place - 1 as index,
               coalesce(file->>'name', '') as name,
               length(rtrim(file->>'data', '=')) * 3 / 4 as size,
               case translate(left(file->>'data', 4), '_', '/')
                   when 'iVBO' then 'image/png' when '/9j/' then 'image/jpeg'
                   when 'R0lG' then 'image/gif' when 'UklG' then 'image/webp'
                   else 'application/pdf' end as media_type
        from messages,
             json_array_elements(body->'attachments') with ordinality as files (file, place)
        where run = approvals.run) as listed
) where status = 'pending';

-- The principal as which a Slack user decides. The tenant is that principal's own.
create table slack_users (
    team text not null,
    member text not null,
    principal text not null,
    tenant text not null default current_tenant(),
    primary key (team, member, tenant)
);

-- A message that asks for a decision in Slack, which is updated as its approval changes. There are
-- no foreign keys, since a message outlives an approval that a restore has dropped.
create table slack_messages (
    delivery text primary key,
    webhook text not null,
    run text not null,
    approval text not null,
    channel text not null,
    ts text not null,
    tenant text not null default current_tenant()
);

create index on slack_messages (run);
