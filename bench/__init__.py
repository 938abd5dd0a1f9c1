"""The benchmark, which measures Latchwork's own overhead and compares it with other runtimes.

Run it with `make bench`. docs/performance.md describes the method and the results.

- A *system* (`systems`) is something that is measured: Latchwork, a *peer* such as LangGraph, or
  the *floor*, a bare Temporal loop that shows the least that a turn on Temporal costs.
- A *driver* (`drivers`) is the program that runs the shared `workload` on one system.
- The *rig* (`rig`) is the servers that all systems share: Temporal, Postgres and a fake model.
- A *scenario* is one measurement. Those in `comparison` and `load` time every system. The others
  measure only Latchwork.
- A *target* (`targets`) is a limit that one of Latchwork's figures should meet.

`report`, `chart` and `publish` present the results. Start with `__main__`, then read `comparison`.
"""
