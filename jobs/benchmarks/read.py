"""``hnn-dist bench read``: loading text vectors, beside gensim."""

import multiprocessing
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from operator import itemgetter
from pathlib import Path

import numpy as np

from hnn_dist.bench.results import PeakMemory, Row, publish, require_writable, timed
from hnn_dist.data_warnings import collecting
from hnn_dist.errors import InputError
from hnn_dist.io.stored.store import VectorStore
from hnn_dist.io.text import decoding, stated_encoding
from hnn_dist.io.vectors.load import ReadOptions, load_vectors
from hnn_dist.options import POSITIVE, option


@dataclass(frozen=True)
class Options:
    """Time reading a file of vectors: into an empty cache, from the cache, and with gensim.

    Every reading starts a new process and ends with the words and all the values in memory.
    gensim's values are compared with ours.

    Example:
      hnn-dist bench read wiki.en.vec --max-words 200000 --out results
    """

    vectors: Path = option(help="word2vec text with a header.", positional=True)
    out: Path = option(help="Where read.json is written.", metavar="DIR")
    max_words: int | None = option(None, help="Read only the first N words.", within=POSITIVE)
    repeats: int = option(3, help="Readings of each kind; the fastest counts.", within=POSITIVE)


def run(options: Options) -> None:
    require_writable(options, "read")
    readers = {"hnn_dist, first time": _ours, "hnn_dist, next time": _ours}
    readers |= {"gensim": _gensim} if find_spec("gensim") else {}
    timings: dict[str, list[Row]] = {name: [] for name in readers}
    options.out.mkdir(parents=True, exist_ok=True)
    for _ in range(options.repeats):
        with tempfile.TemporaryDirectory(dir=options.out) as cache:
            reading = ReadOptions(max_words=options.max_words, cache=Path(cache))
            file = options.vectors, reading, stated_encoding()
            for name, reader in readers.items():
                timings[name].append(_in_new_process(reader, *file))
            shape = _load(*file).rows.shape

    rows = [{"reader": n, **min(runs, key=itemgetter("seconds"))} for n, runs in timings.items()]
    if "gensim" in readers:
        rows = [row | {"speed-up": rows[-1]["seconds"] / row["seconds"]} for row in rows]
    title = f"Reading {options.vectors.name}: {shape[0]:,} words of {shape[1]} dimensions"
    publish(options.out, "read", {title: rows}, bytes=options.vectors.stat().st_size, runs=timings)


def _in_new_process(reader: Callable[..., Row], *arguments: object) -> Row:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(reader, *arguments).result()


def _load(path: Path, reading: ReadOptions, encoding: str | None) -> VectorStore:
    with collecting(quiet=True), decoding(encoding):
        return load_vectors(path, reading, keep_zero=True)  # as gensim does


def _ours(path: Path, reading: ReadOptions, encoding: str | None) -> Row:
    with PeakMemory() as peak:
        opened, store = timed(lambda: _load(path, reading, encoding))
        copied, rows = timed(lambda: store.rows[:])
    facts = {"peak MB": peak.bytes // 10**6, "words": len(rows)}
    return {"seconds": opened + copied, "to the open store": opened, **facts}


def _gensim(path: Path, reading: ReadOptions, encoding: str | None) -> Row:
    from gensim.models import KeyedVectors

    load = partial(KeyedVectors.load_word2vec_format, encoding=encoding or "utf-8")
    try:
        with PeakMemory() as peak:
            seconds, theirs = timed(lambda: load(str(path), limit=reading.max_words))
    except (ValueError, EOFError) as error:
        raise InputError(
            f"gensim cannot read {path} ({error}): give word2vec text with a header"
        ) from None
    ours = _load(path, reading, encoding)
    same = ours.words == theirs.index_to_key and np.array_equal(ours.rows[:], theirs.vectors)
    return {"seconds": seconds, "peak MB": peak.bytes // 10**6, "words": len(theirs), "same": same}
