"""An output folder that one run holds, and whose results change only when that run finishes.

    OUT/.hnn-dist.lock        held while a run is alive
    OUT/.work/command         the name of the command that owns .work
    OUT/.work/checkpoints/    what a run on any machine resumes from
    OUT/.work/staged/RUN/     results being written. For a URL, they are in the cache.
    OUT/.work/finished/RUN/   complete results on their way into OUT

The old record (``report.json``) is removed first and the new one is moved in last, so a folder that
has one is complete. If a run is killed in between, the next one completes the move.

At a URL nothing is renamed atomically. So the record lists the size and checksum of every other
file, by which a reader tells a complete folder from a partial or mixed one.
"""

import errno
import hashlib
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from hnn_dist import progress
from hnn_dist.errors import InputError, StorageError
from hnn_dist.io import cache
from hnn_dist.io.files import checksum, in_background, stamp, sync
from hnn_dist.io.locks import Lock, locked
from hnn_dist.io.stored import report
from hnn_dist.io.stored.guard import Guard
from hnn_dist.locations import Location, Url, contents, holds_files, remove, size_of

WORK = ".work"

_OWNER, _STAGED, _FINISHED, _REPLACED = "command", "staged", "finished", ".replaced"
_CHECKPOINT = re.compile(r".+\.[0-9a-f]{16}\.npz")
_PROBE = re.compile(r"\.probe\.[0-9a-f]{8}")
_OTHER_WORK = re.compile(r"staged|finished|space\.h5|matrix\.v1|counts[.-].+")

_REMEDY = "wait for the run that writes it, or run that command again"


