"""Questions put to the workers before they are given work. Each answers with the problems found."""

import os
import socket
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from distributed import Client, Worker
from distributed.system import MEMORY_LIMIT
from threadpoolctl import threadpool_limits

Problems = dict[str, str]
"""What is wrong, by the address of the worker. It completes "the worker at ADDRESS ..."."""


@dataclass(frozen=True)
class Process:
    """Where a worker runs, and the bytes of main memory that it and its host may use."""

    host: str
    pid: int
    threads: int
    memory_limit: int | None
    host_memory: int

    @property
    def is_here(self) -> bool:
        return (self.host, self.pid) == (socket.gethostname(), os.getpid())


def ask(
    client: Client, addresses: Sequence[str], timeout: float, question: Callable, *args: Any
) -> dict[str, Any]:
    """Run ``question`` on the workers, outside their queues. One that has left gives no answer."""
    answers = client.run(
        question, *args, workers=list(addresses), on_error="return", callback_timeout=timeout
    )
    for answer in answers.values():
        if isinstance(answer, Exception) and not isinstance(answer, OSError):
            raise answer
    return {address: a for address, a in sorted(answers.items()) if not isinstance(a, OSError)}


def ask_scheduler(client: Client, timeout: float, question: Callable) -> Any:
    """Run ``question`` on the scheduler. Dask's own call has no time limit."""

    async def call() -> Any:
        return await client.run_on_scheduler(question)

    return client.sync(call, callback_timeout=timeout)


def version_problems(client: Client, addresses: Sequence[str], timeout: float) -> Problems:
    """Find the workers whose software is not this process's."""
    answers = ask(client, addresses, timeout, _software_question())
    return {a: problem for a, found in answers.items() if (problem := _difference(found))}


def scheduler_problem(client: Client, timeout: float) -> str | None:
    """The scheduler unpacks tasks, so it needs the same software too."""
    return _difference(ask_scheduler(client, timeout, _software_question()))


def _software_question() -> Callable[[], dict[str, str | None]]:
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


def _difference(theirs: Mapping[str, str | None]) -> str | None:
    for name, ours in _software_question()().items():
        if name != "host" and theirs[name] != ours:
            has = f"{name} {theirs[name]}" if theirs[name] else f"no {name}"
            return f"on {theirs['host']} has {has}, but this run uses {name} {ours}"
    return None


def path_problems(client: Client, addresses: Sequence[str], timeout: float, path: Path) -> Problems:
    """Find the workers that do not see at ``path`` what this process does."""
    size = path.stat().st_size if path.is_file() else None
    answers = ask(client, addresses, timeout, _try_reading, path, size)
    return {address: problem for address, problem in answers.items() if problem}


def _try_reading(path: Path, size: int | None) -> str | None:
    where = f"on {socket.gethostname()} cannot read {path}"
    try:
        if not path.exists():
            list(path.parent.iterdir())  # NFS remembers a missing name until the folder is listed
        descriptor = os.open(path, os.O_RDONLY)
    except OSError as error:
        return f"{where} ({error.strerror})"
    found = os.fstat(descriptor).st_size
    os.close(descriptor)
    return None if size in (None, found) else f"{where} (it has another file of that name)"


def enlist(owner: str, dask_worker: Worker) -> Process:
    """Keep a worker's BLAS to one thread, since it runs a task on each core, and describe it."""
    is_driver = owner == process_name()
    if not is_driver and os.environ.get("OPENBLAS_NUM_THREADS") != "1":
        import_module("scipy.linalg")  # it brings a second BLAS, and only loaded ones are limited
        vars(dask_worker).setdefault("hnn_dist_limits", {}).setdefault(owner, threadpool_limits(1))
    limit = dask_worker.memory_manager.memory_limit
    return Process(
        socket.gethostname(), os.getpid(), dask_worker.state.nthreads, limit, MEMORY_LIMIT
    )


def discharge(owner: str, dask_worker: Worker) -> None:
    """Undo :func:`enlist`."""
    if limits := vars(dask_worker).get("hnn_dist_limits", {}).pop(owner, None):
        limits.restore_original_limits()


def process_name() -> str:
    return f"{socket.gethostname()} {os.getpid()}"
