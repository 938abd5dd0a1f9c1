-- The books of two made-up companies. Due dates count from the day on which the file is created.
create table if not exists orders (
    tenant text, number text, vendor text, amount text, account text, due text,
    primary key (tenant, number)
);
create table if not exists payments (
    id integer primary key, tenant text, reference text, method text, invoice text,
    order_number text, amount text, account text, status text default 'submitted'
);
-- The bank ignores a repeat of a reference, unless it has returned that payment.
create unique index if not exists one_payment on payments (reference) where status <> 'returned';
create table if not exists notes (tenant text, reference text unique, vendor text, note text);

insert or ignore into orders values
    ('acme',   'PO-1001', 'Inkwell Paper',   '240.00',   'US-1111', date('now')),
    ('acme',   'PO-1002', 'Inkwell Paper',   '310.00',   'US-1111', date('now')),
    ('globex', 'PO-1001', 'Inkwell Paper',   '240.00',   'US-1111', date('now')),
    ('globex', 'PO-2001', 'Ironbark Lathes', '18400.00', 'US-2222', date('now', '+30 days'));
