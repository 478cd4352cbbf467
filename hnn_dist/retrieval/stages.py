"""The stages of :func:`hnn_dist.fit`, in their order, with their checkpoints."""

import logging
import math
import time
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from hnn_dist.cluster.context import Context
from hnn_dist.cluster.rows import (
    SMALL_BYTES,
    Rows,
    arrays_of,
    holder,
    holds_sparse,
    is_dask,
    mapped,
    owners,
    read,
    scatter,
)
from hnn_dist.cluster.runtime import Runtime
from hnn_dist.io.stored.model_file import Parts, SavedModel, Side, in_memory, write_sides
from hnn_dist.kernels.select import compile_for_gpu
from hnn_dist.retrieval.criteria import Solved, find_bias
from hnn_dist.retrieval.distances.layout import PAIRS_FOR_HALF
from hnn_dist.retrieval.distances.matrix import DistanceMatrix
from hnn_dist.retrieval.engine import (
    check_feasible,
    following_passes,
    open_matrix,
)
from hnn_dist.retrieval.inputs import FitOptions, Inputs, without_zeros
from hnn_dist.retrieval.postprocess.fitting import (
    RerankerFit,
    calibrates,
    fit_rerankers,
    training_words,
)
from hnn_dist.retrieval.postprocess.lists import Pairs
from hnn_dist.retrieval.postprocess.processor import (
    SPARE_DEPTH,
    PostprocessOptions,
    candidate_count,
)
from hnn_dist.retrieval.prepare import Prepared, prepare
from hnn_dist.retrieval.settings import RetrievalOptions
from hnn_dist.retrieval.solvers import hnn
from hnn_dist.settings import Method

log = logging.getLogger("hnn_dist")

_VALIDATION_TOL = 0.02  # the marginal error that is enough to fit the reranker on


@dataclass(frozen=True, kw_only=True)
class ModelOptions(FitOptions):
    """All the options of a fit."""

    postprocess: PostprocessOptions = field(default_factory=PostprocessOptions)


def scatter_vectors(context: Context, inputs: Inputs, options: ModelOptions) -> Runtime:
    """Connect, give the workers the raw vectors, and refuse a job that they cannot do."""
    runtime = context.connect(options.cluster)
    if not (holds_sparse(sources := inputs.source.rows) or holds_sparse(inputs.target.rows)):
        compile_ahead(runtime, options.retrieval, math.prod(inputs.shape), sources.shape[1])
    with context.stage("load"):
        scatter(runtime, inputs.source.rows)
        scatter(runtime, inputs.target.rows)
        check_feasible(runtime, inputs.source.rows, inputs.target.rows, options.retrieval.resolve())
    return runtime


def matchable(context: Context, runtime: Runtime, inputs: Inputs, options: ModelOptions) -> Inputs:
    """Return the inputs without the rows that have no distance: under the cosine, the zero ones."""
    with context.stage("load"):
        return without_zeros(runtime, inputs) if options.retrieval.metric == "cosine" else inputs


def compile_ahead(runtime: Runtime, options: RetrievalOptions, pairs: int, dimension: int) -> None:
    """Start compiling the GPU kernels that so many pairs need, while the CPUs normalise and align.

    Without a GPU, compiling would only take a core from that work.
    """
    in_half = options.precision in ("auto", "half") and pairs >= PAIRS_FOR_HALF
    if runtime.device == "cuda" and in_half:
        runtime.start_aside(compile_for_gpu, dimension)


def align_and_tune(
    context: Context, inputs: Inputs, options: ModelOptions, others: tuple[Method, ...] = ()
) -> Prepared:
    """Normalise, fit the mapping, and tune every ``auto``, also for some ``others`` methods."""
    holds_out = calibrates(inputs, options.postprocess) and inputs.dictionary is not None

    def compute() -> Prepared:
        return prepare(
            context.connect(options.cluster),
            inputs.source.rows,
            inputs.target.rows,
            pairs=inputs.pairs if inputs.pairs is not None else inputs.dictionary,
            words=inputs.words if inputs.spelt else None,
            aligned=options.aligned,
            alignment=options.alignment,
            retrieval=options.retrieval,
            weights=inputs.weights,
            rivals=others,
            pins=inputs.pins,
            rejects=inputs.rejects,
            unsupervised=options.unsupervised,
            held_out_mapping=holds_out,
        )

    identity = (
        *(inputs.source.fingerprint, inputs.target.fingerprint),
        *(inputs.pairs, inputs.pins, inputs.rejects, inputs.weights),
        *(options.aligned, options.unsupervised, options.alignment, options.retrieval),
        *(others, holds_out),
    )
    with context.stage("align"):
        prepared = context.resumed(Prepared, "alignment", identity, compute)
    # A checkpoint may be from a run with another limit.
    settings, *more = (
        replace(each, max_passes=options.retrieval.max_passes)
        for each in (prepared.settings, *prepared.rivals)
    )
    return replace(prepared, settings=settings, rivals=tuple(more))


def search_depth(inputs: Inputs, options: ModelOptions, k: int) -> int:
    """Return how many targets a search must find for ``k`` answers after post-processing."""
    spare = min(Pairs.of(inputs.rejects).longest, SPARE_DEPTH)
    return candidate_count(k, options.postprocess.with_confidence) + spare


