"""Time reading word2vec text: into an empty cache, from the cache, and with gensim.

Every reading is a new process, and ends with the words and all the values in memory.

    python -m jobs.benchmarks.read wiki.en.vec --max-words 200000 --out runs/read
"""

import hashlib
import multiprocessing
import resource
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from operator import itemgetter
from pathlib import Path

import numpy as np

import hnn_dist
from jobs.common import Arguments, Output, Row, positive, run_script, timed


def ours(path: Path, max_words: int | None, cache: str) -> Row:
    read = partial(hnn_dist.read_vectors, path, max_words=max_words, cache=cache)
    seconds, (words, vectors) = timed(read)
    return describe(seconds, words, vectors)


def gensim(path: Path, max_words: int | None, cache: str) -> Row:
    from gensim.models import KeyedVectors

    try:
        seconds, read = timed(lambda: KeyedVectors.load_word2vec_format(path, limit=max_words))
    except (ValueError, EOFError) as error:
        raise hnn_dist.InputError(
            f"gensim cannot read {path} ({error}): give word2vec text with a header"
        ) from None
    return describe(seconds, read.index_to_key, read.vectors)


def describe(seconds: float, words: Sequence[str], vectors: np.ndarray) -> Row:
    """Readers with the same ``digest`` gave the same words and values, bit for bit."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000
    digest = hashlib.sha256(repr(list(words)).encode())
    digest.update(np.ascontiguousarray(vectors).data)
    facts = {"peak MB": peak, "words": len(words), "digest": digest.hexdigest()[:12]}
    return {"seconds": seconds, **facts}


def in_new_process(reader: Callable[..., Row], *arguments: object) -> Row:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(reader, *arguments).result()


def main(argv: Sequence[str] | None = None) -> None:
    parser = Arguments(__doc__)
    parser.add_argument("vectors", type=Path, help="word2vec text with a header")
    parser.add_argument("--max-words", type=positive, help="read only the first N words")
    parser.add_argument("--repeats", type=positive, default=3, help="the fastest reading counts")
    args = parser.parse_args(argv)
    out = Output(args, [args.vectors])
    readers = {"hnn_dist, first time": ours, "hnn_dist, next time": ours}
    readers |= {"gensim": gensim} if find_spec("gensim") else {}
    runs: dict[str, list[Row]] = {name: [] for name in readers}
    for _ in range(args.repeats):
        with out.scratch() as cache:
            for name, reader in readers.items():
                runs[name].append(in_new_process(reader, args.vectors, args.max_words, cache))
    rows = [{"reader": name, **min(runs[name], key=itemgetter("seconds"))} for name in runs]
    if "gensim" in readers:
        rows = [row | {"speed-up": rows[-1]["seconds"] / row["seconds"]} for row in rows]
    out.finish({f"Reading {args.vectors.name}": rows}, runs=runs)


if __name__ == "__main__":
    run_script(main)
