create table if not exists customers (
    id text primary key,
    name text not null
);

create table if not exists orders (
    number text primary key,
    customer text not null references customers,
    kind text not null check (kind in ('goods', 'gift_card')),
    status text not null check (status in ('in transit', 'delivered'))
);

create table if not exists lines (
    order_number text not null references orders,
    line integer not null,
    item text not null,
    cents integer not null,
    primary key (order_number, line)
);

-- A row here is money that has left the shop.
create table if not exists ledger (
    entry integer primary key,
    idempotency_key text not null unique,
    confirmation text not null unique,
    order_number text not null,
    line integer not null,
    cents integer not null check (cents > 0),
    foreign key (order_number, line) references lines
);

insert or ignore into customers values
    ('alice', 'Alice Liddell'),
    ('bob', 'Bob Cratchit');

insert or ignore into orders values
    ('20114', 'alice', 'goods', 'delivered'),
    ('20115', 'alice', 'goods', 'delivered'),
    ('20116', 'alice', 'goods', 'delivered'),
    ('20117', 'alice', 'gift_card', 'delivered'),
    ('20118', 'bob', 'goods', 'delivered'),
    ('20119', 'bob', 'goods', 'in transit');

insert or ignore into lines values
    ('20114', 1, 'teapot', 3800),
    ('20114', 2, 'pocket watch', 6200),
    ('20115', 1, 'espresso machine', 42000),
    ('20116', 1, 'desk lamp', 6000),
    ('20116', 2, 'wool blanket', 6000),
    ('20117', 1, 'gift card', 5000),
    ('20118', 1, 'winter coat', 8500),
    ('20119', 1, 'coal scuttle', 2450);
