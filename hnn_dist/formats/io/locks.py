"""One process at a time, by a lock that the kernel releases when its holder dies."""

import errno
import logging
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hnn_dist.errors import InputError

log = logging.getLogger("hnn_dist")


@contextmanager
def locked(path: Path, refusal: str, remedy: str) -> Iterator[None]:
    """Hold the lock file ``path``, or say who does. The file is removed afterwards."""
    import filelock

    with ExitStack() as stack:
        try:
            # A soft lock would outlive a job that was killed on another node.
            stack.enter_context(filelock.FileLock(path, blocking=False, fallback_to_soft=False))
        except filelock.Timeout:
            holder = ""
            with suppress(OSError):
                holder = path.read_text(errors="replace")[:200]
            raise InputError(f"{refusal} ({holder or 'just starting'}); {remedy}") from None
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                raise
            log.warning("%s cannot be locked: let no other run write there", path.parent)
        stack.callback(path.unlink, missing_ok=True)
        with suppress(OSError):
            path.write_text(f"process {os.getpid()} on {socket.gethostname()}")
        yield
