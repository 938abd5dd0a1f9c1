"""The benchmark: `make bench`, or `python -m bench --help`. docs/performance.md has the method."""
