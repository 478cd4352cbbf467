"""What a result was computed on and with."""

import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from hnn_dist import __version__

PACKAGES = ("numpy", "scipy", "numba", "h5py", "dask", "distributed", "dask-cuda", "triton")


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
