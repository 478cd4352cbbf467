"""What a retrieval job will cost, known before it starts."""

import logging
import math
from typing import Any, cast

from dask.utils import format_bytes, format_time

from hnn_dist.kernels.arrays import Rows
from hnn_dist.operators.distance.approximate import open_matrix
from hnn_dist.operators.distance.matrix import DistanceMatrix
from hnn_dist.retrieval import hnn
from hnn_dist.runtime.executor import FAN_IN, Runtime
from hnn_dist.runtime.resources import expected_resources
from hnn_dist.runtime.settings import ClusterOptions
from hnn_dist.settings import Settings

log = logging.getLogger("hnn_dist")

# Multiply-adds a second: one recent core as measured, and a cautious guess for a GPU.
_RATE = {"cpu": 1e11, "cuda": 2e13}
_SLOWDOWN = {"half": 1, "single": 2, "double": 6}
_LONG_SECONDS = 15 * 60
_USUAL_DIMENSION = 300

# Passes to 1e-3 on real word vectors at the paper's settings.
_PASSES = {"sketch": 6, "anderson": 15, "sinkhorn": 45, "primal": 45, "gradient": 80}


def expected_passes(distances: DistanceMatrix) -> int:
    """Return about how many passes finding the bias will take."""
    settings = distances.settings
    if settings.method != "hnn":
        return int(settings.method != "nn")
    return min(_PASSES[hnn.solver_for(distances, settings)], settings.max_passes)


def expected_seconds(distances: DistanceMatrix) -> float:
    """Return about how long the bias and the search will take."""
    runtime = distances.runtime
    rate = _RATE[runtime.device] * (runtime.slots if runtime.device == "cpu" else runtime.workers)
    work = math.prod(distances.shape) * distances.sources.shape[1] * _SLOWDOWN[distances.precision]
    return distances.sweeps(expected_passes(distances)) * work / rate


def check_feasible(runtime: Runtime, sources: Rows, targets: Rows, settings: Settings) -> None:
    """Refuse a job that cannot fit in memory, and speak up about one that will take very long."""
    distances = open_matrix(runtime, sources, targets, settings)
    seconds = expected_seconds(distances)
    if seconds > _LONG_SECONDS and not settings.approximate:
        wait = f"{seconds / 3600:.1f} hours" if seconds > 5400 else f"{seconds / 60:.0f} minutes"
        log.warning(
            "an exact run over %s x %s words will take about %s on this cluster; --approximate is "
            "much faster and reports how far it agrees with exact search",
            *(f"{count:,}" for count in distances.shape),
            wait,
        )


def forecast(
    sources: Rows, targets: Rows, settings: Settings, options: ClusterOptions, k: int
) -> dict[str, Any]:
    cluster = expected_resources(options)
    distances = open_matrix(cast(Runtime, cluster), sources, targets, settings, k=k)
    layout, (m, n), d = distances.layout, distances.shape, sources.shape[1]
    blocks, passes = math.ceil(m / layout.block_rows), expected_passes(distances)
    sweeps = passes + 1
    reads = m * (1 if layout.holds_sources else sweeps)
    reads += n * (1 if layout.holds_targets else sweeps * blocks)
    packed = distances.arithmetic.kernels.packed_bytes(n, d) * layout.holds_targets
    return {
        "matrix": f"{m:,} x {n:,} words of {d} dimensions, in {distances.precision} precision",
        "cluster": cluster.describe(),
        "blocks": f"{blocks:,} of up to {min(layout.block_rows, m):,} rows",
        "tiles": "kept between passes" if layout.keeps_tiles else "recomputed in every pass",
        "passes": f"about {passes}, and a search",
        "memory a worker": f"{format_bytes(layout.peak_bytes)} of {format_bytes(cluster.memory)}",
        "bytes moved": {
            "from the store": format_bytes(4 * d * reads),
            "targets, to the other workers": format_bytes(packed * (cluster.workers - 1)),
            "a pass, between workers": format_bytes(_traffic(blocks, cluster.workers) * 8 * n),
            "a pass, to and from the driver": format_bytes((1 + _root_values(blocks)) * 8 * n),
        },
        "time": f"roughly {format_time(expected_seconds(distances))} for the passes and the search",
    }


def _traffic(blocks: int, workers: int) -> int:
    """Count the vectors that cross between workers: the bias out, and the sums up the tree."""
    merged = blocks - _root_values(blocks)
    return workers - 1 + min(merged, round(merged * (1 - 1 / workers) * FAN_IN / (FAN_IN - 1)))


def _root_values(blocks: int) -> int:
    while blocks > FAN_IN:
        blocks = math.ceil(blocks / FAN_IN)
    return blocks
