"""The deciders of a turn other than the model alone. `activities/decide.py` chooses among them.

Each module below has a `decide` function, which does one small thing and returns: it makes one
model call, or one move. It keeps its progress in the run's `memo`, a JSON column, so that any
worker can do the next thing. None of them runs a tool. They propose calls as a model would, and
those calls go through the same guards.

- `reflexion.py` has the model criticise a rejected answer before it tries again. Start here.
- `planning.py` has the model write a plan, and then proposes the plan's steps.
- `search.py` explores several lines of reads before it commits to a mutation or an answer.
- `pipeline.py` follows a graph of stages that the user wrote.
- `handoff.py` gives a sub-agent's answer as the run's own.
- `toolset.py` makes the one call that a toolset's caller proposed.
- `undo.py` reverses another run's writes.

They share `history.py`, which reads what has happened, and `structured.py`, which asks a model for
a typed value.
"""
