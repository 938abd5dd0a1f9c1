"""The seeded simulation: the real workflow, activities and store, under a scheduler's control.

Run it with `make simulate`. docs/verification.md describes the method and the results.

A *seed* is a number that decides everything about one simulation of a few runs: what the model
proposes, what people do, in which order things happen and what goes wrong. The same seed always
gives the same *trace*, so a failure can be repeated and read line by line.

- A *process* (`process`) is a worker, the API or a workflow. Each has an event loop that runs only
  when it is told to, on a simulated clock. The `deployment` holds the workers and the API.
- A *step* is a point at which a task waits for the `scheduler`: before each SQL statement
  (`postgres`), and in each hook, tool and model call (`app`). The scheduler lets one step go at a
  time, and any step can meet one of the `faults`.
- `temporal` stands in for Temporal. Postgres is real.
- A *job* (`jobs`) is the plan for one run. `people` start the jobs, and attend to them.
- The *ledger* (`ledger`) is what the model, the tools and the people saw. The `referee` checks the
  promises against it.
- A *mutant* (`mutants`) takes one safeguard out of Latchwork, to show that the referee notices.

Start with `one_seed`, which puts these together. `campaign` runs ranges of seeds.
"""