def fit_held_out_rerankers(
    context: Context, inputs: Inputs, options: ModelOptions, prepared: Prepared, depth: int
) -> RerankerFit | None:
    """Solve roughly under a mapping that held out some seed words, and fit the reranker on those.

    Return None if there is no such mapping, as with aligned vectors.
    """
    if not (mapping := prepared.held_out_mapping):
        return None
    if not len(words := training_words(inputs, mapping.held_out)):
        return RerankerFit()

    def compute() -> RerankerFit:
        log.info("learning confidences on %s held-out words", f"{len(words):,}")
        x = mapped(inputs.source.rows, mapping.source.apply)
        y = mapped(inputs.target.rows, mapping.target.apply)
        rough = replace(prepared.settings, tol=max(prepared.settings.tol, _VALIDATION_TOL))
        runtime, weights = context.connect(options.cluster), prepared.source_weights
        matrix = open_matrix(runtime, x, y, rough, source_weights=weights, k=depth)
        solution = find_bias(matrix, rough, target_weights=prepared.target_weights)
        return fit_rerankers(inputs, options.postprocess, Solved(matrix, solution, depth), words)

    files = inputs.source.fingerprint, inputs.target.fingerprint
    identity = *files, prepared, options.postprocess, inputs.dictionary, inputs.rejects, words
    with context.stage("align"):
        return context.resumed(RerankerFit, "reranker", identity, compute)


def mapped_sides(inputs: Inputs, prepared: Prepared) -> tuple[Side, Side]:
    """Return both sides in the shared space. Their rows are mapped as they are read."""
    source, target = (
        Side(
            side.words, mapped(side.rows, projection.apply), projection.to_arrays(), side.zero_words
        )
        for side, projection in ((inputs.source, prepared.source), (inputs.target, prepared.target))
    )
    return source, target


def place_matrix(
    context: Context, runtime: Runtime, sides: tuple[Side, Side], prepared: Prepared, depth: int
) -> DistanceMatrix:
    """Open the distance matrix, compile its kernels and load its blocks on the workers."""

    def matrix_of(sources: Rows, targets: Rows) -> DistanceMatrix:
        settings, weights = prepared.settings, prepared.source_weights
        return open_matrix(runtime, sources, targets, settings, source_weights=weights, k=depth)

    with context.stage("load"):
        matrix = matrix_of(sides[0].rows, sides[1].rows)
        # Targets that do not fit are read again by every task, so they are mapped once, to a file.
        streamed = not matrix.layout.holds_targets and not prepared.settings.approximate
        if streamed and prepared.target.steps and runtime.sees(context.work):
            matrix = matrix_of(*write_sides(context.work / "space.h5", *sides, read))
        with context.stage("startup"):
            matrix.compile()
        matrix.place()
    return matrix


def solve(
    context: Context,
    inputs: Inputs,
    prepared: Prepared,
    matrix: DistanceMatrix,
    depth: int,
) -> Solved:
    """Find the bias of the matrix's method, continuing from a checkpoint if there is one."""
    started, settings, weights = time.perf_counter(), matrix.settings, prepared.target_weights
    with context.stage("solve"):
        checkpoint = context.checkpoint(
            settings.method,
            *(inputs.source.fingerprint, inputs.target.fingerprint, settings),
            *(prepared.source, prepared.target, prepared.source_weights, weights),
        )
        start = checkpoint.load(hnn.State)
        unsaved: hnn.State | None = None

        def on_step(state: hnn.State) -> None:
            nonlocal unsaved
            unsaved = state
            if checkpoint.due:  # the workers wait meanwhile
                unsaved = None
                checkpoint.save(state)
            report(state.passes, state.errors)

        with following_passes(matrix, start) as report:
            try:
                solution = find_bias(
                    matrix, settings, target_weights=weights, start=start, on_step=on_step
                )
            except BaseException:
                if unsaved is not None:
                    checkpoint.save(unsaved)
                raise
    return Solved(matrix, solution, depth, time.perf_counter() - started)


def detached(context: Context, runtime: Runtime, side: Side) -> Side:
    """Return a side that outlives the context and the input files: a copy in main memory.

    A large Dask array stays lazy, unless its data would go with the context's own cluster.
    """
    (raw,) = arrays_of(side.rows)
    if isinstance(raw, np.ndarray) and not side.projection:
        return replace(side, rows=raw)
    lazy = is_dask(raw) and raw.nbytes > SMALL_BYTES and holder(raw) is runtime.client
    if lazy and not (context.client is None and owners(raw)):
        return side
    with context.stage("write"):
        return replace(side, rows=in_memory(side.rows, read))


def model_record(
    sides: tuple[Side, Side],
    prepared: Prepared,
    solved: Solved,
    parts: Parts,
    approximation: dict[str, Any] | None,
) -> SavedModel:
    """Assemble what a model file holds. ``parts`` are the post-processor's."""
    settings, solution = solved.matrix.settings, solved.solution
    weights = {"source_weights": prepared.source_weights, "target_weights": prepared.target_weights}
    marginals = {name: each for name, each in weights.items() if each is not None}
    if marginals and settings.method == "hnn":
        parts = {"plan": marginals, **parts}
    facts = solution.facts() | {"approximation": approximation}
    return SavedModel(*sides, solution.bias, asdict(settings), facts, parts=parts)
