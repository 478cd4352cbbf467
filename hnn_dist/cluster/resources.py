"""What a cluster offers a job, and what some options would give, for planning without one."""

from dataclasses import dataclass

from distributed.system import MEMORY_LIMIT

from hnn_dist.cluster.devices import USABLE_SHARE, count_gpus
from hnn_dist.cluster.settings import ClusterOptions

ASSUMED_GPU_BYTES = 80 * 10**9


@dataclass(eq=False)
class Resources:
    """All that decides how the data is cut.

    Attributes
    ----------
    device : "cpu" or "cuda"
    workers : int
    threads : int
        Tasks that one worker runs at once. A task uses one core.
    memory : int
        Bytes of arrays that one worker may hold, on its device.
    """

    device: str
    workers: int
    threads: int
    memory: int

    @property
    def slots(self) -> int:
        """Tasks that the cluster runs at once."""
        return self.workers * self.threads

    def __str__(self) -> str:
        return f"{self.workers} x {self.threads} (workers x threads) on {self.device}"


def expected_resources(options: ClusterOptions) -> Resources:
    """Start nothing and contact nothing. What the options leave open is as on this machine.

    A cluster to be joined has ``min_workers`` workers, and a GPU 80 GB.
    """
    found = 0 if options.device == "cpu" else count_gpus()
    gpus = found if isinstance(found, int) else 0
    gpus = max(gpus, int(options.device == "cuda"))
    here, threads = options.workers_and_threads(gpus)
    gpu_memory = int(USABLE_SHARE * ASSUMED_GPU_BYTES) if gpus else None
    return Resources(
        device="cuda" if gpus else "cpu",
        workers=options.min_workers if options.joins else here,
        threads=threads,
        memory=options.budget(gpu_memory, MEMORY_LIMIT // here),
    )
