"""The failures that a user can act on. The command line shows them without a traceback."""

from hnn_dist.escapes import escaped


class InputError(ValueError):
    """A file, array or option cannot be used. The message names the cause and the remedy."""

    def __str__(self) -> str:
        return escaped(super().__str__())  # it may quote a file, and end up in a traceback


class ClusterError(RuntimeError):
    """The cluster is unreachable, empty or unfit for the work."""


class StorageError(OSError):
    """The storage behind a URL is unreachable or refuses, whatever the file holds."""


class ConvergenceError(RuntimeError):
    """A solver that was given no limit has stalled above its tolerance. There is no result."""


class ConvergenceWarning(UserWarning):
    """A solver stopped above its tolerance, at a limit that the user set."""
