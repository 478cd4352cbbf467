"""From checked inputs to a bias: align, place the vectors on the workers, solve."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from hnn_dist.alignment.projection import Projected
from hnn_dist.cluster.context import Context
from hnn_dist.cluster.executor import Runtime
from hnn_dist.io.stored.model_file import SavedModel, Side, write_sides
from hnn_dist.kernels.arrays import Rows
from hnn_dist.retrieval.compiling import compile_ahead
from hnn_dist.retrieval.criteria import Solution, find_bias
from hnn_dist.retrieval.exact.matrix import DistanceMatrix
from hnn_dist.retrieval.forecast import check_feasible, following_passes
from hnn_dist.retrieval.inputs import FitOptions, Inputs
from hnn_dist.retrieval.ivf.matrix import open_matrix
from hnn_dist.retrieval.keeping import outlasting, writing
from hnn_dist.retrieval.matches import Matches
from hnn_dist.retrieval.postprocess.listing import PLAIN, Listing, ListingOptions
from hnn_dist.retrieval.postprocess.lists import Pairs
from hnn_dist.retrieval.postprocess.rules import Rules
from hnn_dist.retrieval.postprocess.teaching import Taught, held_out_words
from hnn_dist.retrieval.prepare import Prepared, prepare
from hnn_dist.retrieval.solvers import hnn
from hnn_dist.settings import Method

log = logging.getLogger("hnn_dist")

_REHEARSAL_TOL = 0.02


@dataclass(frozen=True)
class Fitted:
    """One method's solution. It can be searched for as long as the context lasts.

    ``kept`` gives the two sides as a model holds them, which may take some waiting or copying.
    ``plan`` is what the model keeps for its reuse, and ``facts`` describe the ``listing``.
    """

    kept: Callable[[], list[Side]]
    distances: DistanceMatrix
    solution: Solution
    alignment: dict[str, Any]
    seconds: float
    listing: Listing
    facts: dict[str, Any]
    plan: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def source(self) -> Side:
        return self.kept()[0]

    @property
    def target(self) -> Side:
        return self.kept()[1]

    def search(self, k: int, rows: np.ndarray | None = None) -> Iterator[Matches]:
        """Yield the best ``k`` targets of every source, or of ``rows``, by their scores alone."""
        solution = self.solution
        return self.distances.search(solution.bias, k, rows=rows, candidates=solution.candidates)

    def checked(self, context: Context) -> SavedModel:
        """Return the model. An approximate one says how far it agrees with an exact search."""
        with context.stage("search"):
            agreement = self.distances.check(self.solution.bias, self.solution.candidates)
        facts = self.solution.facts() | {"approximation": agreement}
        settings = asdict(self.distances.settings)
        with context.stage("write"):
            parts = {**({"plan": self.plan} if self.plan else {}), **self.listing.parts()}
            sides = self.source, self.target
            return SavedModel(*sides, self.solution.bias, settings, facts, parts=parts)


def fit_methods(
    context: Context,
    inputs: Inputs,
    options: FitOptions,
    *,
    rivals: Sequence[Method] = (),
    k: int = 10,
    file: Path | None = None,
    rules: ListingOptions = PLAIN,
) -> Iterator[Fitted]:
    """Yield the solution of each of the ``rivals``, and last that of the method in the options.

    All share one mapping and the vectors on the workers. ``k`` is the longest list that will be
    searched for. The workers map the raw vectors as they load them. With a ``file`` the mapped
    vectors also go there meanwhile, as the start of a model.
    """
    asked = Rules(inputs, rules)
    asked.check(options.retrieval.method)
    k += Pairs.of(inputs.rejects).longest
    runtime = context.connect(options.cluster)
    compile_ahead(runtime, options.retrieval, math.prod(inputs.shape), inputs.source.rows.shape[1])
    with context.stage("load"):
        for side in inputs.source, inputs.target:
            runtime.supply.hold(side.rows)
        check_feasible(runtime, inputs.source.rows, inputs.target.rows, options.retrieval.resolve())
    with context.stage("align"):
        prepared = _align(context, asked, options, tuple(rivals))
        taught = _rehearse(context, runtime, asked, prepared, k) if prepared.blind else None
    with context.stage("load"):
        sides = [
            Side(side.words, Projected(side.rows, projection), projection.to_arrays())
            for side, projection in (
                (inputs.source, prepared.source),
                (inputs.target, prepared.target),
            )
        ]
        shared = _open(context, runtime, sides, prepared, k)
        with context.stage("startup"):
            shared.compile()
        if file:
            kept = context.enter(writing(runtime, file, sides))
        else:
            own = context.client is None
            kept = cache(lambda: [outlasting(runtime, side, own_cluster=own) for side in sides])
        shared.place()
    for settings in (*prepared.rivals, prepared.settings):
        if rivals:
            log.info("running %s", settings.method.upper())
        distances = shared if settings is prepared.settings else shared.under(settings)
        started = time.perf_counter()
        with context.stage("solve"):
            asked.open_way_out(distances)
            solution = _solve(context, inputs, prepared, distances)
        seconds = time.perf_counter() - started
        with context.stage("search"):
            listing, facts = asked.listing(distances, solution, taught)
        weights = {name: getattr(prepared, name) for name in ("source_weights", "target_weights")}
        plan = {name: each for name, each in weights.items() if each is not None}
        yield Fitted(kept, distances, solution, prepared.report, seconds, listing, facts, plan)


def _rehearse(
    context: Context, runtime: Runtime, asked: Rules, prepared: Prepared, k: int
) -> Taught:
    """Solve roughly under the mapping that never saw the held-out words, and learn from them."""
    inputs, blind, settings = asked.inputs, prepared.blind, prepared.settings
    assert blind
    if not len(words := held_out_words(inputs, blind.held_out)):
        return Taught()

    def learn() -> Taught:
        log.info("learning confidences on %s held-out words", f"{len(words):,}")
        x, y = (
            Projected(inputs.source.rows, blind.source),
            Projected(inputs.target.rows, blind.target),
        )
        rough = replace(settings, tol=max(settings.tol, _REHEARSAL_TOL))
        weights = prepared.source_weights
        distances = open_matrix(runtime, x, y, rough, source_weights=weights, k=k)
        asked.open_way_out(distances)
        solution = find_bias(distances, rough, target_weights=prepared.target_weights)
        return asked.taught(distances, solution, words)

    files = inputs.source.fingerprint, inputs.target.fingerprint
    known = inputs.dictionary, inputs.rejects, words
    return context.resumed(Taught, "judge", (*files, prepared, asked.options, *known), learn)


def _align(
    context: Context, asked: Rules, options: FitOptions, rivals: tuple[Method, ...]
) -> Prepared:
    inputs, blind, partial = asked.inputs, asked.can_learn, asked.options.no_match is not None
    source, target, weighting = inputs.source, inputs.target, options.alignment.weighting
    choices = inputs.pairs, options.aligned, options.alignment, options.retrieval, rivals
    files = [path for path in (weighting.source_weights, weighting.target_weights) if path]
    contents = [np.frombuffer(path.read_bytes(), np.uint8) for path in files if path.is_file()]
    identity: tuple = source.fingerprint, target.fingerprint, *choices, contents
    if len(inputs.pins) or len(inputs.rejects):
        identity += inputs.pins, inputs.rejects
    identity += ("blind",) * blind + ("partial",) * partial
    identity += ("unsupervised",) * options.unsupervised
    prepared = context.resumed(
        Prepared,
        "alignment",
        identity,
        lambda: prepare(
            context.connect(options.cluster),
            source.rows,
            target.rows,
            pairs=inputs.dictionary if inputs.pairs is None else inputs.pairs,
            words=inputs.words if inputs.spelt else None,
            aligned=options.aligned,
            alignment=options.alignment,
            retrieval=options.retrieval,
            weights=inputs.weights,
            rivals=rivals,
            pins=inputs.pins,
            rejects=inputs.rejects,
            unsupervised=options.unsupervised,
            blind=blind,
            partial=partial,
        ),
    )
    # A checkpoint may be from a run with another limit.
    settings, *others = (
        replace(each, max_passes=options.retrieval.max_passes)
        for each in (prepared.settings, *prepared.rivals)
    )
    return replace(prepared, settings=settings, rivals=tuple(others))


def _open(
    context: Context, runtime: Runtime, sides: list[Side], prepared: Prepared, k: int
) -> DistanceMatrix:
    def over(sources: Rows, targets: Rows) -> DistanceMatrix:
        weights = prepared.source_weights
        return open_matrix(
            runtime, sources, targets, prepared.settings, source_weights=weights, k=k
        )

    matrix = over(sides[0].rows, sides[1].rows)
    # Targets that do not fit are read again by every task, so they are mapped once, beforehand.
    reread = not matrix.layout.holds_targets and not prepared.settings.approximate
    if reread and prepared.target.steps and runtime.sees(context.work):
        return over(*write_sides(context.work / "space.h5", sides[0], sides[1]))
    return matrix


def _solve(
    context: Context, inputs: Inputs, prepared: Prepared, distances: DistanceMatrix
) -> Solution:
    """Find the bias, continuing from the checkpoint of an interrupted run if there is one."""
    settings = distances.settings
    identity = inputs.source.fingerprint, inputs.target.fingerprint, settings
    mapping = prepared.source, prepared.target, prepared.source_weights, prepared.target_weights
    dustbin_cost = () if distances.dustbin_cost is None else (distances.dustbin_cost,)
    checkpoint = context.checkpoint(settings.method, *identity, *mapping, *dustbin_cost)

    start, weights = checkpoint.load(hnn.State), prepared.target_weights
    unsaved: list[hnn.State] = []

    def on_step(state: hnn.State) -> None:
        unsaved[:] = [state]
        if checkpoint.due:  # the workers wait meanwhile
            checkpoint.save(unsaved.pop())
        report(state.passes, state.errors)

    with following_passes(distances, start) as report:
        try:
            return find_bias(
                distances, settings, target_weights=weights, start=start, on_step=on_step
            )
        except BaseException:
            if unsaved:
                checkpoint.save(unsaved.pop())
            raise
