"""``hnn-dist bench read``: loading text vectors, beside gensim."""

import importlib.util
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from hnn_dist.formats.stored.store import VectorStore
from hnn_dist.formats.vectors.load import ReadOptions, load_vectors
from hnn_dist.notes import collecting
from hnn_dist.options import POSITIVE, option
from hnn_dist.studies.bench.results import PeakMemory, publish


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
    timings: dict[str, list[dict[str, Any]]] = {}
    options.out.mkdir(parents=True, exist_ok=True)
    for _ in range(options.repeats):
        with tempfile.TemporaryDirectory(dir=options.out) as cache:
            reading = ReadOptions(max_words=options.max_words, cache=Path(cache))
            readers = {"hnn_dist, first time": _ours, "hnn_dist, next time": _ours}
            if importlib.util.find_spec("gensim"):
                readers["gensim"] = _gensim
            for name, reader in readers.items():
                timings.setdefault(name, []).append(
                    _in_new_process(reader, options.vectors, reading)
                )
            shape = _load(options.vectors, reading).rows.shape

    best = {name: min(runs, key=lambda run: run["seconds"]) for name, runs in timings.items()}
    rows = [{"reader": name, **run} for name, run in best.items()]
    if "gensim" in best:
        for row in rows:
            row["speed-up"] = best["gensim"]["seconds"] / row["seconds"]
    title = f"Reading {options.vectors.name}: {shape[0]:,} words of {shape[1]} dimensions"
    publish(options.out, "read", {title: rows}, bytes=options.vectors.stat().st_size, runs=timings)


def _in_new_process(reader: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(reader, *arguments).result()


def _load(path: Path, reading: ReadOptions) -> VectorStore:
    # gensim keeps zero vectors.
    with collecting(quiet=True):
        return load_vectors(path, reading, keep_zero=True)


def _ours(path: Path, reading: ReadOptions) -> dict[str, Any]:
    with PeakMemory() as peak:
        started = time.perf_counter()
        store = _load(path, reading)
        opened = time.perf_counter() - started
        rows = store.rows[:]
        seconds = time.perf_counter() - started
    # A reading from the cache can end between two samples.
    most = max(peak.bytes, psutil.Process().memory_info().rss)
    facts = {"peak MB": most // 10**6, "words": len(rows)}
    return {"seconds": seconds, "to the open store": opened, **facts}


def _gensim(path: Path, reading: ReadOptions) -> dict[str, Any]:
    from gensim.models import KeyedVectors

    with PeakMemory() as peak:
        started = time.perf_counter()
        theirs = KeyedVectors.load_word2vec_format(str(path), limit=reading.max_words)
        seconds = time.perf_counter() - started
    ours = _load(path, reading)
    same = ours.words == theirs.index_to_key and np.array_equal(ours.rows[:], theirs.vectors)
    return {"seconds": seconds, "peak MB": peak.bytes // 10**6, "words": len(theirs), "same": same}
