"""``fetch`` and ``generate``: the HNN paper's vectors and dictionaries, or synthetic ones.

The real files take gigabytes, so a download resumes where it stopped, and can stop after a number
of lines. Neither pooch nor fsspec's caches can do that.
"""

import hashlib
import logging
import os
import re
import shlex
import time
from dataclasses import dataclass
from http.client import HTTPException, HTTPResponse
from itertools import islice
from pathlib import Path
from typing import Any, Literal
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

from hnn_dist import __version__, progress
from hnn_dist.bench.synthetic import Languages
from hnn_dist.cli.commands.job import Job
from hnn_dist.errors import InputError
from hnn_dist.io.cache import cache_folder
from hnn_dist.io.files import atomic_write
from hnn_dist.io.locks import locked
from hnn_dist.io.stored.store import create_store
from hnn_dist.locations import Location
from hnn_dist.options import NON_NEGATIVE, POSITIVE, Range, option

log = logging.getLogger("hnn_dist")

LICENCES = {
    "dictionaries": "MUSE dictionaries (Conneau et al. 2018): CC BY-NC 4.0, not for commercial use",
    "vectors": "fastText Wikipedia vectors (Bojanowski et al. 2017): CC BY-SA 3.0",
}
SPLITS = {"train": ".0-5000", "test": ".5000-6500", "full": ""}

CHUNK_BYTES = 1 << 18
TIMEOUT_SECONDS = 60
# Seconds to wait after each attempt that brings no new bytes. After the last, the download fails.
PAUSES = (1.0, 3.0, 10.0)

_GENERATED = "source.h5", "target.h5", "train.txt", "test.txt"
_SEED_PAIRS, _TEST_PAIRS = 5000, 20_000


@dataclass(frozen=True)
class _File:
    role: str
    kind: str
    url: str
    path: Path
    max_words: int | None = None


def _language(code: Any) -> str:
    if not re.fullmatch(r"[a-z]{2,12}(_[a-z]+){0,2}", code):
        raise ValueError("use a Wikipedia language code, such as en or zh_yue")
    return code


def _address(url: Any) -> str:
    parts = urlsplit(str(url))
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("it must start with http:// or https:// and name a host")
    if parts.query or "@" in parts.netloc:
        raise ValueError("a mirror takes no login and no query")
    return url.rstrip("/")


@dataclass(frozen=True)
class FetchCommand:
    """Download the fastText Wikipedia vectors of two languages and their MUSE dictionaries.

    These are the data of the HNN paper. A whole file of vectors takes several GB, so say how many
    words you need. If a download stops, run the command again: it resumes from there. The
    paths are printed, and then the command that translates with them.

    Example:
      hnn-dist fetch en es --max-words 200000
    """

    source: str = option(help="The source language.", positional=True, parse=_language)
    target: str = option(help="The target language.", positional=True, parse=_language)
    max_words: int | None = option(
        None, help="Download only the N most frequent words of each language.", within=POSITIVE
    )
    only: Literal["vectors", "dictionaries"] | None = option(None, help="Download only these.")
    cache: Path | None = option(
        None,
        help="Files go in its folder 'downloads'. Without it, $HNN_DIST_CACHE or the user's cache.",
        metavar="DIR",
    )
    mirror: str = option(
        "https://dl.fbaipublicfiles.com",
        help="The server, which must have the publisher's paths.",
        parse=_address,
        metavar="URL",
    )

    def forecast(self) -> dict[str, Any]:
        return {"downloads": {str(file.path): file.url for file in self._files()}}

    def run(self) -> None:
        files = self._files()
        folder = files[0].path.parent
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{folder} cannot be made ({error.strerror}): set --cache") from None
        for kind in dict.fromkeys(file.kind for file in files):
            log.info("%s", LICENCES[kind])
        for file in files:
            _download(file.url, file.path, max_words=file.max_words)
            print(f"{file.role}\t{file.path}", flush=True)
        if not self.only:
            at = {file.role: shlex.quote(str(file.path)) for file in files}
            log.info(
                "Next: hnn-dist translate %s %s --train %s --test %s --out %s-%s",
                *(at[role] for role in ("source", "target", "train", "test")),
                self.source,
                self.target,
            )

    def _files(self) -> list[_File]:
        """List the dictionaries first: they are small, and show at once whether the pair exists."""
        if self.source == self.target:
            raise InputError(f"SOURCE and TARGET are both {self.source!r}: name two languages")
        folder = cache_folder(self.cache) / "downloads"
        files = []
        for role, split in SPLITS.items():
            name = f"{self.source}-{self.target}{split}.txt"
            url = f"{self.mirror}/arrival/dictionaries/{name}"
            files.append(_File(role, "dictionaries", url, folder / name))
        head = f".{self.max_words}" if self.max_words else ""
        for role, code in (("source", self.source), ("target", self.target)):
            url = f"{self.mirror}/fasttext/vectors-wiki/wiki.{code}.vec"
            files.append(
                _File(role, "vectors", url, folder / f"wiki.{code}{head}.vec", self.max_words)
            )
        return [file for file in files if self.only in (None, file.kind)]


def _download(url: str, path: Path, *, max_words: int | None = None) -> None:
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
    """Retry until the file, or its first ``lines``, has arrived. Return the partial file."""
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
    """Make one request for the bytes that the partial file still lacks."""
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
    """Copy the first rows of word2vec text, with a header that counts only those."""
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


@dataclass(frozen=True, kw_only=True)
class GenerateCommand:
    """Write source.h5, target.h5, train.txt and test.txt: two synthetic languages.

    They have clusters, hubs and words with no translation, as real vectors do.

    Example:
      hnn-dist generate --words 1000000 --out million
    """

    words: int = option(within=Range("at least 100", lambda n: n >= 100), help="Words a side.")
    out: Location = option(metavar="DIR", help="The folder for the files.")
    dimension: int = option(300, within=POSITIVE, help="Length of a vector.")
    seed: int = option(0, within=NON_NEGATIVE, help="The same seed gives the same languages.")

    def run(self) -> None:
        languages = Languages(self.words, self.dimension, self.seed)
        with Job("generate", self, *_GENERATED) as job, job.stage("write"):
            for language, name in enumerate(("source", "target")):
                with create_store(job.output(f"{name}.h5")) as store:
                    start = 0
                    for band in languages.bands(language):
                        store.append(
                            [f"{name[0]}{i}" for i in range(start, start + len(band))], band
                        )
                        start += len(band)
            pairs = languages.pairs()
            seeds = min(_SEED_PAIRS, len(pairs) // 3)
            step = max((len(pairs) - seeds) // _TEST_PAIRS, 1)
            for name, chosen in (("train", pairs[:seeds]), ("test", pairs[seeds::step])):
                text = "".join(f"s{i} t{j}\n" for i, j in chosen.tolist())
                job.output(f"{name}.txt").write_text(text, encoding="utf-8")
            report = job.finish({"translations": len(pairs)})
        print(f"wrote {', '.join(report['files'])} to {self.out}")
