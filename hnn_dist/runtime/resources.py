"""The cluster that some options would give, for planning where there is none."""

from dataclasses import dataclass

from dask.system import CPU_COUNT
from distributed.system import MEMORY_LIMIT

from hnn_dist.runtime.devices import USABLE_SHARE, count_gpus
from hnn_dist.runtime.settings import ClusterOptions

ASSUMED_GPU_BYTES = 80 * 10**9


@dataclass(frozen=True)
class Resources:
    """The attributes of a :class:`~hnn_dist.runtime.executor.Runtime` that decide a layout."""

    device: str
    workers: int
    threads: int
    memory: int

    @property
    def slots(self) -> int:
        return self.workers * self.threads

    def describe(self) -> str:
        return f"{self.workers} x {self.threads} (workers x threads) on {self.device}"


def expected_resources(options: ClusterOptions) -> Resources:
    """Start nothing and contact nothing. What the options leave open is as on this machine.

    A cluster to be joined has ``min_workers`` workers, and a GPU 80 GB.
    """
    found = 0 if options.device == "cpu" else count_gpus()
    gpus = found if isinstance(found, int) else 0
    workers = options.workers or (options.min_workers if options.joins else max(gpus, 1))
    if gpus or options.device == "cuda":
        memory = options.memory or int(USABLE_SHARE * ASSUMED_GPU_BYTES)
        return Resources("cuda", workers, options.threads or 1, memory)
    sharers = 1 if options.joins else workers
    threads = options.threads or max(1, CPU_COUNT // sharers)
    memory = options.memory or MEMORY_LIMIT // sharers // 2
    return Resources("cpu", workers, threads, memory)
