"""``hnn-dist bench retrieval``: the exact engine beside NumPy, POT and FAISS, on the same cores."""

import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_info

from hnn_dist.alignment.projection import unit
from hnn_dist.alignment.settings import AlignmentOptions
from hnn_dist.api.context import Context
from hnn_dist.api.retrieval.inputs import FitOptions, load_inputs
from hnn_dist.api.retrieval.job import fit_methods
from hnn_dist.errors import ConvergenceWarning, InputError
from hnn_dist.formats.vectors.load import ReadOptions
from hnn_dist.kernels.arrays import Rows
from hnn_dist.kernels.tiles import slices
from hnn_dist.operators.distance.matches import joined
from hnn_dist.operators.distance.matrix import DistanceMatrix
from hnn_dist.options import POSITIVE, option
from hnn_dist.retrieval.criteria import Solution, find_bias
from hnn_dist.retrieval.settings import RetrievalOptions
from hnn_dist.runtime.executor import Runtime
from hnn_dist.runtime.settings import ClusterOptions
from hnn_dist.settings import Settings
from hnn_dist.studies.bench.results import publish, timed

Row = dict[str, Any]

PAPER = Settings()
BUDGETS = (30 * 10**6, 300 * 10**6, 3 * 10**9)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Time a pass, the solvers and the search beside their peers, and check the memory budget.

    Uses Procrustes, epsilon 1/30 and balance 1, on every core. Needs the bench extra.

    Example:
      hnn-dist bench retrieval en.vec de.vec --train train.txt --out bench/retrieval
    """

    source: Path = option(positional=True, help="Source vectors.")
    target: Path = option(positional=True, help="Target vectors.")
    train: Path = option(metavar="DICT", help="The seed dictionary.")
    out: Path = option(metavar="DIR", help="The folder for the results.")
    max_words: int = option(20_000, within=POSITIVE, help="Words a side. POT holds all pairs.")
    repeats: int = option(3, within=POSITIVE, help="Each time is the best of this many.")


class _Mapped(NamedTuple):
    runtime: Runtime
    sources: Rows
    targets: Rows


def run(options: Options) -> None:
    if not (find_spec("ot") and find_spec("faiss")):
        raise InputError('this benchmark needs POT and FAISS: pip install ".[bench]"')
    fitting = FitOptions(
        retrieval=RetrievalOptions(method="nn"),
        alignment=AlignmentOptions(mapping="procrustes"),
        reading=ReadOptions(max_words=options.max_words),
        cluster=ClusterOptions(device="cpu"),
    )
    with Context("bench retrieval", options) as context:
        inputs = load_inputs(context, fitting, options.source, options.target, pairs=options.train)
        (fitted,) = fit_methods(context, inputs, fitting, file=context.work / "space.h5")
        space = _Mapped(context.connect(fitting.cluster), fitted.source.rows, fitted.target.rows)
        del fitted
        best = partial(timed, repeats=options.repeats)
        x, y = unit(space.sources[:]), unit(space.targets[:])
        tables = {
            "One pass, tiles recomputed": _against_first(list(_passes(space, x, y, best))),
            "Solving to marginal error 1e-3": _against_first(list(_solves(space, x, y, best))),
            "Top 10 of every source": _against_first(list(_searches(space, x, y, best))),
            "Peak array memory of solving and searching": list(_memory(space)),
        }
        publish(options.out, "retrieval", tables, shape=[len(x), len(y)], blas=threadpool_info())


def _placed(space: _Mapped, **changes: Any) -> DistanceMatrix:
    matrix = DistanceMatrix(space.runtime, space.sources, space.targets, replace(PAPER, **changes))
    matrix.compile()
    matrix.place()
    return matrix


def _against_first(rows: list[Row]) -> list[Row]:
    return [row | {"time / first row's": row["seconds"] / rows[0]["seconds"]} for row in rows]


def _passes(
    space: _Mapped, x: np.ndarray, y: np.ndarray, best: Callable[..., Any]
) -> Iterator[Row]:
    def product(height: int) -> None:
        tile = np.empty((height, len(y)), np.float32)
        for band in slices(len(x), height):
            np.matmul(x[band], y.T, out=tile[: band.stop - band.start])

    seconds = min(best(partial(product, height))[0] for height in (512, 2048))
    yield {"work": "bare float32 product (NumPy)", "seconds": seconds}
    for precision in ("auto", "single"):
        matrix = _placed(space, keep_tiles="never", precision=precision)
        seconds, _ = best(partial(matrix.log_preference, np.zeros(len(y)), PAPER.epsilon))
        yield {"work": f"HNN pass, {matrix.precision} precision", "seconds": seconds}


def _solves(
    space: _Mapped, x: np.ndarray, y: np.ndarray, best: Callable[..., Any]
) -> Iterator[Row]:
    # POT gets plain Sinkhorn's number of iterations, so that it spends nothing on a stopping test.
    iterations = _solve(space, solver="sinkhorn")[1].passes - 1
    seconds, plan = best(partial(_pot, x, y, iterations))
    error = float(np.abs(plan.sum(axis=0, dtype=np.float64) - 1 / len(y)).sum())
    del plan
    yield {
        "work": "POT sinkhorn, float32",
        "seconds": seconds,
        "passes": iterations,
        "error": error,
    }
    for solver in ("auto", "anderson"):
        for keep in ("auto", "never"):
            runs: list[tuple[float, Solution]] = []
            best(lambda: runs.append(_solve(space, solver=solver, keep_tiles=keep)))  # noqa: B023
            seconds, solution = min(runs, key=lambda run: run[0])
            yield {
                "work": f"--solver {solver} ({solution.solver}) --keep-tiles {keep}",
                "seconds": seconds,
                "passes": solution.passes,
                "error": solution.marginal_error,
            }


def _solve(space: _Mapped, **changes: Any) -> tuple[float, Solution]:
    matrix = _placed(space, **changes)
    return timed(partial(find_bias, matrix, matrix.settings))


def _pot(x: np.ndarray, y: np.ndarray, iterations: int) -> np.ndarray:
    import ot

    distances = x @ y.T
    np.subtract(1, distances, out=distances)
    a, b = (np.full(len(side), 1 / len(side), np.float32) for side in (x, y))
    return ot.sinkhorn(a, b, distances, PAPER.epsilon, numItermax=iterations, stopThr=0, warn=False)


def _searches(
    space: _Mapped, x: np.ndarray, y: np.ndarray, best: Callable[..., Any]
) -> Iterator[Row]:
    import faiss

    index = faiss.IndexFlatIP(y.shape[1])
    index.add(y)
    seconds, (_, theirs) = best(partial(index.search, x, 10))
    yield {"work": "FAISS IndexFlatIP", "seconds": seconds}
    for method, work in (("nn", "search"), ("hnn", "search with probabilities")):
        matrix = _placed(space, method=method)
        seconds, ours = best(lambda: joined(matrix.search(np.zeros(len(y)), 10)))  # noqa: B023
        same = 100 * float(np.mean(ours.indices[:, 0] == theirs[:, 0]))
        yield {"work": work, "seconds": seconds, "same top 1 %": same}


def _memory(space: _Mapped) -> Iterator[Row]:
    """The worker is in this process, so the trace sees all of its arrays, and the driver's too."""
    for budget in BUDGETS:
        space.runtime.memory = budget
        tracemalloc.start()
        try:
            matrix = _placed(space, max_passes=3)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                bias = find_bias(matrix, matrix.settings).bias
            for _ in matrix.search(bias, 10):
                pass
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        layout = matrix.layout
        yield {
            "--memory MB": budget / 1e6,
            "planned MB": layout.peak_bytes / 1e6,
            "traced MB": peak / 1e6,
            "targets held": layout.holds_targets,
            "tiles kept": layout.keeps_tiles,
        }
