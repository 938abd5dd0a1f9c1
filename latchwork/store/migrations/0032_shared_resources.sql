-- The call's resource is one that all tenants share.
alter table calls add shared_resource boolean not null default false;
