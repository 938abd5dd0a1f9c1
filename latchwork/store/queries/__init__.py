"""The read-only queries behind the REST API, the console, streams and deploy checks.

A function that takes a `Principal` returns only what that principal may see, by the SQL conditions
in `store/auth/access.py`. What the principal may not see is reported as not found. A function that
takes none leaves that check to its caller.

A long list is returned a *page* at a time. A page's `next` is a *cursor*: it names the position of
the last item, so no item is skipped or repeated when others come and go.

Start with `listings`.

| module | job |
|---|---|
| `listings` | Lists runs, steps, approvals, threads and incidents, and makes pages. |
| `audiences` | Finds what a principal may see without reading what it may not. |
| `search` | Turns a search for runs into SQL. |
| `resources`, `threads` | Read a resource's timeline and a thread's conversation, across runs. |
| `disclosure` | Removes the parts of a run that a particular reader must not see. |
| `inbox` | Lists everything that waits for one person. |
| `console_queries` | Reads what else the console shows beside a run or an approval. |
| `usage` | Adds up tokens and costs. |
| `event_log`, `watch` | Read a run's new steps for a stream, and wait until there are some. |
| `audit_log` | Lists and verifies the audit log. |
| `exports`, `export_format` | Collect a run's rows for a replay, and define the file's format. |
| `attention` | Counts what needs a person, for alerts. |
| `open_work` | Reads the unfinished work that a deploy would affect. |
"""
