"""An output folder at a URL, where nothing can be locked or renamed in one step.

    URL/.work/checkpoints/    what a run on any machine resumes from
    URL/.work/finished/RUN/   results on their way into URL, with their report last

A run works in a local folder. Storing its report in ``finished`` is the moment at which it has
finished, and only then are earlier results touched. The report holds the size and the checksum of
every other file, so that a reader can tell a whole folder from a part or a mixture.
"""

import hashlib
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import xxhash

from hnn_dist import progress
from hnn_dist.errors import InputError, StorageError
from hnn_dist.formats.io import cache
from hnn_dist.formats.io.streams import open_file, replacing
from hnn_dist.formats.stored.folder import FINISHED, WORK, OutputFolder, move_in, open_folder
from hnn_dist.formats.stored.report import FILE_NAME as REPORT
from hnn_dist.formats.stored.report import read_report, write_report
from hnn_dist.locations import BUFFER_BYTES, Location, Url, contents, remove, size_of

_REMEDY = "wait for the run that writes it, or run that command again"


class RemoteFolder:
    """The folder of one run. Get one from :func:`open_remote`."""

    def __init__(self, url: Url, local: OutputFolder) -> None:
        self.path, self.work, self.staged = url, local.work, local.staged
        self.checkpoints = url / WORK / "checkpoints"

    def flush(self) -> None:
        """Do nothing: the staged files are only read again for the upload."""

    def publish(self) -> None:
        """Upload the staged files, make them the results, and remove the unfinished state."""
        files = [path for path in self.staged.iterdir() if path.name != REPORT]
        listed = {file.name: {"bytes": size_of(file), "xxh3": _checksum(file)} for file in files}
        finished = self.path / WORK / FINISHED / uuid.uuid4().hex[:8]
        for file in files:
            with progress.track(f"uploading {file.name}", None):
                (finished / file.name).upload(file)
        if name := _first_unlike(finished, listed):
            raise StorageError(f"{finished / name} was lost: let no other run write to {self.path}")
        write_report(finished / REPORT, read_report(self.staged) | {"checksums": listed})
        move_in(finished, self.path)
        with suppress(StorageError):
            remove(self.path / WORK)
        shutil.rmtree(self.work, ignore_errors=True)


@contextmanager
def open_remote(url: Url, cache_folder: Path | None) -> Iterator[RemoteFolder]:
    """Check that ``url`` can be written to, and lock it against other runs with this cache."""
    if url.is_file():
        raise InputError(f"cannot write results into {url}: it is a file; choose another --out")
    name = hashlib.sha256(str(url).rstrip("/").encode()).hexdigest()[:20]
    with open_folder(
        cache.writable(cache.cache_folder(cache_folder)) / "work" / name, url
    ) as local:
        probe = url / WORK / "probe"
        remove(probe)
        with replacing(probe) as draft:
            draft.touch()
        remove(probe)
        for finished in _arriving(url):
            move_in(finished, url)
        yield RemoteFolder(url, local)


def require_whole(folder: Location) -> None:
    """Refuse an output folder that is incomplete or mixes two runs."""
    report = read_report(folder)
    if not report and _arriving(folder):
        raise InputError(f"{folder} is incomplete, as it has no {REPORT} yet: {_REMEDY}")
    # A local folder is its owner's to edit.
    if isinstance(folder, Url) and (name := _first_unlike(folder, _listed(report))):
        raise _mixed(folder, name)


def require_published(file: Location, content: Location | None = None) -> None:
    """Refuse a result at a URL if its folder is not whole, or ``content`` is not what was stored.

    Only ``content``, which is the file or a copy of it, is read. Any other file passes.
    """
    if not isinstance(file, Url) or file.on_web or not file.is_file():
        return
    folder = file.parent
    try:
        reports = (
            [report] if (report := read_report(folder)) else map(read_report, _arriving(folder))
        )
        facts = next(filter(None, (_listed(each).get(file.name) for each in reports)), None)
    except StorageError:  # The right to read one file need not extend to its folder.
        return
    if facts:
        require_whole(folder)
        if content and _checksum(content) != facts["xxh3"]:
            raise _mixed(folder, file.name)


def _arriving(folder: Location) -> list[Any]:
    """Return the folders of finished runs whose files are not yet all in place."""
    finished = folder / WORK / FINISHED
    runs = contents(finished) if isinstance(folder, Url) else [finished]
    return [run for run in runs if read_report(run)]


def _listed(report: Mapping[str, Any]) -> Mapping[str, Any]:
    """Other programs write a report.json too."""
    return report.get("checksums", {}) if "format_version" in report else {}


def _first_unlike(folder: Location, listed: Mapping[str, Any]) -> str | None:
    """Return the name of a file that is missing or has another size."""
    for name, facts in listed.items():
        if not (folder / name).exists() or size_of(folder / name) != facts["bytes"]:
            return name
    return None


def _checksum(path: Location) -> str:
    digest = xxhash.xxh3_64()
    with open_file(path) as file:
        while piece := file.read(BUFFER_BYTES):
            digest.update(piece)
    return digest.hexdigest()


def _mixed(folder: Location, name: str) -> InputError:
    return InputError(
        f"{folder} is incomplete or mixes two runs, as {name} is not the file that {REPORT} "
        f"describes: {_REMEDY}"
    )
