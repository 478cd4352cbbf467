"""``hnn-dist fetch``: the vectors and dictionaries that the HNN paper used."""

import logging
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from hnn_dist.errors import InputError
from hnn_dist.io.cache import cache_folder
from hnn_dist.io.download import download
from hnn_dist.options import POSITIVE, option

log = logging.getLogger("hnn_dist")

LICENCES = {
    "dictionaries": "MUSE dictionaries (Conneau et al. 2018): CC BY-NC 4.0, not for commercial use",
    "vectors": "fastText Wikipedia vectors (Bojanowski et al. 2017): CC BY-SA 3.0",
}
SPLITS = {"train": ".0-5000", "test": ".5000-6500", "full": ""}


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
class Options:
    """Download the fastText Wikipedia vectors of two languages and their MUSE dictionaries.

    These are the data of the HNN paper. A whole file of vectors takes several GB, so say how many
    words you need. If a download stops, run the command again: it carries on from there. The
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


@dataclass(frozen=True)
class _File:
    role: str
    kind: str
    url: str
    path: Path
    max_words: int | None = None


def forecast(options: Options) -> dict[str, Any]:
    return {"downloads": {str(file.path): file.url for file in _files(options)}}


def run(options: Options) -> None:
    files = _files(options)
    folder = files[0].path.parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder} cannot be made ({error.strerror}): set --cache") from None
    for kind in dict.fromkeys(file.kind for file in files):
        log.info("%s", LICENCES[kind])
    for file in files:
        download(file.url, file.path, max_words=file.max_words)
        print(f"{file.role}\t{file.path}", flush=True)
    if not options.only:
        at = {file.role: shlex.quote(str(file.path)) for file in files}
        log.info(
            "Next: hnn-dist translate %s %s --train %s --test %s --out %s-%s",
            *(at[role] for role in ("source", "target", "train", "test")),
            options.source,
            options.target,
        )


def _files(options: Options) -> list[_File]:
    """List the dictionaries first: they are small, and show at once whether the pair exists."""
    if options.source == options.target:
        raise InputError(f"SOURCE and TARGET are both {options.source!r}: name two languages")
    folder = cache_folder(options.cache) / "downloads"
    files = []
    for role, split in SPLITS.items():
        name = f"{options.source}-{options.target}{split}.txt"
        url = f"{options.mirror}/arrival/dictionaries/{name}"
        files.append(_File(role, "dictionaries", url, folder / name))
    head = f".{options.max_words}" if options.max_words else ""
    for role, code in (("source", options.source), ("target", options.target)):
        url = f"{options.mirror}/fasttext/vectors-wiki/wiki.{code}.vec"
        files.append(
            _File(role, "vectors", url, folder / f"wiki.{code}{head}.vec", options.max_words)
        )
    return [file for file in files if options.only in (None, file.kind)]
