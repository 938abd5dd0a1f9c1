"""One program for each system. Each hands `workload.serve` a way to run its agent."""
