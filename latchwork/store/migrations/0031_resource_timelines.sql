-- A resource's timeline has the calls that never started too, which the earlier index leaves out.
create index on calls (left(resource, 200)) where resource is not null;
