"""`latchwork demo`."""


def demo() -> None:
    """Show the examples, end to end, on the embedded stack."""
    raise NotImplementedError
