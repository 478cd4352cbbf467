"""Downloads that carry on where they stopped, and are given their name only once whole."""

import hashlib
import logging
import os
import re
import time
from http.client import HTTPException, HTTPResponse
from itertools import islice
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from hnn_dist import __version__, progress
from hnn_dist.errors import InputError
from hnn_dist.io.files import atomic_write
from hnn_dist.io.locks import locked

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
    if path.is_symlink():
        raise InputError(f"{path} is a link to nothing, and would be lost: move it away")
    lock = path.with_name(f".{path.name}.lock")
    with locked(lock, f"another process is downloading {path}", "let it finish"):
        part = _fetch(url, path, max_words and max_words + 1)
        with atomic_write(path) as draft:
            if max_words:
                _keep_head(part, draft, max_words)
            if os.path.lexists(path):
                raise FileExistsError(f"{path} appeared meanwhile, so the download is in {part}")
            if not max_words:
                part.replace(draft)
        _discard(path)


def _fetch(url: str, path: Path, lines: int | None) -> Path:
    """Try until the file is whole, and return where it is."""
    pauses, most = iter(PAUSES), _bytes_held(path)
    while True:
        try:
            return _attempt(url, path, lines)
        except HTTPError as error:
            error.close()
            if error.code in (403, 404, 410):
                raise InputError(f"{url} is not published ({error}): check the languages") from None
            if error.code == 416:  # The server's file is now shorter than our part of it.
                _discard(path)
            failure = str(error)
        except (ConnectionError, TimeoutError, URLError, HTTPException) as error:
            failure = str(error)
        if _bytes_held(path) > most:
            pauses, most = iter(PAUSES), _bytes_held(path)
        elif (pause := next(pauses, None)) is not None:
            time.sleep(pause)
        else:
            raise OSError(f"could not download {url} ({failure}): run the command again to resume")
        log.info("%s: %s; trying again", path.name, failure)


def _attempt(url: str, path: Path, lines: int | None) -> Path:
    headers = {"User-Agent": f"hnn_dist/{__version__}"}
    if held := _bytes_held(path):
        # From the last byte held, so that the range is valid even when nothing is missing.
        headers["Range"] = f"bytes={held - 1}-"
    with urlopen(Request(url, None, headers), None, TIMEOUT_SECONDS) as response:
        start, size = _extent(response)
        version = repr((url, size, response.headers["ETag"], response.headers["Last-Modified"]))
        tag = hashlib.sha256(version.encode()).hexdigest()[:12]
        part = path.with_name(f"{path.name}.{tag}.part")
        if not part.exists() or start > part.stat().st_size:
            _discard(path)
            if start:
                raise HTTPException("the file has changed on the server")
        with part.open("a+b") as file, progress.track(path.name, lines or size) as advance:
            file.truncate(start)
            file.seek(0)
            done = sum(line.endswith(b"\n") for line in file) if lines else file.seek(0, 2)
            advance(done)
            while (not lines or done < lines) and (chunk := response.read1(CHUNK_BYTES)):
                file.write(chunk)
                advance(step := chunk.count(b"\n") if lines else len(chunk))
                done += step
            if (not lines or done < lines) and file.tell() < (size or 0):
                raise ConnectionError(f"cut off after {file.tell():,} of {size:,} bytes")
    return part


def _extent(response: HTTPResponse) -> tuple[int, int | None]:
    """Return where the body starts in the file, and the size of the file if it is known."""
    if response.headers.get_content_type() == "text/html":
        raise OSError(f"{response.url} gave a web page, not data: does this network need a login?")
    if response.status != 206:
        return 0, response.length
    extent = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
    if not extent:
        raise HTTPException("the server did not say which part it sent")
    return int(extent[1]), int(extent[2])


def _keep_head(part: Path, path: Path, max_words: int) -> None:
    with part.open("rb") as source, path.open("wb") as file:
        header = re.fullmatch(rb"(\d+) (\d+)\s*", source.readline(100))
        if not header:
            raise InputError(f"{part} is not word2vec text: check --mirror")
        file.write(b"%d %s\n" % (min(int(header[1]), max_words), header[2]))
        file.writelines(islice(source, max_words))


def _parts(path: Path) -> list[Path]:
    """Return unfinished copies. Each is named after the server's version of the file."""
    return list(path.parent.glob(f"{path.name}.{'[0-9a-f]' * 12}.part"))


def _discard(path: Path) -> None:
    for part in _parts(path):
        part.unlink()


def _bytes_held(path: Path) -> int:
    return max((part.stat().st_size for part in _parts(path)), default=0)
