"""``hnn-dist bench svd``: our Lanczos beside ARPACK, PROPACK and randomized SVD."""

import importlib.util
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from scipy import sparse

from hnn_dist.bench.results import publish, require_writable, timed
from hnn_dist.cluster.connect import connect
from hnn_dist.cluster.executor import Runtime
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.embedding.dictionaries import dictionary_matrix
from hnn_dist.embedding.inputs import TextInputs, corpus_sources
from hnn_dist.embedding.job import find_links
from hnn_dist.embedding.settings import CountingOptions, SvdOptions
from hnn_dist.embedding.svd.lanczos import Decomposition
from hnn_dist.embedding.svd.sharded import InvariantMatrix
from hnn_dist.embedding.svd.solver import Decomposer
from hnn_dist.embedding.text.counts import count_corpora
from hnn_dist.options import POSITIVE, option
from jobs.benchmarks.svd_peers import PEERS, SciPyOperator, Trial

log = logging.getLogger("hnn_dist")

_MOST_TRIALS = 6
_LONG_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class Options:
    """Time the decomposition of TI-LSA beside SciPy's and scikit-learn's solvers.

    All start from the same float32 matrices in memory, so our time includes placing the shards.
    Each peer's loosest setting that reaches --tol is searched for, until it is clear that another
    peer is faster. SciPy's products measure every residual.

    Example:
      hnn-dist bench svd --corpus en=en.txt --corpus es=es.txt --dictionary en-es=d.txt --out run
    """

    text: TextInputs
    out: Path = option(help="Where svd.json is written.", metavar="DIR")
    peers: tuple[Literal["arpack", "propack", "randomized", "none"], ...] = option(
        ("arpack", "propack", "randomized"), help="The peers to run. Repeat for each."
    )
    repeats: int = option(2, within=POSITIVE, help="Runs of our solver; the fastest counts.")
    counting: CountingOptions
    svd: SvdOptions
    cluster: ClusterOptions


def run(options: Options) -> None:
    require_writable(options, "svd")
    options.out.mkdir(parents=True, exist_ok=True)
    svd = options.svd
    with connect(options.cluster) as runtime:
        matrix, dictionary = _matrices(runtime, options)
        operator = SciPyOperator(matrix, dictionary)

        def solve() -> Decomposition:
            return Decomposer(runtime, InvariantMatrix.of(matrix), svd)(dictionary, dictionary)

        seconds, result = timed(solve, options.repeats)
    residual = operator.residual(result.U, result.S, result.V)
    ours = Trial(f"tol={svd.tol:g}", seconds, result.products, residual)
    log.info("hnn_dist at %s: %.1f s, %d products, residual %.1e", *ours)

    trials = {"hnn_dist": [ours]}
    for name in filter(PEERS.__contains__, options.peers):
        if name == "randomized" and not importlib.util.find_spec("sklearn"):
            log.warning("scikit-learn is not installed, so its randomized SVD is left out")
        else:
            rivals = [t for other in trials.keys() - {"hnn_dist"} for t in trials[other]]
            best = min((t.seconds for t in rivals if t.residual <= svd.tol), default=math.inf)
            trials[name] = _search(PEERS[name](operator, svd.rank, svd.tol), svd.tol, best)
    title = f"Rank {svd.rank} of {matrix.shape[0]:,} words with {matrix.nnz:,} non-zeros"
    tables = {
        title: [_row(name, each, ours, svd.tol) for name, each in trials.items()],
        "Every run": [{"solver": name, **t._asdict()} for name in trials for t in trials[name]],
    }
    publish(options.out, "svd", tables, cluster=runtime.describe())


def _matrices(runtime: Runtime, options: Options) -> tuple[sparse.csr_array, sparse.csr_array]:
    translations = options.text.translations(options.counting)
    with TemporaryDirectory(dir=options.out) as folder:
        sources = corpus_sources(options.text.corpus)
        counted = count_corpora(runtime, sources, options.counting, Path(folder))
        matrix = counted.rows.band(0, counted.rows.width)()
    links = find_links(runtime, counted.languages, translations)
    return matrix, dictionary_matrix(counted.sizes, links)


def _search(trials: Iterator[Trial], tol: float, best: float) -> list[Trial]:
    """Run a peer's trials, until a long one that misses ``tol`` is already slower than ``best``."""
    done = []
    for trial in islice(trials, _MOST_TRIALS):
        done.append(trial)
        if trial.residual > tol and trial.seconds > max(best, _LONG_SECONDS):
            break
    return done


def _row(name: str, trials: list[Trial], ours: Trial, tol: float) -> dict[str, Any]:
    """Describe the fastest run that met the tolerance, or else the closest."""
    best = min(trials, key=lambda trial: (max(trial.residual, tol), trial.seconds))
    verdict = {"reached": best.residual <= tol, "time / ours": best.seconds / ours.seconds}
    return {"solver": name, **best._asdict(), **verdict}
