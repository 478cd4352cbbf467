"""``hnn-dist bench sweeps``: how often the default solver and its search read all pairs."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from hnn_dist.bench.results import Row, publish, require_writable
from hnn_dist.cli.commands.files import FileOptions
from hnn_dist.cluster.context import Context
from hnn_dist.options import option
from hnn_dist.retrieval.criteria import find_bias
from hnn_dist.retrieval.exact.matrix import DistanceMatrix
from hnn_dist.retrieval.prepare import prepare
from hnn_dist.retrieval.solvers.balance import Goal

RowSums = Literal["exact", "guessed"]


@dataclass(frozen=True, kw_only=True)
class Options(FileOptions):
    """Count the sweeps of a solve and its search, and measure the true error in float32.

    A GPU divides each row by a guess at its sum. A CPU can follow the same path here.

    Example:
      hnn-dist bench sweeps en.vec de.vec --train train.txt --out bench/sweeps
    """

    out: Path = option(metavar="DIR", help="The folder for the results.")
    row_sums: tuple[RowSums, ...] = option(("exact", "guessed"), help="May be repeated.")


def run(options: Options) -> None:
    require_writable(options, "sweeps")
    with Context("bench sweeps", options) as context:
        inputs, runtime = options.load(context), context.connect(options.cluster)
        sides = inputs.source.rows, inputs.target.rows
        choices = {name: getattr(options, name) for name in ("aligned", "alignment", "retrieval")}
        prepared = prepare(runtime, *sides, pairs=inputs.pairs, words=inputs.words, **choices)
        mapped = prepared.source.apply(sides[0][:]), prepared.target.apply(sides[1][:])
        settings, weights = prepared.settings, prepared.source_weights
        fine = replace(settings, precision="single", keep_tiles="never")
        judge = DistanceMatrix(runtime, *mapped, fine, source_weights=weights)
        rows = []
        for kind in options.row_sums:
            matrix = DistanceMatrix(runtime, *mapped, settings, source_weights=weights)
            rows.append(_count(matrix, judge, prepared.target_weights, kind))
    title = f"{inputs.shape[0]:,} x {inputs.shape[1]:,} words"
    title += f", epsilon {settings.epsilon:.3g}, balance {settings.balance:g}"
    publish(options.out, "sweeps", {title: rows})


def _count(
    matrix: DistanceMatrix, judge: DistanceMatrix, weights: np.ndarray | None, kind: RowSums
) -> Row:
    settings = matrix.settings
    # Kernels that need a guess spend a sweep on the first. These would get it for nothing.
    matrix.sweeps += kind == "guessed" and not matrix.guesses
    matrix.guesses = kind == "guessed"
    solution = find_bias(matrix, settings, target_weights=weights)
    for _ in matrix.search(solution.bias, 10, candidates=solution.candidates):
        pass
    goal = Goal(settings.epsilon, settings.balance, 0.0 if weights is None else np.log(weights))
    truth = goal.imbalance(solution.bias, judge.log_preference(solution.bias, settings.epsilon))
    return {
        "row sums": kind,
        "sweeps": round(matrix.sweeps, 2),
        "errors": " ".join(f"{error:.1e}" for error in solution.errors),
        "true error": f"{truth.error:.1e}",
    }
