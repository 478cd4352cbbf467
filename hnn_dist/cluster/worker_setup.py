"""What runs in a worker before and after a job: checks of software and disk, set-up, teardown.

A check returns its problem in words that complete "the worker at ADDRESS ...".
"""

import logging
import os
import socket
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from tempfile import NamedTemporaryFile

import psutil
from dask.system import CPU_COUNT
from distributed import Client, Worker
from distributed.system import MEMORY_LIMIT
from threadpoolctl import threadpool_limits

from hnn_dist.cluster import internals, nccl, rank
from hnn_dist.cluster.devices import free_gpu_memory

log = logging.getLogger("hnn_dist")

WARNING_TOPIC = "hnn_dist.kernels.gpu"
"""The logger of the GPU kernels, and the Dask topic that carries its warnings to the driver."""

_lock = threading.Lock()
_holders: defaultdict[Hashable, set[Hashable]] = defaultdict(set)
_undo: dict[Hashable, ExitStack] = {}


@dataclass(frozen=True)
class Process:
    """Where a worker runs, and the bytes of main memory and the cores that it and its host have.

    A container is a host of its own. Without limits it shares its machine with the others there.
    """

    id: str
    host: str
    is_driver: bool
    threads: int
    memory_limit: int | None
    host_memory: int
    host_cores: int
    machine: str
    machine_memory: int


def process_name() -> str:
    """Return a name for this process that is unique in the cluster."""
    return f"{socket.gethostname()} {os.getpid()}"


def version_probe() -> Callable[[], dict[str, str | None]]:
    """Return a function that reports the host and the software versions of its process."""

    # A nested function travels as code, so it runs even where this package is missing.
    def software() -> dict[str, str | None]:
        found: dict[str, str | None] = {"host": socket.gethostname()}
        found["Python"] = f"{sys.version_info.major}.{sys.version_info.minor}"
        for package in ("hnn_dist", "distributed"):
            try:
                found[package] = import_module(package).__version__
            except (ImportError, AttributeError):
                found[package] = None
        return found

    return software


def version_problem(theirs: Mapping[str, str | None]) -> str | None:
    """Say how another process's versions differ from this one's, if they do."""
    for name, ours in version_probe()().items():
        if name != "host" and theirs[name] != ours:
            has = f"{name} {theirs[name]}" if theirs[name] else f"no {name}"
            return f"on {theirs['host']} has {has}, but this run uses {name} {ours}"
    return None


@dataclass(frozen=True)
class DiskProbe:
    """Tests whether a worker shares a file with the driver, by its size and modification time.

    The name alone proves nothing: every host has a ``/tmp``, and a stale copy has the same size.
    """

    path: Path
    stamp: tuple[int, int]

    def problem(self) -> str | None:
        """Say why this process does not see the driver's file, if it does not."""
        where = f"on {socket.gethostname()} cannot read {self.path}"
        try:
            same = _stamp(self.path) == self.stamp
        except OSError as error:
            return f"{where} ({error.strerror})"
        return None if same else f"{where} (it has another file of that name)"


@contextmanager
def disk_probe(path: Path) -> Iterator[DiskProbe]:
    """Give a probe of a file, or of a temporary file in a folder, whose own time may change."""
    with ExitStack() as stack:
        with suppress(OSError):  # it is a file, or a folder that is only read
            marker = stack.enter_context(NamedTemporaryFile(prefix=".hnn-dist-", dir=path))
            path /= Path(marker.name).name
        yield DiskProbe(path, _stamp(path))


def _stamp(path: Path) -> tuple[int, int]:
    if not path.exists():
        list(path.parent.iterdir())  # NFS remembers a missing name until the folder is listed
    descriptor = os.open(path, os.O_RDONLY)  # and its attributes until the file is opened
    try:
        status = os.fstat(descriptor)
    finally:
        os.close(descriptor)
    return status.st_size, status.st_mtime_ns


def set_up(job: str, driver: str, device: str, dask_worker: Worker) -> Process:
    """Prepare a worker for a job, until :func:`tear_down`, and describe it.

    ``driver`` is the driver's :func:`process_name`. BLAS is limited to one thread, since the worker
    runs a task on each core.
    """
    is_driver, holder = driver == process_name(), (job, dask_worker.id)
    if device == "cuda":
        hold(holder, _gpu_restored)
        if not dask_worker.address.startswith("inproc://"):
            hold(holder, internals.receiving_arrays_with, import_module("cupy"))
        if not is_driver:  # else the log is the driver's already
            hold(holder, _forwarding_warnings, dask_worker)
    if not is_driver and os.environ.get("OPENBLAS_NUM_THREADS") != "1":
        import_module("scipy.linalg")  # it brings a second BLAS, and only loaded ones are limited
        hold(holder, threadpool_limits, 1)
    hold(holder, rank.listening, dask_worker)
    threads, limit = internals.threads_and_memory(dask_worker)
    host, machine = socket.gethostname(), (_machine(), psutil.virtual_memory().total)
    return Process(
        dask_worker.id, host, is_driver, threads, limit, MEMORY_LIMIT, CPU_COUNT, *machine
    )


def tear_down(job: str, dask_worker: Worker) -> None:
    """Undo :func:`set_up`, except for what another job still needs."""
    release((job, dask_worker.id))


def hold(holder: Hashable, change: Callable[..., AbstractContextManager], *args: Hashable) -> None:
    """Enter ``change(*args)``, and stay inside it at least until ``holder`` is released.

    A worker may serve several jobs at once, so changes to its process are reference-counted.
    """
    with _lock:
        if (key := (change, *args)) not in _undo:
            stack = ExitStack()
            stack.enter_context(change(*args))
            _undo[key] = stack
        _holders[key].add(holder)


def release(holder: Hashable) -> None:
    """Undo the changes that nobody else holds."""
    with _lock:
        for key, holders in list(_holders.items()):
            holders.discard(holder)
            if not holders:
                del _holders[key]
                _undo.pop(key).close()


@contextmanager
def environment_kept(names: Iterable[str]) -> Iterator[None]:
    """Restore some environment variables afterwards."""
    before = {name: os.environ.get(name) for name in names}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def showing_warnings(client: Client) -> Iterator[None]:
    """On the driver: log each warning of the workers' GPU kernels once."""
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
def _forwarding_warnings(worker: Worker) -> Iterator[None]:
    logger, handler = logging.getLogger(WARNING_TOPIC), _EventHandler(worker)
    logger.addHandler(handler)
    logger.propagate = False
    yield
    logger.removeHandler(handler)
    logger.propagate = True


class _EventHandler(logging.Handler):
    def __init__(self, worker: Worker) -> None:
        super().__init__(logging.WARNING)
        self._worker = worker

    def emit(self, record: logging.LogRecord) -> None:
        self._worker.log_event(WARNING_TOPIC, record.getMessage())


@contextmanager
def _gpu_restored() -> Iterator[None]:
    with environment_kept(nccl.VARIABLES):
        yield
    free_gpu_memory()


def _machine() -> str:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text()
    return socket.gethostname()
