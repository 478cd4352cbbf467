"""The format of log lines, and the log file in an output folder."""

import logging
import os
import shutil
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from hnn_dist import __version__, progress
from hnn_dist.errors import InputError, StorageError, escaped
from hnn_dist.locations import Location, Url, redact, remove

log = logging.getLogger("hnn_dist")

FILE_NAME = "hnn-dist.log"


class Lines(logging.Formatter):
    """Formats a record with credentials redacted, after the local time if ``stamped``."""

    def __init__(self, *, stamped: bool = True) -> None:
        super().__init__()
        self._stamped = stamped

    def format(self, record: logging.LogRecord) -> str:
        stamp = self.formatTime(record, "%Y-%m-%d %H:%M:%S ") if self._stamped else ""
        kind = "warning: " if record.levelno >= logging.WARNING else ""
        return stamp + kind + escaped(redact(super().format(record)))


class _Appender(logging.Handler):
    """Closes the file after each line, so that a killed run loses none, even over NFS."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path, self.formatter = path, Lines()

    def emit(self, record: logging.LogRecord) -> None:
        # A full disk is reported when the results are written, with a better message.
        with suppress(OSError), self.path.open("ab") as file:
            file.write(f"{self.format(record)}\n".encode(errors="backslashreplace"))


@contextmanager
def kept(folder: Location, command: str) -> Iterator[None]:
    """Append the log records of the block to the folder's log file, with the cause of any failure.

    If the input is refused, a log file that this run created is removed.
    """
    path = folder.absolute() / FILE_NAME
    is_new = not path.exists()
    try:
        with ExitStack() as stack:
            handler = _Appender(
                stack.enter_context(_local_copy(path)) if isinstance(path, Url) else path
            )
            log.addHandler(handler)
            stack.callback(log.removeHandler, handler)
            stack.enter_context(_logging_outcome(command))
            yield
    except InputError:
        if is_new:
            remove(path)
        raise


@contextmanager
def _local_copy(url: Url) -> Iterator[Path]:
    """An object store cannot append, so a local copy grows and is uploaded at intervals."""
    with TemporaryDirectory(prefix="hnn-dist-") as folder:
        copy, reachable = Path(folder, FILE_NAME), True
        with suppress(FileNotFoundError):
            copy.write_bytes(url.read_bytes())

        def upload() -> None:
            with suppress(OSError, InputError):
                url.upload(shutil.copyfile(copy, copy.with_name("snapshot")))

        try:
            with progress.at_intervals(upload):
                yield copy
        except StorageError as error:
            reachable = str(url.parent) not in str(error)  # else its retries would delay the exit
            raise
        finally:
            if reachable:
                upload()


@contextmanager
def _logging_outcome(command: str) -> Iterator[None]:
    host = socket.gethostname()
    log.debug("hnn-dist %s %s, process %d on %s", __version__, command, os.getpid(), host)
    try:
        yield
    except InputError as error:
        log.debug("refused: %s", error)
        raise
    except (KeyboardInterrupt, SystemExit):
        log.debug("interrupted")
        raise
    except Exception as error:
        log.debug("failed: %s", error, exc_info=True)
        raise
