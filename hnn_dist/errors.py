"""The failures that a user can act on. The command line shows them without a traceback."""


class InputError(ValueError):
    """A file, array or option cannot be used. The message names the cause and the remedy."""


class ClusterError(RuntimeError):
    """The cluster is unreachable, empty or unfit for the work."""


class StorageError(OSError):
    """The storage behind a URL is unreachable or refuses, whatever the file holds."""


class ConvergenceError(RuntimeError):
    """A solver that was given no limit has stalled above its tolerance. There is no result."""


class ConvergenceWarning(UserWarning):
    """A solver stopped above its tolerance, at a limit that the user set."""