class OutputFolder:
    """The folder of one run. Get one from :func:`open_folder`.

    Attributes
    ----------
    work, staged : Path
        Local folders: for what an interrupted run keeps, and for the results.
    """

    def __init__(self, guard: Guard, lock: Lock, kept: Location, work: Path) -> None:
        self.guard, self.path, self.work = guard, guard.folder, work
        self.checkpoints = kept / "checkpoints"
        self._lock, self._kept, self._run = lock, kept, lock.token[:8]
        self.staged = work / _STAGED / self._run
        self._checksums: dict[tuple[str, object], str] = {}

    def flush(self) -> dict[str, Any]:
        """Wait until what is staged is on the disk, and return its sizes and checksums."""
        files = sorted(self.staged.iterdir())
        lasting = files if isinstance(self.path, Path) else []
        synced, listed = in_background(lambda: list(map(sync, lasting))), {}
        for file in files:
            if (key := (file.name, stamp(file))) not in self._checksums:
                self._checksums[key] = checksum(file)
            listed[file.name] = {"bytes": size_of(file), "xxh3": self._checksums[key]}
        synced.result()
        return listed

    def publish(self, facts: Mapping[str, Any]) -> dict[str, Any]:
        """Make the staged files the results, with a record that holds ``facts``, and return that.

        If that would lose a file, the results go to a new folder inside, and the run fails.
        """
        listed, name = self.flush(), self.guard.record
        own = {"files": sorted([*listed, name]), "checksums": listed}
        record = report.sealed({"command": self.guard.command, **facts, **own})
        finished = self._store(listed)
        report.write_report(finished / name, record)
        lost = None if self._lock.is_held() else f"another run has taken {self.path}"
        if conflict := lost or self._conflict(finished):
            aside = self.path / f"results-{self._run}"
            _move_files(finished, aside, name)
            raise FileExistsError(f"{conflict}, so the results are in {aside} instead")
        self._move_in(finished)
        with suppress(OSError):
            for place in dict.fromkeys([self._kept, self.work]):
                _clear(place)
        return record

    def _store(self, listed: Mapping[str, Any]) -> Location:
        finished = self._kept / _FINISHED / self._run
        if isinstance(finished, Path):
            finished.parent.mkdir(exist_ok=True)
            return self.staged.rename(finished)
        for name in listed:
            with progress.track(f"uploading {name}", None):
                (finished / name).upload(self.staged / name)
        if lost := _first_mismatch(finished, listed):
            raise StorageError(f"{finished / lost} was lost in the upload: run the command again")
        return finished

    def _earlier(self, finished: Location) -> Location:
        usual = self.path / self.guard.record
        return usual if usual.exists() else finished / _REPLACED

    def _conflict(self, finished: Location) -> str | None:
        listed = report.read_record(finished / self.guard.record).get("checksums", {})
        names = {*listed, *(file.name for file in contents(finished))} - {_REPLACED}
        incoming = {name: listed.get(name, {}).get("xxh3") for name in sorted(names)}
        return self.guard.conflict(incoming, self._earlier(finished))

    def _move_in(self, finished: Any) -> None:
        name, earlier = self.guard.record, finished / _REPLACED
        if (old := self.path / name).exists():
            old.replace(earlier)
        for stale in self.guard.stale(report.read_record(finished / name)["files"], earlier):
            remove(self.path / stale)
        for file in contents(finished):
            if self.guard.is_input(file.name):  # which the guard found to be the same
                remove(file)
        _move_files(finished, self.path, name)

    def _prepare(self) -> None:
        """Complete a move that had begun, and drop the results of any run that got less far."""
        name = self.guard.record
        for finished in _unpublished(self._kept, name):
            if not (self.path / name).exists():
                if conflict := self._conflict(finished):
                    raise InputError(f"{conflict} to the results in {finished}: move it away")
                self._move_in(finished)
        remove(self._kept / _FINISHED)
        shutil.rmtree(self.work / _STAGED, ignore_errors=True)
        self.staged.mkdir(parents=True)

    def _claim_work(self) -> None:
        """Mark the work folder as this command's, unless it holds files that would be lost."""
        self.guard.require_outside(self._kept)
        owner, command = self._kept / _OWNER, self.guard.command
        if owner.is_file() and (other := owner.read_bytes()[:50].decode(errors="replace")):
            if other != command and self._unfinished():
                raise InputError(
                    f"{self._kept} holds the unfinished work of {other}, which would be lost: "
                    "choose another --out, or delete it"
                )
        elif self._kept.is_file() or not self._is_older_work():
            raise InputError(
                f"{self._kept} was not written by an earlier {command}, and would be lost: choose "
                "another --out, or move it away"
            )
        self._kept.mkdir(parents=True, exist_ok=True)
        owner.write_bytes(command.encode())

    def _unfinished(self) -> set[str]:
        """Return the names of what is kept for a rerun."""
        names = {each.name for each in contents(self._kept) if holds_files(each)}
        return {name for name in names if name != _OWNER and not _PROBE.fullmatch(name)}

    def _is_older_work(self) -> bool:
        """Recognise by its contents the work folder of a release that named no command in it."""
        names = self._unfinished()
        return (
            not names
            or any(_CHECKPOINT.fullmatch(each.name) for each in contents(self.checkpoints))
            or (any(map(_OTHER_WORK.fullmatch, names)) and (self.path / "hnn-dist.log").exists())
        )

    def _tidy(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        """Drop half-written results, and keep anything that a rerun can use."""
        shutil.rmtree(self.staged, ignore_errors=True)
        with suppress(OSError):
            if not isinstance(error, StorageError) and self._lock.is_held():
                for folder, _, _ in os.walk(self.work, topdown=False):
                    _remove_if_empty(Path(folder))
                if (self._kept / _OWNER).is_file() and not self._unfinished():
                    _clear(self._kept)


@contextmanager
def open_folder(guard: Guard, cache_folder: Path | None = None) -> Iterator[OutputFolder]:
    """Create and hold the folder of ``guard``. One that is new and stays empty is removed again.

    Runs whose records have different names do not exclude each other.
    """
    path, usual = guard.folder.absolute(), guard.record == report.FILE_NAME
    stem = ".hnn-dist" if usual else f".hnn-dist.{guard.record.lstrip('.')}"
    kept, lock_name = path / (WORK if usual else f"{stem}{WORK}"), f"{stem}.lock"
    busy = (
        f"{path if usual else path / guard.record} is in use by another run",
        "wait for it, or choose another --out",
    )
    if path.is_file():
        raise InputError(f"cannot write results into {path}: it is a file; choose another --out")
    with ExitStack() as stack:
        if isinstance(path, Url):
            _require_rights(kept)
            name = hashlib.sha256(str(path).rstrip("/").encode()).hexdigest()[:20]
            local = cache.writable(cache.cache_folder(cache_folder)) / "work" / name
        else:
            local = path
        if not local.exists():
            stack.callback(_remove_if_empty, local)
        try:
            local.mkdir(parents=True, exist_ok=True)
            lock = stack.enter_context(locked(local / lock_name, *busy))
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise InputError(
                f"cannot write results into {local}: {error.strerror}; choose another --out"
            ) from None
        if isinstance(path, Url):
            lock = stack.enter_context(locked(path / lock_name, *busy))
        folder = OutputFolder(guard, lock, kept, local / kept.name)
        folder._claim_work()
        stack.push(folder._tidy)
        folder._prepare()
        yield folder


def _unpublished(work: Location, record: str = report.FILE_NAME) -> list[Location]:
    """Return the folders of finished runs whose files are not yet all in place."""
    runs = [work / _FINISHED, *contents(work / _FINISHED)]
    return [run for run in runs if report.read_record(run / record)]


def _first_mismatch(folder: Location, listed: Mapping[str, Any]) -> str | None:
    """Return the name of a file that is missing or has another size."""
    for name, facts in listed.items():
        if not (folder / name).exists() or size_of(folder / name) != facts["bytes"]:
            return name
    return None


def _require_rights(work: Location) -> None:
    """Check before the job starts that files can be written and deleted there."""
    probe = work / f".probe.{uuid.uuid4().hex[:8]}"
    remove(probe)  # A name that could not be deleted is refused before anything is written.
    probe.write_bytes(b"")
    remove(probe)


def _move_files(source: Any, target: Location, last: str) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for file in sorted(source.iterdir(), key=lambda file: file.name == last):
        if file.name != _REPLACED:
            file.replace(target / file.name)
    if isinstance(target, Path):
        sync(target)


def _clear(work: Location) -> None:
    """Delete a folder of work, and last of all the file that says whose it is."""
    for each in sorted(contents(work), key=lambda each: each.name == _OWNER):
        remove(each)
    if isinstance(work, Path):
        _remove_if_empty(work)  # and not a link to it
    else:
        remove(work)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def require_whole(folder: Location) -> None:
    """Refuse an output folder that is incomplete or mixes two runs."""
    record = report.read_report(folder)
    if not record and _unpublished(folder / WORK):
        raise InputError(f"{folder} is incomplete, as it has no {report.FILE_NAME} yet: {_REMEDY}")
    # Users may edit the files of a local folder.
    if isinstance(folder, Url) and (name := _first_mismatch(folder, _listed(record))):
        raise _mixed(folder, name)


def require_published(file: Location, content: Location | None = None) -> None:
    """Refuse a result at a URL if its folder is not whole, or ``content`` is not what was stored.

    Only ``content``, which is the file or a copy of it, is read. Any other file passes.
    """
    if not isinstance(file, Url) or file.on_web or not file.is_file():
        return
    folder = file.parent
    try:
        record = report.read_report(folder)
        records = [record] if record else map(report.read_report, _unpublished(folder / WORK))
        facts = next(filter(None, (_listed(each).get(file.name) for each in records)), None)
    except StorageError:  # The right to read one file need not extend to its folder.
        return
    if facts:
        require_whole(folder)
        if content and checksum(content) != facts["xxh3"]:
            raise _mixed(folder, file.name)


def _listed(record: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the checksums of a record, or none if another program wrote the report.json."""
    return record.get("checksums", {}) if "format_version" in record else {}


def _mixed(folder: Location, name: str) -> InputError:
    return InputError(
        f"{folder} is incomplete or mixes two runs, as {name} is not the file that "
        f"{report.FILE_NAME} describes: {_REMEDY}"
    )
