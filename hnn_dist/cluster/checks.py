"""Questions that run on the workers before they are given work.

A problem is worded to complete "the worker at ADDRESS ...".
"""

import os
import socket
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import psutil
from dask.system import CPU_COUNT
from distributed import Worker
from distributed.system import MEMORY_LIMIT
from threadpoolctl import threadpool_limits

from hnn_dist.cluster import holds, internals, member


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
    """Tell this process from the others of a cluster."""
    return f"{socket.gethostname()} {os.getpid()}"


def software_question() -> Callable[[], dict[str, str | None]]:
    """Give a function that lists the versions where it runs."""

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


def software_problem(theirs: Mapping[str, str | None]) -> str | None:
    """Say how an answer to :func:`software_question` differs from this process's."""
    for name, ours in software_question()().items():
        if name != "host" and theirs[name] != ours:
            has = f"{name} {theirs[name]}" if theirs[name] else f"no {name}"
            return f"on {theirs['host']} has {has}, but this run uses {name} {ours}"
    return None


def enlist(job: str, driver: str, dask_worker: Worker) -> Process:
    """Keep a worker's BLAS to one thread, since it runs a task on each core, and describe it."""
    is_driver, holder = driver == process_name(), (job, dask_worker.id)
    if not is_driver and os.environ.get("OPENBLAS_NUM_THREADS") != "1":
        import_module("scipy.linalg")  # it brings a second BLAS, and only loaded ones are limited
        holds.hold(holder, threadpool_limits, 1)
    holds.hold(holder, member.listening, dask_worker)
    threads, limit = internals.threads_and_memory(dask_worker)
    host, machine = socket.gethostname(), (_machine(), psutil.virtual_memory().total)
    return Process(
        dask_worker.id, host, is_driver, threads, limit, MEMORY_LIMIT, CPU_COUNT, *machine
    )


def discharge(job: str, dask_worker: Worker) -> None:
    """Undo what a job did to a worker's settings."""
    holds.release((job, dask_worker.id))


def _machine() -> str:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text()
    return socket.gethostname()
