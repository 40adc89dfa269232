"""The one kind of failure that users are meant to read."""


class PgiError(Exception):
    """Something the user can mend. The message names the cause and, where there is one, the next step."""


class ShapeError(PgiError):
    """A file or array does not hold a usable shape."""


class StoreError(PgiError):
    """A store is missing, unfinished, damaged or made with other settings."""


class AccessError(PgiError):
    """A server was out of reach, or refused. This says nothing of the data, so it is no `StoreError`."""
