"""`latchwork demo`, which runs the examples on a temporary local stack and narrates what happens.

Start with `scenes`, which plays the demonstrations, beginning with those in `payables`. `command`
sets them up, `stage` starts their runs and prints them, and `agents` is the demo's app.
"""
