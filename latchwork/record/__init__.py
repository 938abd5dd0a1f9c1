"""Working with what a run left behind: replaying it, and comparing it with another."""
