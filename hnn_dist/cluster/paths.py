"""Tell whether another process sees the same file or folder as this one.

A name proves nothing: every host has a ``/tmp``, and a stale copy of a file has its size.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile


@dataclass(frozen=True)
class Witness:
    """A path, with the size and the time of change that it has where it was taken."""

    path: Path
    stamp: tuple[int, int]

    def problem(self) -> str | None:
        """Say why this process does not see the same, to complete "the worker at ADDRESS ..."."""
        where = f"on {socket.gethostname()} cannot read {self.path}"
        try:
            same = _stamp(self.path) == self.stamp
        except OSError as error:
            return f"{where} ({error.strerror})"
        return None if same else f"{where} (it has another file of that name)"


@contextmanager
def witness(path: Path) -> Iterator[Witness]:
    """Give ``path`` itself, or a new file in it if it is a folder, whose own time may change."""
    with ExitStack() as stack:
        with suppress(OSError):  # it is a file, or a folder that is only read
            marker = stack.enter_context(NamedTemporaryFile(prefix=".hnn-dist-", dir=path))
            path /= Path(marker.name).name
        yield Witness(path, _stamp(path))


def _stamp(path: Path) -> tuple[int, int]:
    if not path.exists():
        list(path.parent.iterdir())  # NFS remembers a missing name until the folder is listed
    descriptor = os.open(path, os.O_RDONLY)  # and its attributes until the file is opened
    try:
        status = os.fstat(descriptor)
    finally:
        os.close(descriptor)
    return status.st_size, status.st_mtime_ns
