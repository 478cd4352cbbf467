"""From checked inputs to a bias: align, place the vectors on the workers, solve."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hnn_dist.alignment.projection import Projected
from hnn_dist.api.context import Context
from hnn_dist.api.retrieval.forecast import check_feasible
from hnn_dist.api.retrieval.inputs import FitOptions, Inputs
from hnn_dist.api.retrieval.prepare import Prepared, prepare
from hnn_dist.formats.stored.model_file import SavedModel, Side, in_memory, write_sides
from hnn_dist.operators.distance.approximate import open_matrix
from hnn_dist.operators.distance.matches import Matches
from hnn_dist.operators.distance.matrix import DistanceMatrix
from hnn_dist.retrieval import hnn
from hnn_dist.retrieval.criteria import Solution, find_bias
from hnn_dist.settings import Method

log = logging.getLogger("hnn_dist")

# From this size a pass takes long enough that a user wants to hear of each.
_PAIRS_TO_NARRATE = 10**10


@dataclass(frozen=True)
class Fitted:
    """One method's solution. It can be searched for as long as the context lasts."""

    source: Side
    target: Side
    distances: DistanceMatrix
    solution: Solution
    alignment: dict[str, Any]
    seconds: float

    def search(self, k: int, rows: np.ndarray | None = None) -> Iterator[Matches]:
        """Yield the best ``k`` targets of every source, or of ``rows``, in order."""
        solution = self.solution
        return self.distances.search(solution.bias, k, rows=rows, candidates=solution.candidates)

    def checked(self, context: Context) -> SavedModel:
        """Return the model. An approximate one says how far it agrees with an exact search."""
        with context.stage("search"):
            agreement = self.distances.check(self.solution.bias, self.solution.candidates)
        facts = self.solution.facts() | {"approximation": agreement}
        settings = asdict(self.distances.settings)
        return SavedModel(self.source, self.target, self.solution.bias, settings, facts)


def fit_methods(
    context: Context,
    inputs: Inputs,
    options: FitOptions,
    *,
    rivals: Sequence[Method] = (),
    k: int = 10,
    file: Path | None = None,
) -> Iterator[Fitted]:
    """Yield the solution of each of the ``rivals``, and last that of the method in the options.

    All share one mapping and the vectors on the workers. ``k`` is the longest list that will be
    searched for. With a ``file`` the mapped vectors go there, as the start of a model, and the
    workers read it; without one they are held in memory and sent.
    """
    runtime = context.connect(options.cluster)
    if file:
        runtime.require_readable(file.parent)
    check_feasible(runtime, inputs.source.rows, inputs.target.rows, options.retrieval.resolve())
    with context.stage("align"):
        prepared = _align(context, inputs, options, tuple(rivals))
    with context.stage("load"):
        source, target = _mapped(inputs, prepared, file)
        if file:
            runtime.require_readable(file)
        weights = prepared.source_weights
        shared = open_matrix(
            runtime, source.rows, target.rows, prepared.settings, source_weights=weights, k=k
        )
        with context.stage("startup"):
            shared.compile()
        shared.place()
    for settings in (*prepared.rivals, prepared.settings):
        if rivals:
            log.info("running %s", settings.method.upper())
        distances = shared if settings is prepared.settings else shared.under(settings)
        started = time.perf_counter()
        with context.stage("solve"):
            solution = _solve(context, inputs, prepared, distances)
        seconds = time.perf_counter() - started
        yield Fitted(source, target, distances, solution, prepared.report, seconds)


def _align(
    context: Context, inputs: Inputs, options: FitOptions, rivals: tuple[Method, ...]
) -> Prepared:
    source, target, weighting = inputs.source, inputs.target, options.alignment.weighting
    choices = inputs.pairs, options.aligned, options.alignment, options.retrieval, rivals
    files = [path for path in (weighting.source_weights, weighting.target_weights) if path]
    contents = [np.fromfile(path, np.uint8) for path in files if path.is_file()]
    identity = source.fingerprint, target.fingerprint, *choices, contents
    return context.resumed(
        Prepared,
        "alignment",
        identity,
        lambda: prepare(
            context.connect(options.cluster),
            source.rows,
            target.rows,
            pairs=inputs.pairs,
            words=inputs.words if source.spelt and target.spelt else None,
            aligned=options.aligned,
            alignment=options.alignment,
            retrieval=options.retrieval,
            weights=inputs.weights,
            rivals=rivals,
        ),
    )


def _mapped(inputs: Inputs, prepared: Prepared, file: Path | None) -> list[Side]:
    sides = [
        Side(side.words, Projected(side.rows, projection), projection.to_arrays())
        for side, projection in ((inputs.source, prepared.source), (inputs.target, prepared.target))
    ]
    rows = write_sides(file, *sides) if file else [in_memory(side.rows) for side in sides]
    return [replace(side, rows=each) for side, each in zip(sides, rows, strict=True)]


def _solve(
    context: Context, inputs: Inputs, prepared: Prepared, distances: DistanceMatrix
) -> Solution:
    """Find the bias, continuing from the checkpoint of an interrupted run if there is one."""
    settings = distances.settings
    identity = inputs.source.fingerprint, inputs.target.fingerprint, settings
    mapping = prepared.source, prepared.target, prepared.source_weights, prepared.target_weights
    checkpoint = context.checkpoint(settings.method, *identity, *mapping)

    def on_step(state: hnn.State) -> None:
        checkpoint.save(state)
        if state.errors and math.prod(inputs.shape) >= _PAIRS_TO_NARRATE:
            log.info("pass %d: marginal error %.2g", state.passes, state.errors[-1])

    start, weights = checkpoint.load(hnn.State), prepared.target_weights
    return find_bias(distances, settings, target_weights=weights, start=start, on_step=on_step)
