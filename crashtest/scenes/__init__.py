"""The scenes: each starts some runs and injects faults into the deployment.

- `boundaries` kills the workers at exact points in a call.
- `recovery` times the recovery from a killed or paused worker, and runs slow calls on healthy ones.
  It is the simplest, so read it first.
- `network` times the recovery from resets, black holes, silence and latency.
- `lost_commits` fails over to a replica that lacks the last commits.
- `waits` crashes the deployment while calls wait for callbacks and timers.
- `storm` injects random faults while many runs are under way.

A scene asserts nothing: the checks do that afterwards, from the evidence. It ends with every
process up and no run in progress, so any choice of scenes can be played.
"""
