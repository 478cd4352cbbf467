"""What a retrieval job will cost, known before it starts."""

import logging
import math

from hnn_dist.operators.distance import DistanceMatrix
from hnn_dist.operators.geometry import Rows
from hnn_dist.retrieval import hnn
from hnn_dist.retrieval.settings import Settings
from hnn_dist.runtime.executor import Runtime

log = logging.getLogger("hnn_dist")

# Multiply-adds a second: one recent core as measured, and a cautious guess for a GPU.
_RATE = {"cpu": 1e11, "cuda": 2e13}
_SLOWDOWN = {"half": 1, "single": 2, "double": 6}
_LONG_SECONDS = 15 * 60

# Passes to 1e-3 on real word vectors at the paper's settings.
_PASSES = {"sketch": 8, "anderson": 15, "sinkhorn": 45, "primal": 45, "gradient": 80}


def expected_passes(distances: DistanceMatrix) -> int:
    """Return about how many passes finding the bias will take."""
    settings = distances.settings
    if settings.method != "hnn":
        return int(settings.method != "nn")
    return min(_PASSES[hnn.solver_for(distances, settings)], settings.max_passes)


def expected_seconds(distances: DistanceMatrix) -> float:
    """Return about how long the exact bias and search will take."""
    runtime = distances.runtime
    rate = _RATE[runtime.device] * (runtime.slots if runtime.device == "cpu" else runtime.workers)
    work = math.prod(distances.shape) * distances.sources.shape[1] * _SLOWDOWN[distances.precision]
    return (expected_passes(distances) + 1) * work / rate


def check_feasible(runtime: Runtime, sources: Rows, targets: Rows, settings: Settings) -> None:
    """Refuse a job that cannot fit in memory, and speak up about one that will take very long."""
    distances = DistanceMatrix(runtime, sources, targets, settings)
    seconds = expected_seconds(distances)
    if seconds > _LONG_SECONDS and not settings.approximate:
        wait = f"{seconds / 3600:.1f} hours" if seconds > 5400 else f"{seconds / 60:.0f} minutes"
        log.warning(
            "an exact run over %s x %s words will take about %s on this cluster; --approximate is "
            "much faster and reports how far it agrees with exact search",
            *(f"{count:,}" for count in distances.shape),
            wait,
        )
