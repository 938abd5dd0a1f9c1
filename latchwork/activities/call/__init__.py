"""The parts of a tool call's life, from the model's reply to the stored result.

Start reading at `activities/run_call.py`, the activity that uses these parts in order:

1. `proposals.py` turns the calls in a reply into rows, and validates their arguments.
2. The guards, in `activities/guards`, decide whether a call may start. `waiting.py` makes it wait.
3. `execution.py` runs a tool's body, `builtins.py` a built-in tool and `delegation.py` a sub-agent.
4. `pending.py` goes on with a call whose body returned `Pending`, once its wait is over.
5. `results.py` checks the type and the size of what the body returned.

These words are used throughout:

- A tool's *body* is its function, as opposed to its hooks. A *try* is one execution of the body.
- An *attempt* is one execution of a Temporal activity. Temporal may overlap two attempts, so a
  call's `fence` names the only one that may change the call.
- A *mutation* is a call of a write or of an irreversible tool. It is *in doubt* if it started and
  gave no result, so that it may or may not have taken effect.
- To *settle* a call is to give it its outcome, with `RunTransaction.settle`.
"""
