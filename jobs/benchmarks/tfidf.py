"""Time the default HNN on sparse vectors, beside nearest neighbours by SciPy's sparse product.

The vectors are TF-IDF of random texts with Zipf's frequencies, and a target is its source with half
of the terms drawn again. Each system runs in a new process, on one thread.

    python -m jobs.benchmarks.tfidf --out runs/tfidf
"""

import resource
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy import sparse

import hnn_dist
from jobs.benchmarks.read import in_new_process
from jobs.common import Arguments, Output, Row, positive, run_script, timed

KINDS = {
    "keywords": (10, 100),
    "words": (30, 1),
    "character trigrams": (150, 20),
}
"""The terms of a text, and the rank of the commonest term. Keywords have no stop words."""

Search = Callable[[sparse.csr_array, sparse.csr_array], np.ndarray]


def tf_idf(rows: int, columns: int, terms: int, first_rank: int) -> list[sparse.csr_array]:
    """Return sources and targets of length 1, in which row ``i`` matches row ``i``."""
    rng = np.random.default_rng(0)
    frequencies = 1 / (np.arange(columns) + first_rank)
    texts, others = rng.choice(columns, (2, rows, terms), p=frequencies / frequencies.sum())
    both = np.vstack([texts, np.where(rng.random(texts.shape) < 0.5, texts, others)])
    places = np.arange(2 * rows).repeat(terms), rng.permutation(columns)[both.ravel()]
    counts = sparse.csr_array((np.ones(both.size), places), (2 * rows, columns))
    weights = counts * np.log(2 * rows / np.bincount(counts.indices, minlength=columns).clip(1))
    unit = sparse.csr_array(weights / np.sqrt((weights**2).sum(axis=1))[:, None], dtype=np.float32)
    return [unit[:rows], unit[rows:]]


def scipy_nearest(x: sparse.csr_array, y: sparse.csr_array) -> np.ndarray:
    lists = y.T.tocsr()
    blocks = (x[start : start + 256] @ lists for start in range(0, x.shape[0], 256))
    return np.concatenate([block.toarray().argmax(axis=1) for block in blocks])


def hnn(x: sparse.csr_array, y: sparse.csr_array) -> np.ndarray:
    return hnn_dist.fit(x, y, threads=1).search(k=1).indices[:, 0]


def measure(search: Search, repeats: int, *shape: int) -> Row:
    x, y = tf_idf(*shape)
    runs = [timed(partial(search, x, y)) for _ in range(1 + repeats)]
    return {
        "seconds": min(seconds for seconds, _ in runs[1:]),
        "first call": runs[0][0],
        "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000,
        "P@1": 100 * float(np.mean(runs[0][1] == np.arange(x.shape[0]))),
    }


def main(argv: Sequence[str] | None = None) -> None:
    parser = Arguments(__doc__)
    parser.add_argument("--rows", type=positive, default=5000, help="of each side")
    parser.add_argument("--columns", type=positive, default=200_000)
    parser.add_argument("--repeats", type=positive, default=2, help="the fastest counts")
    args = parser.parse_args(argv)
    out, rows = Output(args, []), []
    for kind, text in KINDS.items():
        for system, search in ("SciPy, NN", scipy_nearest), ("hnn_dist, HNN", hnn):
            found = in_new_process(measure, search, args.repeats, args.rows, args.columns, *text)
            rows.append({"vectors": kind, "system": system, **found})
    out.finish({f"{args.rows:,} rows a side of {args.columns:,} columns": rows})


if __name__ == "__main__":
    run_script(main)
