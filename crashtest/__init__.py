"""The crash test: it makes every part of a deployment fail, and checks Latchwork's promises.

Run it with `make crash`. docs/crashes.md describes the method and the results.

Latchwork's own record cannot prove that Latchwork is right. So the *driver*, which is the process
that runs this package and is never killed, plays everything around the deployment: the users, the
model, and the system on which the tools act. It records what each of them saw, and compares that
with Latchwork's record at the end.

- A *job* (`jobs`) is the plan for one run: the calls that the model will propose, and how slow or
  unreliable everything around the run will be.
- A *node* (`nodes`) is one process of the deployment (`cluster`). A *fault* kills or pauses one,
  disturbs a *link* (`network`) to a server, or fails Postgres over to a replica (`replication`).
- A *scene* (`scenes`) starts jobs and injects faults, through the `testbed`. The *storm* is the
  scene with many runs and random faults.
- An *execution* is one run of a tool's function (`app`), as the `external_system` saw it. A call
  that is retried has several. The `bank` sends the callbacks that some of them are owed.
- The *evidence* (`evidence`) is all that was recorded. The `checks` read nothing else, so a saved
  copy can be checked again.

Start with `__main__`, then read `testbed` and `scenes.recovery`.
"""
