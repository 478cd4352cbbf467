"""What readers and writers share: change detection, atomic writes and an ordered thread map.

:func:`state` says cheaply whether the file at a path has changed, for the cache and the guard of
output folders. :func:`checksum` reads all of it, and so also recognises a copy.
"""

import errno
import hashlib
import os
import tempfile
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import xxhash

from hnn_dist.io.streams import open_file
from hnn_dist.locations import Location, Url

SAMPLES = 64
SAMPLE_BYTES = 1 << 16

T = TypeVar("T")
R = TypeVar("R")

MOST_THREADS = 8
"""More would only wait for the one thread that writes."""


def stamp(path: Location) -> object:
    """Return what changes when a file is replaced, without reading it. None if it is gone."""
    if isinstance(path, Url):
        return path.version()
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def state(path: Location) -> object:
    """Return what changes when a file is edited, reading at most 4 MB of it."""
    if isinstance(path, Url):
        return path.version() or uuid.uuid4()
    if _is_pipe(path):
        return uuid.uuid4()
    with open_file(path) as file:
        status = os.fstat(file.fileno())
        # The samples cover a small file whole: clocks are too coarse for a quick rewrite.
        digest = hashlib.sha256()
        for start in range(0, status.st_size, max(status.st_size // SAMPLES, SAMPLE_BYTES)):
            file.seek(start)
            digest.update(file.read(SAMPLE_BYTES))
    # Unlike the time of modification, the time of change cannot be set back.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, digest.digest()


def fingerprint(path: Location) -> str:
    """Return a digest of all of a file's bytes, which a copy shares.

    Where a storage keeps versions, a URL's stands in, so that its file need not be fetched.
    """
    if isinstance(path, Url) and (version := path.version()):
        return version
    if _is_pipe(path):
        return uuid.uuid4().hex
    with open_file(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksum(path: Location) -> str:
    """Return the XXH3 of all of a file's bytes, wherever it is."""
    digest = xxhash.xxh3_64()
    with open_file(path) as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    return digest.hexdigest()


def _is_pipe(path: Location) -> bool:
    """A pipe can be read only once, so it never matches."""
    return isinstance(path, Path) and path.exists() and not (path.is_file() or path.is_dir())


@contextmanager
def atomic_write(path: Location, *, durable: bool = True) -> Iterator[Path]:
    """Give a temporary name that becomes ``path`` if the block succeeds.

    The file is then on the disk, unless it need not be ``durable``: no later run relies on it.
    The draft of a URL is local, and is uploaded.
    """
    if isinstance(path, Url):
        with tempfile.TemporaryDirectory(prefix="hnn-dist-") as folder:
            yield Path(folder, "draft")
            path.upload(Path(folder, "draft"))
        return
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield draft
        if durable:
            sync(draft)
        draft.replace(path)
        if durable:
            sync(path.parent)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            error.filename = str(path)
        raise
    finally:
        if os.path.lexists(draft):
            draft.unlink()


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


def in_threads(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Yield ``function(item)`` in order, a few ahead. The function should release the GIL.

    The first item is done in this thread, with whatever that imports or compiles.
    """
    yield from map(function, items[:1])
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = min(cores or 1, MOST_THREADS)
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads, "hnn-dist-file") as pool:
        for item in items[1:]:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def in_background(function: Callable[..., R], *args: Any) -> Future[R]:
    """Start ``function(*args)`` in a thread of its own."""
    thread = ThreadPoolExecutor(1, "hnn-dist-background")
    started = thread.submit(function, *args)
    thread.shutdown(wait=False)
    return started
