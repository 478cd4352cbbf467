"""An output folder that one run owns, and whose results change only when that run finishes.

    DIR/.lock            held while a run is alive
    DIR/.work/           checkpoints and whatever else an unfinished run keeps
    DIR/.work/staged/    results being written
    DIR/.work/finished/  complete results on their way into DIR

Renaming ``staged`` to ``finished`` is the moment at which a run has finished. If it is killed
after that, the next run to open the folder completes the move.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from hnn_dist.errors import InputError
from hnn_dist.formats.io.locks import locked
from hnn_dist.formats.io.streams import sync
from hnn_dist.formats.stored.report import FILE_NAME as REPORT
from hnn_dist.formats.stored.report import read_report
from hnn_dist.locations import Url, remove

WORK, FINISHED = ".work", "finished"

Place = TypeVar("Place", Path, Url)


class OutputFolder:
    """The folder of one run. Get one from :func:`open_folder`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.work = path / WORK
        self.checkpoints = self.work / "checkpoints"
        self.staged = self.work / "staged"
        self._finished = self.work / FINISHED

    def flush(self) -> None:
        """Wait until what is staged is on the disk."""
        for path in self.staged.rglob("*"):
            sync(path)

    def publish(self) -> None:
        """Make the staged files the folder's results, and remove the unfinished state."""
        self.flush()
        self.staged.rename(self._finished)
        self._move_in()
        shutil.rmtree(self.work, ignore_errors=True)

    def _prepare(self) -> None:
        if self._finished.is_dir():
            self._move_in()
        shutil.rmtree(self.staged, ignore_errors=True)
        self.staged.mkdir(parents=True)

    def _move_in(self) -> None:
        move_in(self._finished, self.path)
        self._finished.rmdir()
        sync(self.path)

    def _tidy(self) -> None:
        """Drop half-written results, and keep anything that a rerun can use."""
        shutil.rmtree(self.staged, ignore_errors=True)
        for folder, _, _ in os.walk(self.work, topdown=False):
            _remove_if_empty(Path(folder))


def move_in(finished: Place, folder: Place) -> None:
    """The report leaves first and arrives last, so it never stands beside a mixed result."""
    if report := read_report(finished):
        for name in set(read_report(folder).get("files", ())) - set(report["files"]):
            if name == Path(name).name and name.strip("."):
                remove(folder / name)
        remove(folder / REPORT)
    for path in sorted(finished.iterdir(), key=lambda path: path.name == REPORT):
        if path.is_dir():
            remove(folder / path.name)
        path.replace(folder / path.name)


@contextmanager
def open_folder(path: Path, shown: Url | None = None) -> Iterator[OutputFolder]:
    """Create and lock an output folder. One that is new and stays empty is removed again.

    ``shown`` is the URL that it stands in for.
    """
    path = path.absolute()
    with ExitStack() as stack:
        if not path.exists():
            stack.callback(_remove_if_empty, path)
        try:
            path.mkdir(parents=True, exist_ok=True)
            refusal = f"{shown or path} is in use by another run"
            stack.enter_context(
                locked(path / ".lock", refusal, "wait for it, or choose another --out")
            )
        except OSError as error:
            reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise InputError(
                f"cannot write results into {path}: {reason}; choose another --out"
            ) from None
        folder = OutputFolder(path)
        folder._prepare()
        stack.callback(folder._tidy)
        yield folder


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
