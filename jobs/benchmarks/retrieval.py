"""``hnn-dist bench retrieval``: the exact engine beside NumPy, POT and FAISS, on the same cores."""

import tracemalloc
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

from hnn_dist.alignment.projection import unit
from hnn_dist.bench.results import Row, publish, require_writable, timed
from hnn_dist.cluster.context import Context
from hnn_dist.cluster.executor import Runtime
from hnn_dist.errors import ConvergenceWarning, InputError
from hnn_dist.kernels.tiles import slices
from hnn_dist.options import POSITIVE, build, option
from hnn_dist.retrieval.criteria import Solution, find_bias
from hnn_dist.retrieval.exact.matrix import DistanceMatrix
from hnn_dist.retrieval.inputs import FitOptions, load_inputs
from hnn_dist.retrieval.job import Fitted, fit_methods
from hnn_dist.retrieval.matches import joined
from hnn_dist.settings import Settings

PAPER = Settings()
BUDGETS = (30 * 10**6, 300 * 10**6, 3 * 10**9)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Time a pass, the solvers and the search beside their peers, and check the memory budget.

    Uses Procrustes, epsilon 1/30 and balance 1, on every core. Needs POT and FAISS.

    Example:
      hnn-dist bench retrieval en.vec de.vec --train train.txt --out bench/retrieval
    """

    source: Path = option(positional=True, help="Source vectors.")
    target: Path = option(positional=True, help="Target vectors.")
    train: Path = option(metavar="DICT", help="The seed dictionary.")
    out: Path = option(metavar="DIR", help="The folder for the results.")
    max_words: int = option(20_000, within=POSITIVE, help="Words a side. POT holds all pairs.")
    repeats: int = option(3, within=POSITIVE, help="Each time is the best of this many.")


def run(options: Options) -> None:
    require_writable(options, "retrieval")
    if not (find_spec("ot") and find_spec("faiss")):
        raise InputError("this benchmark needs POT and FAISS: pip install pot faiss-cpu")
    choices = {"method": "nn", "mapping": "procrustes", "device": "cpu"}
    fitting = build(FitOptions, choices | {"max_words": options.max_words})
    with Context("bench retrieval", options) as context:
        inputs = load_inputs(context, fitting, options.source, options.target, pairs=options.train)
        (fitted,) = fit_methods(context, inputs, fitting, file=context.work / "space.h5")
        race = _Race(context.connect(fitting.cluster), fitted, options.repeats)
        del fitted
        tables = {
            "One pass, tiles recomputed": _against_first(*race.passes()),
            "Solving to marginal error 1e-3": _against_first(*race.solves()),
            "Top 10 of every source": _against_first(*race.searches()),
            "Peak array memory of solving and searching": list(map(race.memory, BUDGETS)),
        }
        publish(options.out, "retrieval", tables, shape=inputs.shape, blas=threadpool_info())


def _against_first(*rows: Row) -> list[Row]:
    return [row | {"time / first row's": row["seconds"] / rows[0]["seconds"]} for row in rows]


class _Race:
    """One mapped pair: on the disk for our engine, and as the arrays ``x`` and ``y`` for peers."""

    def __init__(self, runtime: Runtime, fitted: Fitted, repeats: int) -> None:
        self.runtime, self.repeats = runtime, repeats
        self.sides = fitted.source.rows, fitted.target.rows
        self.x, self.y = (unit(rows[:]) for rows in self.sides)
        self.no_bias = np.zeros(len(self.y))

    def passes(self) -> Iterator[Row]:
        seconds = min(timed(partial(self._product, h), self.repeats)[0] for h in (512, 2048))
        yield {"work": "bare float32 product (NumPy)", "seconds": seconds}
        for precision in ("auto", "single"):
            matrix = self._placed(keep_tiles="never", precision=precision)
            work = partial(matrix.log_preference, self.no_bias, PAPER.epsilon)
            seconds, _ = timed(work, self.repeats)
            yield {"work": f"HNN pass, {matrix.precision} precision", "seconds": seconds}

    def solves(self) -> Iterator[Row]:
        # POT gets plain Sinkhorn's number of iterations, and so spends nothing on a stopping test.
        passes = self._solve(solver="sinkhorn")[1].passes - 1
        seconds, plan = timed(partial(self._pot, passes), self.repeats)
        error = np.abs(plan.sum(axis=0, dtype=np.float64) - 1 / len(self.y)).sum()
        del plan
        work = "POT sinkhorn, float32"
        yield {"work": work, "seconds": seconds, "passes": passes, "error": error}
        for solver, keep in product(("auto", "anderson"), ("auto", "never")):
            runs = (self._solve(solver=solver, keep_tiles=keep) for _ in range(self.repeats))
            seconds, found = min(runs, key=lambda run: run[0])
            work = f"--solver {solver} ({found.solver}) --keep-tiles {keep}"
            error = found.marginal_error
            yield {"work": work, "seconds": seconds, "passes": found.passes, "error": error}

    def searches(self) -> Iterator[Row]:
        import faiss

        index = faiss.IndexFlatIP(self.y.shape[1])
        index.add(self.y)
        seconds, (_, theirs) = timed(partial(index.search, self.x, 10), self.repeats)
        yield {"work": "FAISS IndexFlatIP", "seconds": seconds}
        for method, work in (("nn", "search"), ("hnn", "search with probabilities")):
            search = self._placed(method=method).search
            seconds, ours = timed(lambda: joined(search(self.no_bias, 10)), self.repeats)  # noqa: B023
            same = 100 * np.mean(ours.indices[:, 0] == theirs[:, 0])
            yield {"work": work, "seconds": seconds, "same top 1 %": same}

    def memory(self, budget: int) -> Row:
        """The worker is in this process, so the trace sees all its arrays, and the driver's too."""
        self.runtime.memory = budget
        tracemalloc.start()
        try:
            matrix = self._placed(max_passes=3)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                bias = find_bias(matrix, matrix.settings).bias
            for _ in matrix.search(bias, 10):
                pass
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        return {
            "--memory MB": budget / 1e6,
            "planned MB": matrix.layout.peak_bytes / 1e6,
            "traced MB": peak / 1e6,
            "targets held": matrix.layout.holds_targets,
            "tiles kept": matrix.layout.keeps_tiles,
        }

    def _placed(self, **changes: Any) -> DistanceMatrix:
        matrix = DistanceMatrix(self.runtime, *self.sides, replace(PAPER, **changes))
        matrix.compile()
        matrix.place()
        return matrix

    def _solve(self, **changes: Any) -> tuple[float, Solution]:
        matrix = self._placed(**changes)
        return timed(partial(find_bias, matrix, matrix.settings))

    def _product(self, height: int) -> None:
        tile = np.empty((height, len(self.y)), np.float32)
        for band in slices(len(self.x), height):
            np.matmul(self.x[band], self.y.T, out=tile[: band.stop - band.start])

    def _pot(self, passes: int) -> np.ndarray:
        import ot

        distances = self.x @ self.y.T
        np.subtract(1, distances, out=distances)
        a, b = (np.full(count, 1 / count, np.float32) for count in distances.shape)
        return ot.sinkhorn(a, b, distances, PAPER.epsilon, numItermax=passes, stopThr=0, warn=False)
