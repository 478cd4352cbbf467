"""Find the GPUs: on this machine before a cluster starts, and on the workers of any cluster."""

import atexit
import ctypes
import logging
import os
import shutil
import socket
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

from distributed import Client, LocalCluster, Nanny, Worker

from hnn_dist.cluster import holds, internals, nccl
from hnn_dist.cluster.checks import process_name
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.errors import InputError

log = logging.getLogger("hnn_dist")

# The rest is for cuBLAS, compiled kernels and the holes in CuPy's memory pool.
USABLE_SHARE = 0.75
WARNING_TOPIC = "hnn_dist.kernels.gpu"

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
    """Why a process cannot use a GPU, and whether one is there all the same."""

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
    """Use GPUs when every worker, by address, reports one."""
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
    """Ask the driver itself, which spares a machine without one a second of importing CuPy."""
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


def start_gpu_cluster(options: ClusterOptions, **listening: Any) -> LocalCluster | None:
    """Start processes on this machine's GPUs, or return None if the work is for the CPU.

    ``listening`` holds the arguments of ``LocalCluster`` that concern addresses, TLS and logs.
    """
    if not (gpus := gpus_to_use(options)):
        return None
    workers, threads = options.workers_and_threads(gpus)
    shape = {"n_workers": workers, "threads_per_worker": threads}
    if workers <= gpus:
        try:
            # The operators plan their own memory, so dask-cuda's spilling would only stall.
            return import_module("dask_cuda").LocalCUDACluster(
                memory_limit=None, device_memory_limit=None, **shape, **listening
            )
        except Exception as error:  # it is not installed, or NVML is not, as in some containers
            log.warning("dask-cuda did not start (%s); using plain Dask workers on the GPUs", error)
    return _PinnedCluster(gpus, processes=True, **shape, **listening)


class _PinnedCluster(LocalCluster):
    """Deals workers out to the GPUs in turn. Unlike dask-cuda, it lets several share one."""

    def __init__(self, gpus: int, **arguments: Any) -> None:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        cards = visible.split(",")[:gpus] if visible else [str(i) for i in range(gpus)]
        super().__init__(worker_class=_PinnedNanny, cards=cards, **arguments)


class _PinnedNanny(Nanny):
    def __init__(self, scheduler: str, *, name: int, cards: list[str], **options: Any) -> None:
        environment = {"CUDA_VISIBLE_DEVICES": cards[name % len(cards)]}
        super().__init__(scheduler, name=name, env=environment, **options)


def equip(job: str, driver: str, dask_worker: Worker) -> None:
    """Set a worker up for a job on its GPU, until it is discharged."""
    holder = (job, dask_worker.id)
    holds.hold(holder, _gpu_given_back)
    if not dask_worker.address.startswith("inproc://"):
        holds.hold(holder, internals.receiving_arrays_with, import_module("cupy"))
    if process_name() != driver:  # else the log is the driver's already
        holds.hold(holder, _sending_warnings, dask_worker)


def free_gpu_memory() -> None:
    """Let other libraries in this process have the memory that CuPy keeps for reuse."""
    import_module("cupy").get_default_memory_pool().free_all_blocks()


@contextmanager
def _gpu_given_back() -> Iterator[None]:
    with holds.environment_kept(nccl.VARIABLES):
        yield
    free_gpu_memory()


@contextmanager
def showing_warnings(client: Client) -> Iterator[None]:
    """Show here, once each, what the GPU kernels warn of on the workers."""
    seen = set()

    def show(event: tuple[float, str]) -> None:
        if event[1] not in seen:
            seen.add(event[1])
            log.warning("%s", event[1])

    client.subscribe_topic(WARNING_TOPIC, show)
    yield
    if client.status == "running":
        client.unsubscribe_topic(WARNING_TOPIC)


@contextmanager
def _sending_warnings(worker: Worker) -> Iterator[None]:
    logger, relay = logging.getLogger(WARNING_TOPIC), _Relay(worker)
    logger.addHandler(relay)
    logger.propagate = False
    yield
    logger.removeHandler(relay)
    logger.propagate = True


class _Relay(logging.Handler):
    def __init__(self, worker: Worker) -> None:
        super().__init__(logging.WARNING)
        self._worker = worker

    def emit(self, record: logging.LogRecord) -> None:
        self._worker.log_event(WARNING_TOPIC, record.getMessage())
