"""What readers and writers share: change detection, atomic writes and an ordered thread map.

:func:`state` says cheaply whether the file at a path has changed, for the cache and the guard of
output folders. :func:`checksum` reads all of it, and so also recognises a copy.
"""

import errno
import os
import tempfile
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import xxhash

from hnn_dist.errors import InputError
from hnn_dist.io.streams import open_file
from hnn_dist.locations import Location, Url, locate

SAMPLES = 64
SAMPLE_BYTES = 1 << 16

T = TypeVar("T")
R = TypeVar("R")

MAX_THREADS = 8
"""One thread does the reading or writing for all the others, and cannot keep more busy."""


def stamp(path: Location) -> object:
    """Return what changes when a file is replaced, without reading it, or None if it is gone.

    Unlike :func:`state`, it is free to call on every query, and survives a ``chmod``.
    """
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
        # The samples cover all of a small file, since timestamps can miss a quick rewrite.
        digest = xxhash.xxh3_64()
        for start in range(0, status.st_size, max(status.st_size // SAMPLES, SAMPLE_BYTES)):
            file.seek(start)
            digest.update(file.read(SAMPLE_BYTES))
    # Unlike mtime, ctime cannot be set back.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, digest.digest()


def fingerprint(path: Location) -> str:
    """Identify an input of a checkpoint by its :func:`checksum`.

    If the storage of a URL keeps versions, the version is used and the file is not fetched.
    """
    if isinstance(path, Url) and (version := path.version()):
        return version
    return uuid.uuid4().hex if _is_pipe(path) else checksum(path)


def checksum(path: Location) -> str:
    """Return the XXH3 of all of a file's bytes, wherever it is."""
    digest = xxhash.xxh3_64()
    with open_file(path) as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    return digest.hexdigest()


def _is_pipe(path: Location) -> bool:
    """Say whether this is a pipe, which can be read only once and so never counts as unchanged."""
    return isinstance(path, Path) and path.exists() and not (path.is_file() or path.is_dir())


def new_output(keyword: str, given: str | os.PathLike[str] | Url, *names: str) -> Path:
    """Return the local path of a Python call's result: a new file, or a folder without ``names``.

    Such a call keeps no record of what it wrote, as a command does, so it replaces nothing.
    """
    if not isinstance(path := locate(given), Path):
        raise InputError(f"{keyword} must be a local path, not {path}: use `save` for a URL")
    if names and path.exists() and not path.is_dir():
        raise InputError(f"{keyword} must be a folder, but {path} is a file")
    for file in [path / name for name in names] or [path]:
        if os.path.lexists(file):
            raise InputError(f"{file} exists, and would be lost: delete it, or change {keyword}")
    return path.absolute()


@contextmanager
def atomic_write(path: Location, *, durable: bool = True, overwrite: bool = True) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to ``path`` if the block succeeds.

    ``durable`` waits until the file is on the disk. Without ``overwrite``, a local file that is
    there by then stays, and ``FileExistsError`` is raised. For a URL, the temporary file is local
    and is uploaded.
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
        if not overwrite and os.path.lexists(path):
            raise FileExistsError(f"{path} appeared meanwhile, and was kept")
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
    """Flush a file, or the entries of a folder, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


def in_threads(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield ``function(item)`` in order, computed on threads. It should release the GIL.

    Unlike ``Executor.map`` it runs only a few items ahead, so memory is bounded. The first item
    runs in the calling thread, so that imports and compilation happen there.
    """
    items = iter(items)
    yield from map(function, islice(items, 1))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = min(cores or 1, MAX_THREADS)
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads, "hnn-dist-file") as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def in_background(function: Callable[..., R], *args: Any) -> Future[R]:
    """Start ``function(*args)`` in a thread of its own."""
    thread = ThreadPoolExecutor(1, "hnn-dist-background")
    started = thread.submit(function, *args)
    thread.shutdown(wait=False)
    return started
