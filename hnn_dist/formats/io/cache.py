"""Where parsed vectors and downloads are kept between runs."""

import atexit
import hashlib
import os
import shutil
import sys
import tempfile
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hnn_dist.formats.io.streams import open_file
from hnn_dist.notes import note

DAY = 24 * 3600
KEEP_UNUSED = 30 * DAY
# A job that started before its input changed may still be reading the old entry.
KEEP_SUPERSEDED = DAY

SAMPLES = 64
SAMPLE_BYTES = 1 << 16


def cache_folder(chosen: Path | None) -> Path:
    """Return ``chosen``, else ``$HNN_DIST_CACHE``, else a folder in the user's cache."""
    if named := chosen or os.environ.get("HNN_DIST_CACHE"):
        return Path(named).expanduser().absolute()
    usual = {"darwin": "~/Library/Caches", "win32": "~/AppData/Local"}.get(sys.platform, "~/.cache")
    # Unlike Path.expanduser, this does not raise for a user with no home.
    home = os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or usual)  # noqa: PTH111
    return Path(home if Path(home).is_absolute() else tempfile.gettempdir(), "hnn_dist")


def entry_name(paths: Sequence[Path], settings: object) -> str:
    """Return ``WHAT-STATE.h5``: which files are read and how, then what state they are in."""
    what = repr(([(str(path), str(path.resolve())) for path in paths], settings))
    state = repr([_state(path) for path in paths])
    return "-".join(hashlib.sha256(key.encode()).hexdigest()[:20] for key in (what, state)) + ".h5"


def _state(path: Path) -> object:
    if path.exists() and not path.is_file() and not path.is_dir():
        return uuid.uuid4()  # A pipe can be read only once, and never says the same again.
    with open_file(path) as file:
        status = os.fstat(file.fileno())
        # The samples cover a file of up to 4 MB whole: clocks are too coarse for a quick rewrite.
        digest = hashlib.sha256()
        for start in range(0, status.st_size, max(status.st_size // SAMPLES, SAMPLE_BYTES)):
            file.seek(start)
            digest.update(file.read(SAMPLE_BYTES))
    # Unlike the time of modification, the time of change cannot be set back.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, digest.digest()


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
    note(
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
    """Delete the entries beside ``newest`` that nobody is likely to want again."""
    what = newest.name.partition("-")[0]
    for entry in newest.parent.glob(f"*{'[0-9a-f]' * 20}-{'[0-9a-f]' * 20}.h5*"):
        outdated = entry.name.startswith(what) or entry.suffix == ".part"
        with suppress(OSError):
            if time.time() - entry.stat().st_mtime > (KEEP_SUPERSEDED if outdated else KEEP_UNUSED):
                entry.unlink()
