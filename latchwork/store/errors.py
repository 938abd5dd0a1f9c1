"""The store's errors.

A `RequestError` says why a request was turned down. Its message is written for the person who made
the request, and the API turns its class into an HTTP status. A `StoreError` is about the database
itself.
"""


class RequestError(Exception):
    """A request was turned down."""


class NotFound(RequestError):
    """The thing does not exist, or the principal may not see it."""


class Forbidden(RequestError):
    """The principal lacks the right to do this."""


class Conflict(RequestError):
    """The request does not fit the present state, such as a resume of a run that is not halted."""


class ThreadBusy(Conflict):
    """A run cannot start, since its thread has an open run.

    Args:
        message: What the caller is told.
        run: The id of the open run.
    """

    def __init__(self, message: str, run: str) -> None:
        super().__init__(message)
        self.run = run


class Invalid(RequestError):
    """The request is wrong in itself, so repeating it will not help."""


class Unavailable(RequestError):
    """The request needs a worker or a turn at the database, and got none. Nothing was done."""


class StoreError(Exception):
    """The database cannot be used as it is configured."""


class Unreachable(StoreError):
    """The database does not answer. A later try may work."""


class NewerSchema(Unreachable):
    """A newer release has migrated the database.

    This stops a process from starting. One that is already running treats it as an outage, and
    waits.
    """
