"""What the forecasts share: small probes of this machine, and a plan's account of the time.

A probe counts processor time, so a forecast is for a machine that has nothing else to do.
"""

import math
import time
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
from dask.system import CPU_COUNT
from dask.utils import format_time
from threadpoolctl import threadpool_limits

from hnn_dist.cluster.resources import Resources
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.io.rendering import LineRenderer

DISK_BYTES = 5e8
"""Bytes a second that a disk is taken to write."""

# Seconds on the core that :func:`pace` compares with, an Intel Xeon at 2.6 GHz.
_PROBE = 0.0036
_IMPORTS, _REPORT = 1.9, 0.8
_SECONDS_A_PROBE = 0.15
_SCALING = 0.9  # cores share caches and the interpreter


def cpu_seconds(action: Callable[[], object]) -> float:
    """Return what ``action`` costs one core, once anything that it needs has been compiled."""
    times: list[float] = []
    with threadpool_limits(1, "blas"):
        while len(times) < 2 or sum(times[1:]) < _SECONDS_A_PROBE:
            started = time.process_time()
            action()
            times.append(max(time.process_time() - started, 1e-6))
    return min(times)


@cache
def pace() -> float:
    """Return how many times longer plain Python and NumPy take here than on the reference core."""
    values = np.random.default_rng(0).random(3000)
    return cpu_seconds(lambda: ({str(x): x for x in values.tolist()}, values.argsort())) / _PROBE


def cores(cluster: Resources, options: ClusterOptions) -> float:
    """Return how many times faster than one core the workers' processors are together."""
    slots = cluster.slots if cluster.device == "cpu" else CPU_COUNT
    return max(1.0, _SCALING * (slots if options.joins else min(slots, CPU_COUNT)))


def startup_seconds(options: ClusterOptions) -> float:
    """Return the time to import the code and load its kernels, here and in any new workers."""
    rounds = 1 + 1.5 * math.ceil((options.workers or 0) / CPU_COUNT)
    return _IMPORTS * rounds * pace()


def writing_seconds(lines: int, values: int, stored_bytes: int) -> float:
    """Return the time to write ``lines`` of so many ``values`` each, some arrays, and a report."""
    renderer, count = LineRenderer(["word"], " "), math.ceil(50_000 / values)
    cells, numbers = np.zeros((count, 2), int), np.random.default_rng(0).random((count, values))
    rendering = lines / count * cpu_seconds(lambda: renderer.render(cells, numbers))
    return rendering + (stored_bytes + 10 * lines * (values + 2)) / DISK_BYTES + _REPORT * pace()


def account(seconds: Mapping[str, float]) -> dict[str, Any]:
    """Return a plan's last entries. The stages are named as in a report."""
    stages = {name: round(float(each), 1) for name, each in seconds.items()}
    total = round(sum(stages.values()), 1)
    return {
        "seconds": stages | {"total": total},
        "time": f"roughly {format_time(total)} from files to results",
    }
