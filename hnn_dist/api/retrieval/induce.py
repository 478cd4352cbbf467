"""The steps from checked inputs to a bias, for ``translate`` and ``compare``."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hnn_dist.alignment.projection import Projected, Projection
from hnn_dist.api.retrieval.forecast import check_feasible
from hnn_dist.api.retrieval.inputs import InductionOptions, Inputs
from hnn_dist.api.retrieval.prepare import Prepared, prepare
from hnn_dist.commands.job import Job
from hnn_dist.formats.stored.model_file import Side, write_sides
from hnn_dist.formats.stored.store import StoredRows, VectorStore
from hnn_dist.operators.distance.approximate import open_matrix
from hnn_dist.operators.distance.matrix import DistanceMatrix
from hnn_dist.retrieval import hnn
from hnn_dist.retrieval.criteria import Solution, find_bias
from hnn_dist.runtime.executor import Runtime
from hnn_dist.settings import Method, Settings

log = logging.getLogger("hnn_dist")

# From this size a pass takes long enough that a user wants to hear of each.
_PAIRS_TO_NARRATE = 10**10


@dataclass(frozen=True)
class Space:
    """Both sets of vectors in the shared space, where the workers can read them."""

    runtime: Runtime
    inputs: Inputs
    prepared: Prepared
    sources: StoredRows
    targets: StoredRows


def open_space(
    job: Job, options: InductionOptions, inputs: Inputs, path: Path, rivals: Sequence[Method] = ()
) -> Space:
    """Connect, fit the mapping, and write the mapped vectors to ``path``, as a model's start.

    ``rivals`` are further methods to tune under the same mapping.
    """
    runtime = job.connect(options.cluster)
    runtime.require_readable(job.work)
    check_feasible(runtime, inputs.source.rows, inputs.target.rows, options.retrieval.resolve())
    with job.stage("align"):
        prepared = _prepare(job, runtime, options, inputs, tuple(rivals))
    with job.stage("load"):
        sides = _side(inputs.source, prepared.source), _side(inputs.target, prepared.target)
        sources, targets = write_sides(path, *sides)
        runtime.require_readable(sources.path)
    return Space(runtime, inputs, prepared, sources, targets)


def open_distances(job: Job, space: Space, settings: Settings, k: int) -> DistanceMatrix:
    """Place the vectors on the workers, for searches of up to ``k`` targets."""
    weights = space.prepared.source_weights
    with job.stage("load"):
        distances = open_matrix(
            space.runtime, space.sources, space.targets, settings, source_weights=weights, k=k
        )
        with job.stage("startup"):
            distances.compile()
        distances.place()
    return distances


def solve(job: Job, space: Space, distances: DistanceMatrix) -> Solution:
    """Find the bias, continuing from the checkpoint of an interrupted run if there is one."""
    inputs, prepared, settings = space.inputs, space.prepared, distances.settings
    identity = inputs.source.fingerprint, inputs.target.fingerprint, settings
    mapping = prepared.source, prepared.target, prepared.source_weights, prepared.target_weights
    checkpoint = job.checkpoint(settings.method, *identity, *mapping)
    narrated = len(space.sources) * len(space.targets) >= _PAIRS_TO_NARRATE

    def on_step(state: hnn.State) -> None:
        checkpoint.save(state)
        if narrated and state.errors:
            log.info("pass %d: marginal error %.2g", state.passes, state.errors[-1])

    with job.stage("solve"):
        start = checkpoint.load(hnn.State)
        return find_bias(
            distances,
            settings,
            target_weights=prepared.target_weights,
            start=start,
            on_step=on_step,
        )


def _prepare(
    job: Job,
    runtime: Runtime,
    options: InductionOptions,
    inputs: Inputs,
    rivals: tuple[Method, ...],
) -> Prepared:
    source, target = inputs.source, inputs.target
    choices = inputs.pairs, options.aligned, options.alignment, options.retrieval, rivals
    weighting = options.alignment.weighting
    files = [path for path in (weighting.source_weights, weighting.target_weights) if path]
    contents = [np.fromfile(path, np.uint8) for path in files if path.is_file()]
    identity = source.fingerprint, target.fingerprint, *choices, contents
    checkpoint = job.checkpoint("alignment", *identity)
    prepared = checkpoint.load(Prepared)
    if prepared is None:
        prepared = prepare(
            runtime,
            source.rows,
            target.rows,
            pairs=inputs.pairs,
            words=(source.words, target.words),
            aligned=options.aligned,
            alignment=options.alignment,
            retrieval=options.retrieval,
            rivals=rivals,
        )
        checkpoint.save(prepared)
    return prepared


def _side(store: VectorStore, projection: Projection) -> Side:
    return Side(store.words, Projected(store.rows, projection), projection.to_arrays())
