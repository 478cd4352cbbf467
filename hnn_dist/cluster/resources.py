"""The size of a cluster, for planning, and the hardware and software of a run, for its report."""

import platform
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from hnn_dist import __version__
from hnn_dist.cluster.devices import USABLE_SHARE, count_gpus
from hnn_dist.cluster.settings import ClusterOptions

PACKAGES = ("numpy", "scipy", "numba", "h5py", "dask", "distributed", "dask-cuda", "triton")
ASSUMED_GPU_BYTES = 80 * 10**9


@dataclass(eq=False)
class Resources:
    """The properties of a cluster that decide how data is partitioned into blocks.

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
    """Return the resources that ``options`` would give, without starting or contacting a cluster.

    What they leave open is as on this machine. A cluster to be joined is assumed to have
    ``min_workers`` workers, and a GPU 80 GB.
    """
    from distributed.system import MEMORY_LIMIT  # slow to import, and a report does without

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


def hardware() -> dict[str, Any]:
    """Describe this machine: its processor, the cores that we may use, and its memory in bytes."""
    from dask.system import CPU_COUNT

    return {
        "processor": _processor(),
        "cores": CPU_COUNT,
        "memory": psutil.virtual_memory().total,
        "system": f"{platform.system()} {platform.machine()}",
    }


def versions() -> dict[str, str]:
    """Give the versions of Python, of this package and of the libraries that do its work."""
    found = {"hnn_dist": __version__, "python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def _processor() -> str:
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()
