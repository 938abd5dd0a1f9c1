-- A rejection bars rules for its tool and resource in every run, until a person approves another.
create index on approvals (tool, md5(resource)) where resource is not null
    and decided_by is distinct from 'rule:auto_approve';
