"""The effects: one activity for each of the machine's commands. These write the rows.

Any of them can run twice, or at the same time as its own retry. So each first looks for its own
finished row, and an attempt that a later one has replaced can change nothing.
"""
