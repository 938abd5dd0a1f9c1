class StackError(Exception):
    """The embedded stack cannot start. The message names the cause and is fit to show as it is."""
