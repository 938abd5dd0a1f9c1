"""Measuring agents on cases, and linting their declarations. See docs/testing.md."""
