"""The drivers: one program for each system, which the benchmark starts as a subprocess.

Each builds the same agent with its own framework, and passes `workload.serve` a function that runs
it. `latchwork_rest` is the shortest. The `load` scenario has drivers of its own, in `load`.
"""
