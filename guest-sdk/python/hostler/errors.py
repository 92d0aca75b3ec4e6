"""The host's errors. One that is not caught answers with the host's status for it."""


class Error(OSError):
    """Any of them; by itself, a 500. Libraries expect an `OSError` from a connection."""


class Closed(Error, ConnectionError):
    """The client has left, or the body belongs to a request that is over."""


class TooLarge(Error):
    """413."""


class Timeout(Error, TimeoutError):
    """504."""


class Denied(Error):
    """403."""


class Unavailable(Error):
    """503."""


class Failed(Error):
    """Something further along the chain crashed."""


class Invalid(Error):
    """400. The client sees its text."""


class Upstream(Error):
    """502: an outbound request got no answer."""


class Conflict(Error):
    """409: a write broke a constraint of the database."""


class Full(Error):
    """507: the tenant's data is at its budget."""
