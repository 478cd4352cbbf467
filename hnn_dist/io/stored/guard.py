"""Which files a command may replace or delete: its own, if unchanged, and never an input.

A run's record is its ``report.json``. It names the command, and holds the size and the checksum of
each file that the run wrote. Commands that share a folder have records of other names.
"""

import os
import posixpath
import re
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hnn_dist.errors import InputError
from hnn_dist.io.files import checksum, state
from hnn_dist.io.stored import config, report
from hnn_dist.io.stored.model_file import FILE_NAME as MODEL
from hnn_dist.io.tables.review import FILE_NAME as REVIEW
from hnn_dist.locations import Location, Url, size_of

_READ_FROM_A_FOLDER = MODEL, "lexicon.tsv", "lexicon.parquet"
_SAME_STORAGE = {"s3a": "s3", "gcs": "gs", "az": "abfs"}
_COPY_SECONDS = 10


class Guard:
    """Checks that the results of one run overwrite nothing that should be kept.

    Parameters
    ----------
    folder : Path or Url
    command : str
    inputs : iterable of Path or Url
        The files and folders that the run reads. The config that describes it is added.
    record : str
        The name of the record.
    updates : Path or Url, optional
        One of ``inputs``: an embedding, which the run may replace if it is this folder's.
    """

    def __init__(
        self,
        folder: Location,
        command: str,
        inputs: Iterable[Location] = (),
        *,
        record: str = report.FILE_NAME,
        updates: Location | None = None,
    ) -> None:
        self.folder, self.command, self.record = folder, command, record
        self.inputs = [*inputs, *config.in_use()]
        # The state of each file that was found safe to replace, so that none is hashed twice.
        self._unchanged: dict[str, object] = {}
        model = folder / MODEL
        self.in_place = bool(updates and _file_id(model) in _files_of([updates]) and model.exists())
        others = list(self.inputs)
        if updates and self.in_place:
            self._unchanged[MODEL] = state(model)
            others.remove(updates)
        self._read = _files_of(others)

    def require(self, names: Iterable[str]) -> None:
        """Refuse a run that could not put its results under ``names``."""
        if conflict := self.conflict(dict.fromkeys(names)):
            raise InputError(f"{conflict}: choose another --out, or move it away")

    def conflict(
        self, incoming: Mapping[str, str | None], earlier: Location | None = None
    ) -> str | None:
        """Say what would be lost by writing files, which have a checksum if they are ready.

        ``earlier`` is the earlier run's record, if that has been moved.
        """
        earlier = earlier or self.folder / self.record
        facts = report.read_record(earlier)
        if os.path.lexists(earlier) if isinstance(earlier, Path) else earlier.exists():
            # Before there were checksums, a benchmark's record named no command.
            shared = self.record != report.FILE_NAME and "tables" in facts
            other = facts.get("command", self.command if shared else None)
            if not (other and "format_version" in facts):
                return f"{earlier} was written by another program, and would be lost"
            if other != self.command and not self.in_place:
                return f"{self.folder} holds the results of {other}, which would be lost"
            if self.is_input(self.record):
                return f"{earlier} is an input of this run, and would be lost"
            if not report.is_unchanged(facts) or _is_link(earlier):
                return f"{earlier} has changed since {other} wrote it, and would be lost"
        # A config and a review are there to be edited and read, and then stay as they are.
        outdated = [n for n in self._outdated(facts, incoming) if not config.is_name(n)]
        outdated = [name for name in outdated if name != REVIEW]
        for name in (*incoming, *outdated):
            if name != self.record and (why := self.objection(name, incoming.get(name), earlier)):
                return f"{self.folder / name} {why}, and would be lost"
        return None

    def stale(self, incoming: Iterable[str], earlier: Location) -> list[str]:
        """Return the earlier run's files that the new one has no use for and may delete."""
        names = self._outdated(report.read_record(earlier), incoming)
        return [name for name in names if not self.objection(name, None, earlier)]

    def objection(self, name: str, new: str | None, earlier: Location | None = None) -> str | None:
        """Say why a file may not be replaced by one with the checksum ``new``, or be deleted."""
        file, earlier = self.folder / name, earlier or self.folder / self.record
        if _is_link(file):
            return "is a link"
        if not file.exists():
            return None
        foreign = f"was not written by an earlier {self.command}"
        if not file.is_file():
            return foreign
        if not (why := "is an input of this run" if self.is_input(name) else None):
            if (now := state(file)) == self._unchanged.get(name):
                return None
            facts = report.read_record(earlier)
            if not facts or name not in facts.get("files", [name]):
                why = foreign
            elif not (why := _change(file, facts, earlier)):
                self._unchanged[name] = now
        return None if why and new and checksum(file) == new else why

    def is_input(self, name: str) -> bool:
        return _file_id(self.folder / name) in self._read

    def require_outside(self, work: Location) -> None:
        """Refuse an input in a folder that the run empties."""
        for path in self.inputs:
            if f"{_address(path)}/".startswith(f"{_address(work)}/"):
                raise InputError(f"{path} is an input of this run, and would be lost: move it away")

    def _outdated(self, facts: Mapping[str, Any], incoming: Iterable[str]) -> list[str]:
        if facts.get("command") != self.command:
            return []
        names = set(map(str, facts.get("files", ()))) - {*incoming, self.record}
        return sorted(name for name in names if name == Path(name).name and name.strip("."))


def _change(file: Location, facts: Mapping[str, Any], record: Location) -> str | None:
    """Say how a file differs from what a record says of it."""
    if known := facts.get("checksums", {}).get(file.name):
        same = size_of(file) == known["bytes"] and checksum(file) == known["xxh3"]
        return None if same else f"has changed since {facts['command']} wrote it"
    if isinstance(file, Url) or isinstance(record, Url):
        return f"has no checksum in {record.name}"
    # An older record has no checksums, but was written last, so a newer file was edited. Allow some
    # slack in a copied folder (ctime equals mtime), and for figures drawn just after the record.
    paths = (file.parent / name for name in facts.get("files", ()))
    times = (path.stat() for path in paths if path.exists())
    slack = 0 if any(each.st_ctime_ns != each.st_mtime_ns for each in times) else _COPY_SECONDS
    if file.stat().st_mtime_ns > record.stat().st_mtime_ns + slack * 10**9:
        return f"has changed since {record.name} was written"
    return None


def _is_link(path: Location) -> bool:
    return isinstance(path, Path) and path.is_symlink()


def _files_of(inputs: Iterable[Location]) -> set[Hashable]:
    files = (f for each in inputs for f in (each, *(each / n for n in _READ_FROM_A_FOLDER)))
    return set(map(_file_id, files))


def _file_id(path: Location) -> Hashable:
    """Return the device and inode of a file, which its links share, or else its address."""
    address = _address(path)
    with suppress(OSError):
        status = Path(address).stat()
        return status.st_dev, status.st_ino
    return address


def _address(path: Location) -> str:
    """Return a canonical form of a path or URL. For chained URLs, that of the last one."""
    if isinstance(path, Path):
        return os.path.realpath(path)
    last = re.split(r"::(?=[\w+.-]+://)", str(path).partition("?")[0])[-1]
    protocol, _, rest = last.partition("://")
    if protocol in ("local", "file"):
        return os.path.realpath(rest)
    return f"{_SAME_STORAGE.get(protocol, protocol)}://{posixpath.normpath(rest)}"
