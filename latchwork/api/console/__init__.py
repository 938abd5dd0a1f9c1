"""The web console: server-rendered pages for deciding approvals, and for reading and steering runs.

The console makes its changes by calling the REST API's own route functions, so the same rules hold.
Reviews, which have no REST route, are the exception. Its forms and links work without JavaScript.
The scripts in `static/` add live updates, relative times and keyboard shortcuts.

The *viewer* is the principal who is signed in, and a `Visit` is one request by a viewer. Start with
`pages.py`, which renders pages and handles forms, and then read `agents.py` for a small example.

- `app.py` assembles the console, and `signing_in.py` identifies the viewer.
- `inbox.py`, `finding.py`, `agents.py` and `trends.py` serve four sections of the menu.
- `managing/` serves the fifth: keys, caps, schedules, erasure and tenants.
- `toolsets.py` lists toolsets' calls, and `callbacks.py` sends a pending call its callback.
- `runs.py` and `threads.py` serve one run and one thread. `versions.py` compares an agent's.
- `steering.py`, `timeline.py` and `drawings.py` serve the forms, steps and diagrams of a run's
  page.
- `fields.py` builds forms from JSON Schemas, and `formats.py` has the templates' filters.
- `approvals.py` decides approvals, singly or several at once, and `edits.py` shows an edit's diff.
"""

from latchwork.api.console.app import install

__all__ = ["install"]
