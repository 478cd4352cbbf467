"""Downloads that carry on where they stopped, and are given their name only once whole."""

import fcntl
import hashlib
import http.client
import logging
import re
import time
import urllib.error
import urllib.request
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from hnn_dist import __version__, progress
from hnn_dist.errors import InputError
from hnn_dist.formats.io.streams import replacing

log = logging.getLogger("hnn_dist")

CHUNK_BYTES = 1 << 18
TIMEOUT_SECONDS = 60
# The waits between attempts that bring nothing new. When they are used up, the download fails.
PAUSES = (1.0, 3.0, 10.0)


def download(url: str, path: Path, *, max_words: int | None = None) -> None:
    """Fetch ``url`` to ``path``, unless it is there already.

    With ``max_words`` the file is word2vec text: only so many rows are fetched, and the header is
    rewritten to match.
    """
    if path.exists():
        return
    lock = path.with_name(f".{path.name}.lock")
    with lock.open("w") as held:
        try:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another process is downloading {path}: let it finish") from None
        except OSError:
            log.debug("%s has no locks", path.parent)
        part = _fetch(url, path, max_words and max_words + 1)
        if max_words:
            _keep_head(part, path, max_words)
        else:
            part.replace(path)
        for leftover in (*_parts(path), lock):
            leftover.unlink(missing_ok=True)


def _fetch(url: str, path: Path, lines: int | None) -> Path:
    """Try until the file is whole, and return where it is."""
    pauses, most = iter(PAUSES), _bytes_held(path)
    while True:
        try:
            return _attempt(url, path, lines)
        except (
            ConnectionError,
            TimeoutError,
            urllib.error.URLError,
            http.client.HTTPException,
        ) as e:
            failure = e
        if isinstance(failure, urllib.error.HTTPError) and failure.code in (403, 404, 410):
            raise InputError(f"{url} is not published (HTTP {failure.code}): check the languages")
        if _bytes_held(path) > most:
            pauses, most = iter(PAUSES), _bytes_held(path)
        elif (pause := next(pauses, None)) is not None:
            time.sleep(pause)
        else:
            raise OSError(f"could not download {url} ({failure}): run the command again to resume")
        log.info("%s: %s; trying again", path.name, failure)


def _attempt(url: str, path: Path, lines: int | None) -> Path:
    headers = {"User-Agent": f"hnn_dist/{__version__}"}
    held = _bytes_held(path)
    if held:
        # From the last byte held, so that the range is valid even when nothing is missing.
        headers["Range"] = f"bytes={held - 1}-"
    try:
        response = urllib.request.urlopen(
            urllib.request.Request(url, None, headers), None, TIMEOUT_SECONDS
        )
    except urllib.error.HTTPError as error:
        error.close()
        if error.code == 416 and held:
            return _start_again(url, path, lines)
        raise
    with response:
        start, size = _extent(response)
        version = repr((url, size, response.headers["ETag"], response.headers["Last-Modified"]))
        part = path.with_name(
            f"{path.name}.{hashlib.sha256(version.encode()).hexdigest()[:12]}.part"
        )
        if start and (not part.exists() or start > part.stat().st_size):
            return _start_again(url, path, lines)
        for other in set(_parts(path)) - {part}:
            other.unlink()
        with part.open("a+b") as file, progress.track(path.name, lines or size) as advance:
            file.truncate(start)
            wanted = _copy(response, file, lines, advance)
            if wanted and size is not None and file.tell() < size:
                raise ConnectionError(f"cut off after {file.tell():,} of {size:,} bytes")
    return part


def _start_again(url: str, path: Path, lines: int | None) -> Path:
    if not _parts(path):
        raise http.client.HTTPException("the server sent part of the file, unasked")
    log.info("%s has changed on the server; starting again", path.name)
    for part in _parts(path):
        part.unlink()
    return _attempt(url, path, lines)


def _extent(response: http.client.HTTPResponse) -> tuple[int, int | None]:
    """Return where the body starts in the file, and the size of the file if it is known."""
    if response.headers.get_content_type() == "text/html":
        raise OSError(f"{response.url} gave a web page, not data: does this network need a login?")
    if response.status != 206:
        return 0, response.length
    extent = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
    if not extent:
        raise http.client.HTTPException("the server did not say which part it sent")
    return int(extent[1]), int(extent[2])


def _copy(
    response: http.client.HTTPResponse, file: BinaryIO, lines: int | None, advance: progress.Advance
) -> bool:
    """Append the body to ``file``. Return False if it was left early, with ``lines`` in hand."""
    file.seek(0)
    count = sum(c.count(b"\n") for c in iter(lambda: file.read(CHUNK_BYTES), b"")) if lines else 0
    size = file.seek(0, 2)
    advance(count if lines else size)
    while not lines or count < lines:
        chunk = response.read1(CHUNK_BYTES)
        if not chunk:
            return True
        file.write(chunk)
        count += chunk.count(b"\n")
        advance(chunk.count(b"\n") if lines else len(chunk))
    return False


def _keep_head(part: Path, path: Path, max_words: int) -> None:
    with part.open("rb") as source, replacing(path) as draft, draft.open("wb") as file:
        header = re.fullmatch(rb"(\d+) (\d+)\s*", source.readline(100))
        if not header:
            raise InputError(f"{part} is not word2vec text: check --mirror")
        file.write(b"%d %s\n" % (min(int(header[1]), max_words), header[2]))
        file.writelines(islice(source, max_words))


def _parts(path: Path) -> list[Path]:
    """Return unfinished copies. Each is named after the server's version of the file."""
    return list(path.parent.glob(f"{path.name}.{'[0-9a-f]' * 12}.part"))


def _bytes_held(path: Path) -> int:
    return max((part.stat().st_size for part in _parts(path)), default=0)
