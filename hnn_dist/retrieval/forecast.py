"""How many passes a retrieval job will take. The job asks this itself, and so does its plan."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from hnn_dist import progress
from hnn_dist.cluster.executor import Runtime
from hnn_dist.cluster.resources import Resources
from hnn_dist.kernels.arrays import Rows
from hnn_dist.kernels.geometry import Geometry, scan_here
from hnn_dist.retrieval.exact.matrix import DistanceMatrix
from hnn_dist.retrieval.exact.strategy import Strategy
from hnn_dist.retrieval.solvers import hnn
from hnn_dist.settings import Settings

log = logging.getLogger("hnn_dist")

# Multiply-adds a second: one recent core as measured, and a cautious guess for a GPU.
_RATE = {"cpu": 1e11, "cuda": 2e13}
_SLOWDOWN = {"half": 1, "single": 2, "double": 6}
_LONG_SECONDS = 15 * 60

# Passes to 1e-3 on real word vectors.
_PASSES = {"sketch": 5, "anderson": 15, "sinkhorn": 45, "primal": 45, "gradient": 80}


def check_feasible(runtime: Runtime, sources: Rows, targets: Rows, settings: Settings) -> None:
    """Refuse a job that cannot fit in memory, and speak up about one that will take very long."""
    strategy = strategy_for(runtime, sources, targets, settings)
    sweeps = expected_passes(settings, strategy.favours_sketch) + 1
    seconds = sweeps * math.prod(strategy.size) / assumed_rate(strategy)
    if seconds > _LONG_SECONDS and not settings.approximate:
        wait = f"{seconds / 3600:.1f} hours" if seconds > 5400 else f"{seconds / 60:.0f} minutes"
        log.warning(
            "an exact run over %s x %s words will take about %s on this cluster; --approximate is "
            "much faster and reports how far it agrees with exact search",
            *(f"{count:,}" for count in strategy.size[:2]),
            wait,
        )


def following_passes(
    distances: DistanceMatrix, start: hnn.State | None
) -> AbstractContextManager[Callable[[int, Sequence[float]], None]]:
    """Give a function that reports HNN's passes and errors as progress."""
    settings = distances.settings
    if settings.method != "hnn":
        return nullcontext(lambda passes, errors: None)
    expected = expected_passes(settings, distances.favours_sketch)
    done = start.passes if start else 0
    return progress.converging(settings.tol, expected, settings.max_passes or math.inf, done)


def strategy_for(
    cluster: Resources,
    sources: Rows,
    targets: Rows,
    settings: Settings,
    k: int = 10,
    shape: tuple[int, int] | None = None,
) -> Strategy:
    """Decide as the job will. With a ``shape``, the vectors are samples of sides so large."""
    (m, d), (n, e) = sources.shape, targets.shape
    scan = cluster.supply.scan if isinstance(cluster, Runtime) else scan_here
    # Vectors of unequal dimensions have no distances until they are mapped, as a rule to length 1.
    geometry = Geometry.of(settings.metric, sources, targets, scan) if d == e else Geometry()
    return Strategy(cluster, (*(shape or (m, n)), max(d, e)), geometry, settings, k)


def expected_passes(settings: Settings, favours_sketch: bool) -> int:
    """Return about how many passes finding the bias will take."""
    if settings.method != "hnn":
        return int(settings.method != "nn")
    usual = _PASSES[hnn.solver_for(settings, favours_sketch)]
    return min(usual, settings.max_passes or usual)


def assumed_rate(strategy: Strategy) -> float:
    """Return the cluster's multiply-adds a second, where there is no time or no device to probe."""
    cluster = strategy.cluster
    processors = cluster.slots if cluster.device == "cpu" else cluster.workers
    return _RATE[cluster.device] * processors / _SLOWDOWN[strategy.precision]
