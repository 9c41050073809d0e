"""The exceptions that refmap raises. Failures of the file system are Python's own `OSError`s."""


class RefmapError(Exception):
    """The base of the others. Each message says what is wrong, where, and how to fix it."""


class NotFoundError(RefmapError, LookupError):
    """There is no such table, array, column, parameter or file."""


class TableNotFoundError(NotFoundError):
    """There is no such table."""


class KeyTypeError(RefmapError, TypeError):
    """A key, or a value to look up, has the wrong type or number of parts."""


class DataError(RefmapError, ValueError):
    """A source is malformed, or its key is not unique."""


class PipelineError(RefmapError, ValueError):
    """A pipeline or query is not valid, or failed on some row."""


class GoneError(RefmapError):
    """A handle's table version was collected, its array dropped, or its prepared value released."""


class SealedError(RefmapError, ValueError):
    """A sealed array cannot change."""


class ArrayBusyError(RefmapError, TimeoutError):
    """An array cannot be sealed while a process holds a writable view of it."""


class ArrayExistsError(RefmapError, FileExistsError):
    """An array of that name exists."""


class NoSpaceError(RefmapError, OSError):
    """The store's disk has too little room."""


class LimitError(RefmapError):
    """A request passed a limit of size, memory, time or concurrency."""


class AuthError(RefmapError, PermissionError):
    """A server did not accept the token, or the token may not write."""


class UnavailableError(RefmapError, ConnectionError):
    """A server cannot be reached, or has not yet loaded the table."""
