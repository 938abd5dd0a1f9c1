"""Replays a recorded run under today's code, and compares one run with another.

A replay answers one question: given the same replies, results and decisions, would today's code do
what the run did? It runs the real state machine and the real activities against a scratch database.
Everything outside Latchwork (models, tools' bodies, people and the clock) is replaced by what the
export recorded. Each step that the activities write is compared with the recorded one, and the
replay stops at the first difference. No model is called, no tool runs and Temporal is not involved.

The package uses these words:

- The *record* is the exported run, indexed for a replay (`RecordedRun`).
- An *entry* is one step, with the message and the approval that belong to it (`TraceEntry`).
- An *observation* is something that the user's code answered and that no step shows, such as a
  precondition's facts.
- An *intervention* is a group of steps that came from outside the run, such as a person's decision.
- A *job* is one command of the state machine, run as its real activity.
- A *stub* answers from the record in place of a model, a tool's body or a hook.
- A call is named by its *label*, `"TURN.POSITION"`. None stands for the steps that concern no call.

Start with `replay()` in `replay.py`, and then read `ReplayDriver.play()` in `driver.py`.

| module | job |
|---|---|
| `files` | Reads and writes export files. `store/queries/export_format.py` defines their format. |
| `replay` | Sets a replay up and reports its result. |
| `driver`, `jobs` | Take the workflow's place, and run the activities in the recorded order. |
| `recorded_run`, `entries` | Say what happened next, and which parts of a step are compared. |
| `values` | Turns an observation back into a Python object. |
| `stub_agent`, `stubs` | Make a copy of the agent that cannot reach the outside world. |
| `environment`, `other_runs` | Repeat what people, children and other runs did to the run. |
| `toolset_thread` | Stands in for the other calls on the thread of a toolset's call. |
| `wording` | Keeps changes in Latchwork's own wording from counting as differences. |
| `describe` | Puts steps and differences into words. |
| `diff` | Compares two exports for `latchwork diff`. It replays nothing. |
"""
