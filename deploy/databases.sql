-- Run once, when the volume is new. Neither role is a superuser, or can enter the other's databases.
\getenv latchwork_password LATCHWORK_DB_PASSWORD
\getenv temporal_password TEMPORAL_DB_PASSWORD

create role latchwork login password :'latchwork_password';
create role temporal login password :'temporal_password';

create database latchwork owner latchwork;
create database temporal owner temporal;
create database temporal_visibility owner temporal;
revoke connect on database latchwork, temporal, temporal_visibility from public;
