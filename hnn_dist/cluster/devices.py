"""Find the GPUs: on this machine before a cluster starts, and on the workers of any cluster."""

import atexit
import ctypes
import logging
import os
import shutil
import socket
import tempfile
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.errors import InputError

log = logging.getLogger("hnn_dist")

# The rest is for cuBLAS, compiled kernels and the holes in CuPy's memory pool.
USABLE_SHARE = 0.75

NO_DRIVER = "no NVIDIA driver was found (libcuda.so.1)"
NO_GPU = "the NVIDIA driver shows no GPU (see nvidia-smi and CUDA_VISIBLE_DEVICES)"
NO_CUPY = "CuPy is not installed (pip install 'cupy-cuda13x[ctk]' triton)"
CACHES = {"CUPY_CACHE_DIR": "~/.cupy/kernel_cache", "TRITON_CACHE_DIR": "~/.triton/cache"}


@dataclass(frozen=True)
class Card:
    """The GPU of one worker. Workers that share it report the same ``place``."""

    name: str
    place: str
    free_memory: int


@dataclass(frozen=True)
class Missing:
    """Why a process cannot use a GPU. ``has_gpu`` means that the hardware is there."""

    reason: str
    has_gpu: bool = False


@dataclass(frozen=True)
class Devices:
    """What the workers compute on.

    Attributes
    ----------
    kind : "cpu" or "cuda"
    memory : int or None
        Bytes of GPU memory that every worker can hold.
    names : tuple of str
        The model of each GPU.
    places : dict of str to str
        Which GPU each worker has, by address.
    """

    kind: str = "cpu"
    memory: int | None = None
    names: tuple[str, ...] = ()
    places: dict[str, str] = field(default_factory=dict, compare=False)


def probe() -> Card | Missing:
    """Describe the GPU that this process would use, and make it ready for work."""
    found = count_gpus()
    if isinstance(found, Missing):
        return found
    cupy = import_module("cupy")
    try:
        device = cupy.cuda.Device()
        name = cupy.cuda.runtime.getDeviceProperties(device.id)["name"].decode()
        # CuPy loads its compiler and cuBLAS on first use, so only use shows that they are there.
        square = cupy.ones((2, 2), dtype="float32")
        (square @ square + 1).get()
        free = device.mem_info[0] + cupy.get_default_memory_pool().free_bytes()
        # The slices of one partitioned card share a bus address, but not their memory.
        slice_ = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[0]
        place = slice_ if slice_.startswith("MIG-") else device.pci_bus_id
    except Exception as error:
        return Missing(f"CuPy cannot use the GPU ({error})", has_gpu=True)
    return Card(name, f"{socket.gethostname()} {place}", free)


def decide(reports: Mapping[str, Card | Missing], requested: str) -> Devices:
    """Choose GPUs if every worker's :func:`probe`, keyed by address, found one. Else the CPU."""
    cards = [report for report in reports.values() if isinstance(report, Card)]
    unfit = {address: r for address, r in sorted(reports.items()) if isinstance(r, Missing)}
    if not unfit:
        sharers = Counter(card.place for card in cards)
        memory = min(card.free_memory // sharers[card.place] for card in cards)
        names = {card.place: card.name for card in cards}
        places = {address: card.place for address, card in zip(reports, cards, strict=True)}
        return Devices("cuda", int(USABLE_SHARE * memory), tuple(names.values()), places)
    address, first = next(iter(unfit.items()))
    problem = f"{len(unfit)} of {len(reports)} workers cannot use one; on {address}, {first.reason}"
    if requested == "cuda":
        raise InputError(f"--device cuda needs a GPU on every worker, but {problem}")
    if cards or any(report.has_gpu for report in unfit.values()):
        log.warning("running on the CPU: there are GPUs, but %s", problem)
    return Devices()


def count_gpus() -> int | Missing:
    """Count the GPUs that CuPy could use here, taking no memory on any of them."""
    count = _driver_count()
    if isinstance(count, Missing):
        return count
    try:
        _provide_caches()
        cupy = import_module("cupy")
    except (ImportError, OSError) as error:
        absent = isinstance(error, ImportError) and error.name == "cupy"
        return Missing(NO_CUPY if absent else f"CuPy fails to load ({str(error).strip()})", True)
    try:
        return int(cupy.cuda.runtime.getDeviceCount())
    except RuntimeError as error:  # most often a driver older than CuPy's CUDA
        return Missing(f"CuPy cannot use the GPU ({error})", has_gpu=True)


def _provide_caches() -> None:
    """Give the compilers a private folder, for this process's life, if the home is read-only."""
    for variable, usual in CACHES.items():
        if variable in os.environ:
            continue
        try:
            (folder := Path(usual).expanduser()).mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except (OSError, RuntimeError):  # the second is raised for a user with no home
            os.environ[variable] = tempfile.mkdtemp(prefix="hnn-dist-kernels-")
            atexit.register(shutil.rmtree, os.environ[variable], ignore_errors=True)


def _driver_count() -> int | Missing:
    """Count GPUs through libcuda, so that a machine with none need not import CuPy (1 s)."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return Missing(NO_DRIVER)
    count = ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return Missing(NO_GPU) if failed or not count.value else count.value


def gpus_to_use(options: ClusterOptions) -> int:
    """Count the GPUs of this machine that the options ask for or allow."""
    gpus = 0 if options.device == "cpu" else count_gpus()
    if not isinstance(gpus, Missing):
        return gpus
    if options.device == "cuda":
        raise InputError(
            f"--device cuda: {gpus.reason}. Use --device cpu, or join GPU workers with --scheduler"
        )
    return 0


def free_gpu_memory() -> None:
    """Let other libraries in this process have the memory that CuPy keeps for reuse."""
    import_module("cupy").get_default_memory_pool().free_all_blocks()
