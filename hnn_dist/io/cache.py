"""The cache folder, which keeps parsed vectors and local copies of URLs between runs."""

import atexit
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from hnn_dist import progress
from hnn_dist.data_warnings import warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io.files import atomic_write, state
from hnn_dist.io.streams import open_file
from hnn_dist.locations import BUFFER_BYTES, Location, Url, size_of

DAY = 24 * 3600
KEEP_UNUSED = 30 * DAY
# A job that started before its input changed may still be reading the old entry.
KEEP_SUPERSEDED = DAY


def cache_folder(chosen: Path | None) -> Path:
    """Return ``chosen``, else ``$HNN_DIST_CACHE``, else a folder in the user's cache."""
    if named := chosen or os.environ.get("HNN_DIST_CACHE"):
        return Path(named).expanduser().absolute()
    with suppress(RuntimeError):  # A job may run as a user with no home.
        if (usual := platformdirs.user_cache_path("hnn_dist", appauthor=False)).is_absolute():
            return usual
    return Path(tempfile.gettempdir(), "hnn_dist")


def entry_name(paths: Sequence[Location], settings: object) -> str:
    """Return ``KEY-STATE.h5``: a hash of the paths and settings, then one of the files' states."""
    what = repr(([(str(path), str(path.resolve())) for path in paths], settings))
    now = repr([state(path) for path in paths])
    return "-".join(hashlib.sha256(key.encode()).hexdigest()[:20] for key in (what, now)) + ".h5"


def writable(folder: Path) -> Path:
    """Return ``folder`` if it can be written to, else one that lasts as long as this process."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return substitute(folder, error)
    return folder


def substitute(folder: Path, error: OSError) -> Path:
    """Return a temporary folder in place of a cache that failed."""
    warn_about_data(
        "the cache cannot be written, so the next run will parse its input again; set --cache",
        f"{folder}: {error.strerror}",
    )
    temporary = tempfile.mkdtemp(prefix="hnn_dist-")
    atexit.register(shutil.rmtree, temporary, ignore_errors=True)
    return Path(temporary)


def mark_used(entry: Path) -> None:
    """Keep an entry from being pruned."""
    with suppress(OSError):
        os.utime(entry)


def prune(newest: Path) -> None:
    """Delete the entries beside ``newest`` that are long unused, superseded or unfinished."""
    what = newest.name.partition("-")[0]
    for entry in newest.parent.glob(f"*{'[0-9a-f]' * 20}-{'[0-9a-f]' * 20}.h5*"):
        outdated = entry.name.startswith(what) or entry.suffix == ".part"
        with suppress(OSError):
            if time.time() - entry.stat().st_mtime > (KEEP_SUPERSEDED if outdated else KEEP_UNUSED):
                entry.unlink()


@contextmanager
def local_copy(path: Location, folder: Path | None = None) -> Iterator[Path]:
    """Yield a local file with the content of ``path``. Errors in the block name ``path``.

    This is for formats that are memory-mapped. A URL is fetched into the cache ``folder`` once for
    each version, and the copy outlasts the block.
    """
    if isinstance(path, Path):
        yield path
        return
    copy = writable(cache_folder(folder)) / f"{entry_name([path], None)}.copy"
    if not copy.exists():
        _fetch(path, copy)
        prune(copy)
    try:
        yield copy
    except InputError as error:
        copy.unlink(missing_ok=True)  # The copy itself may be what is damaged.
        raise InputError(str(error).replace(str(copy), str(path))) from None


def _fetch(url: Url, copy: Path) -> None:
    with (
        suppress(FileExistsError),  # Another process has fetched it, and may be reading it.
        atomic_write(copy, overwrite=False) as draft,
        open_file(url) as source,
        progress.track(f"fetching {url.name}", size_of(url) or None) as advance,
        draft.open("wb") as file,
    ):
        while piece := source.read(BUFFER_BYTES):
            advance(file.write(piece))
