"""Whether a file is still the one that was seen before: four answers, from cheap to sure."""

import hashlib
import os
import uuid
from pathlib import Path

import xxhash

from hnn_dist.io.streams import open_file
from hnn_dist.locations import Location, Url

SAMPLES = 64
SAMPLE_BYTES = 1 << 16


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
