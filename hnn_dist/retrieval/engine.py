"""The way into the retrieval engine: open an exact or an IVF distance matrix, or plan one.

A job calls :func:`open_matrix`, then ``criteria.find_bias`` on the matrix, then its ``search``.
"""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np

from hnn_dist import progress
from hnn_dist.cluster.resources import Resources
from hnn_dist.cluster.rows import Rows, read, scan
from hnn_dist.cluster.runtime import Runtime
from hnn_dist.kernels.geometry import Geometry
from hnn_dist.retrieval.distances.layout import Layout, Workload
from hnn_dist.retrieval.distances.matrix import DistanceMatrix
from hnn_dist.retrieval.exact.matrix import ExactMatrix
from hnn_dist.retrieval.ivf.matrix import IvfMatrix
from hnn_dist.retrieval.solvers import hnn
from hnn_dist.settings import Settings

log = logging.getLogger("hnn_dist")

_USUAL_PASSES = {"sketch": 5, "anderson": 15, "sinkhorn": 45, "primal": 45, "gradient": 80}
"""To a marginal error of 1e-3, on real word vectors."""

_LARGE_JOB = {"cpu": 5e13, "cuda": 1e16}
"""Multiply-adds for one core, or one GPU, above which an exact job gets a hint."""


def open_matrix(
    runtime: Runtime,
    sources: Rows,
    targets: Rows,
    settings: Settings,
    *,
    source_weights: np.ndarray | None = None,
    k: int = 10,
) -> DistanceMatrix:
    """Return the exact matrix, or the IVF one if ``settings.approximate``.

    :class:`DistanceMatrix` describes the parameters.
    """
    kind = _matrix_class(settings)
    return kind(runtime, sources, targets, settings, source_weights=source_weights, k=k)


def _matrix_class(settings: Settings) -> type[DistanceMatrix]:
    return IvfMatrix if settings.approximate else ExactMatrix


def plan_matrix(
    cluster: Resources,
    sources: Rows,
    targets: Rows,
    settings: Settings,
    k: int = 10,
    shape: tuple[int, int] | None = None,
) -> tuple[Workload, Layout]:
    """Decide as :func:`open_matrix` will, for vectors that may not have been mapped yet.

    With a ``shape``, the vectors are samples of sides of that size.
    """
    (m, d), (n, e) = sources.shape, targets.shape
    scanner = partial(scan, cluster if isinstance(cluster, Runtime) else None)
    # Vectors of unequal dimensions have no distances until they are mapped, as a rule to length 1.
    geometry = (
        Geometry.of(settings.metric, sources, targets, scanner, read) if d == e else Geometry()
    )
    if geometry.is_sparse and isinstance(cluster, Runtime):
        cluster = cluster.on_cores()
    work = Workload.of(cluster, (*(shape or (m, n)), max(d, e)), geometry, settings, k)
    return work, _matrix_class(settings).choose_layout(work)


def check_feasible(runtime: Runtime, sources: Rows, targets: Rows, settings: Settings) -> None:
    """Refuse a job that cannot fit in memory, and suggest the IVF matrix for a very large one."""
    work, layout = plan_matrix(runtime, sources, targets, settings)
    if work.geometry.is_sparse:
        return
    multiply_adds = (expected_passes(settings, layout) + 1) * work.m * work.n * work.dimension
    processors = runtime.slots if runtime.device == "cpu" else runtime.workers
    if multiply_adds / processors > _LARGE_JOB[runtime.device] and not settings.approximate:
        log.warning(
            "an exact run over %s x %s words will take long on this cluster; --approximate is "
            "much faster and reports how far it agrees with exact search",
            f"{work.m:,}",
            f"{work.n:,}",
        )


def expected_passes(settings: Settings, layout: Layout) -> int:
    """Return about how many passes finding the bias will take."""
    if settings.method != "hnn":
        return 0 if settings.method == "nn" else 1
    usual = _USUAL_PASSES[hnn.solver_for(settings, layout.default_solver)]
    return min(usual, settings.max_passes or usual)


def following_passes(
    distances: DistanceMatrix, start: hnn.State | None
) -> AbstractContextManager[Callable[[int, Sequence[float]], None]]:
    """Give ``report(passes, errors)``, which shows HNN's progress and the time left."""
    settings = distances.settings
    if settings.method != "hnn":
        return nullcontext(lambda passes, errors: None)
    expected, done = expected_passes(settings, distances.layout), start.passes if start else 0
    return progress.converging(settings.tol, expected, settings.max_passes or math.inf, done)
