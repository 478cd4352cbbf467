"""What a retrieval job will cost, known before it starts."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from dask.utils import format_bytes, format_time

from hnn_dist import progress
from hnn_dist.kernels.arrays import Rows
from hnn_dist.operators.distance.geometry import Geometry
from hnn_dist.operators.distance.inverted_lists import list_count, probe_counts
from hnn_dist.operators.distance.matrix import DistanceMatrix
from hnn_dist.operators.distance.strategy import Strategy
from hnn_dist.retrieval import hnn
from hnn_dist.runtime.executor import FAN_IN, Runtime
from hnn_dist.runtime.resources import Resources, expected_resources
from hnn_dist.runtime.settings import ClusterOptions
from hnn_dist.settings import Settings

log = logging.getLogger("hnn_dist")

# Multiply-adds a second: one recent core as measured, and a cautious guess for a GPU.
_RATE = {"cpu": 1e11, "cuda": 2e13}
_SLOWDOWN = {"half": 1, "single": 2, "double": 6}
_OVERHEAD = 1.5  # of clustering and of choosing the probes
_LONG_SECONDS = 15 * 60

# Passes to 1e-3 on real word vectors at the paper's settings.
_PASSES = {"sketch": 6, "anderson": 15, "sinkhorn": 45, "primal": 45, "gradient": 80}


def check_feasible(runtime: Runtime, sources: Rows, targets: Rows, settings: Settings) -> None:
    """Refuse a job that cannot fit in memory, and speak up about one that will take very long."""
    strategy = _strategy(runtime, sources, targets, settings)
    seconds = _seconds(strategy)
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
    return progress.converging(settings.tol, expected, settings.max_passes, done)


def forecast(
    sources: Rows, targets: Rows, settings: Settings, cluster_options: ClusterOptions, k: int
) -> dict[str, Any]:
    """Describe a run that lists ``k`` targets a source, with no cluster."""
    cluster = expected_resources(cluster_options)
    strategy = _strategy(cluster, sources, targets, settings, k)
    layout, (m, n, d) = strategy.layout, strategy.size
    blocks, passes = strategy.blocks, expected_passes(settings, strategy.favours_sketch)
    sweeps = passes + 1
    reads = m * (1 if layout.holds_sources else sweeps)
    reads += n * (1 if layout.holds_targets else sweeps * blocks)
    packed = strategy.kernels.packed_bytes(n, d) * layout.holds_targets
    return {
        "matrix": f"{m:,} x {n:,} words of {d} dimensions, in {strategy.precision} precision",
        "cluster": str(cluster),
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
        "time": f"roughly {format_time(_seconds(strategy))} for the passes and the search",
    }


def _strategy(
    cluster: Resources, sources: Rows, targets: Rows, settings: Settings, k: int = 10
) -> Strategy:
    (m, d), (n, e) = sources.shape, targets.shape
    # Vectors of unequal dimensions have no distances until they are mapped, as a rule to length 1.
    geometry = Geometry.of(settings.metric, sources, targets) if d == e else Geometry()
    return Strategy(cluster, (m, n, max(d, e)), geometry, settings, k)


def expected_passes(settings: Settings, favours_sketch: bool) -> int:
    """Return about how many passes finding the bias will take."""
    if settings.method != "hnn":
        return int(settings.method != "nn")
    return min(_PASSES[hnn.solver_for(settings, favours_sketch)], settings.max_passes)


def _seconds(strategy: Strategy) -> float:
    """Return about how long the bias and the search will take."""
    cluster, passes = strategy.cluster, expected_passes(strategy.settings, strategy.favours_sketch)
    sweeps = passes + 1.0
    if strategy.settings.approximate:
        counts, lists = probe_counts(strategy.settings.effort), list_count(strategy.size[1])
        light, wide = (min(nprobe.total / lists, 1) for nprobe in counts)
        solving = 2 * max(passes - 2, 0) * light  # a pass makes its probes twice
        sweeps = _OVERHEAD * (solving + min(sweeps, 2) * wide)
    rate = _RATE[cluster.device] * (cluster.slots if cluster.device == "cpu" else cluster.workers)
    return sweeps * math.prod(strategy.size) * _SLOWDOWN[strategy.precision] / rate


def _traffic(blocks: int, workers: int) -> int:
    """Count the vectors that cross between workers: the bias out, and the sums up the tree."""
    merged = blocks - _root_values(blocks)
    return workers - 1 + min(merged, round(merged * (1 - 1 / workers) * FAN_IN / (FAN_IN - 1)))


def _root_values(blocks: int) -> int:
    while blocks > FAN_IN:
        blocks = math.ceil(blocks / FAN_IN)
    return blocks
