alter table runs
    -- The W3C `traceparent` of whatever started the run.
    add traceparent text,
    -- When it last stopped being halted, which begins a new span.
    add revived_at timestamptz;
