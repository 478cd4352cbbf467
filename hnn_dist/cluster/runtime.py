"""Run tasks on the workers: map, broadcast, reduce, and collectives.

Everything that a worker holds is the result of a task, never scattered, so Dask can rebuild it
when the worker dies. Tasks must therefore be pure, and must not modify their arguments. A worker
inside this process copies nothing, so the driver must not modify what it has sent either.
"""

import copy
import logging
import os
import sys
import threading
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from functools import cache, partial, reduce
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import dask
from dask.utils import funcname
from distributed import Client, Future, fire_and_forget, secede
from threadpoolctl import ThreadpoolController

from hnn_dist import progress
from hnn_dist.cluster import waiting
from hnn_dist.cluster.collective import CollectiveDriver
from hnn_dist.cluster.placement import Placement, Replicas, task_records
from hnn_dist.cluster.resources import Resources
from hnn_dist.cluster.rows import Blocks
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.cluster.worker_setup import process_name
from hnn_dist.cluster.workers import Workers
from hnn_dist.errors import InputError, StorageError
from hnn_dist.locations import Location, Url

log = logging.getLogger("hnn_dist")

T = TypeVar("T")

Remote: TypeAlias = Future
"""A value on the workers. A task that is given one receives the value."""

FAN_IN = 8
SECONDS_BETWEEN_REVIEWS = 0.5


class Runtime(Resources):
    """The workers of one job.

    Its resources describe the cluster as it was at the start, so that the data is partitioned in
    one way for the whole job. A ``home`` is an integer, usually a block's index, that stands for a
    preferred worker (see ``placement``).

    Attributes
    ----------
    blocks : dict
        The arrays that ``rows.scatter`` has put on the workers, by their ``id``.
    in_process : bool
        Whether the only workers are in the driver's process.
    """

    def __init__(self, client: Client, options: ClusterOptions) -> None:
        self.client, self._options = client, options
        self._workers = workers = Workers(client, options)
        super().__init__(
            device=workers.devices.kind,
            workers=len(workers.usable),
            threads=min(process.threads for process in workers.usable.values()),
            memory=options.budget(workers.devices.memory, workers.main_memory()),
        )
        self._placement = Placement(workers.usable)
        self._replicas = Replicas(self.workers, self._start_one, self._placement.address)
        self.blocks: dict[int, Blocks] = {}
        self.in_process = all(process.is_driver for process in workers.usable.values())
        self.sees_file = cache(self.sees)  # asked for every block of a file
        self._narrowed: list[Runtime] = []
        self._homes: dict[str, int] = {}  # of the tasks since the last review
        self._reviewed = time.monotonic()
        self._cores = 0
        self._blas = _SharedBlas() if any(p.is_driver for p in workers.usable.values()) else None
        if self.workers > 1:
            task_records(client, (), 0)

    def describe(self) -> dict[str, Any]:
        """Summarise the cluster for a report."""
        return asdict(self) | {"gpus": list(self._workers.devices.names)}

    def sees(self, path: Path) -> bool:
        """Say whether every worker sees this very file or folder, which must exist."""
        return self._workers.sees(Path(path))

    def host_slots(self) -> int:
        """Count the slots on the host that has fewest. A task that runs alone may use them all."""
        hosts = Counter(process.host for process in self._workers.usable.values())
        return self.threads * min(hosts.values(), default=1)

    def narrowed(self, workers: int) -> "Runtime":
        """Return a runtime on only so many of the workers. Closing this one closes it too."""
        options = replace(self._options, min_workers=1, max_workers=workers)
        self._narrowed.append(Runtime(self.client, options))
        return self._narrowed[-1]

    def on_cores(self) -> "Runtime":
        """Return a runtime for tasks that need no GPU, with a slot for each core.

        A GPU worker runs one task at a time, so that they do not pile up on its card. These
        tasks secede from that thread as soon as they have a core.
        """
        if self.device == "cpu":
            return self
        host = copy.copy(self)
        host.device, host.memory = "cpu", self._workers.main_memory() // 2
        host.threads = host._cores = self._options.threads or self._workers.cores()
        return host

    def close(self) -> None:
        """Undo what the job did to the workers' settings."""
        while self._narrowed:
            self._narrowed.pop().close()
        self.blocks.clear()
        self._workers.close()

    def submit(self, function: Callable[..., Any], *args: Any, home: int | None = None) -> Remote:
        """Start ``function(*args)``. Tasks with the same ``home`` prefer the same worker."""
        return self._start_one(function, self._replicas.nearest(args, home or 0), home)

    def anywhere(self, function: Callable[..., Any], calls: Sequence[tuple]) -> list[Remote]:
        """Start ``function(*call)`` for each call, with no home: Dask runs it near its inputs."""
        return self._start(function, calls, [None] * len(calls))

    def share(self, value: Any) -> Remote:
        """Broadcast a value: send it to the cluster once, for many tasks to use."""
        shared = self.submit(_Sealed.open, _Sealed(value))
        self._replicas.add_broadcast(shared)
        return shared

    def on_each(
        self, function: Callable[..., Any], arguments: Callable[[], Sequence[Any]]
    ) -> Remote:
        """Start ``function(*arguments())`` on every worker, including any that joins later.

        A task that takes the result as a top-level argument receives the value that was computed on
        its preferred worker. So nothing large passes between workers.
        """
        if self.workers == 1:
            return self.submit(function, *arguments())
        handle = self.submit(_nothing)
        self._replicas.add_per_worker(handle, function, arguments)
        for home in range(self.workers):
            self._replicas.nearest([handle], home)
        return handle

    def start_aside(self, function: Callable[..., Any], *args: Any) -> None:
        """Fire and forget ``function(*args)`` on every worker, outside its thread pool."""
        fire_and_forget(self.map(_aside, [function] * self.workers, *args))

    def map(self, function: Callable[..., Any], parts: Iterable[Any], *args: Any) -> list[Remote]:
        """Start ``function(part, *args)`` for each part, with its index as ``home``."""
        return self.starmap(function, zip(parts), *args)

    def starmap(
        self, function: Callable[..., Any], parts: Iterable[Sequence[Any]], *args: Any
    ) -> list[Remote]:
        """Start ``function(*part, *args)`` for each part, with its index as ``home``."""
        calls = [(*part, *self._replicas.nearest(args, i)) for i, part in enumerate(parts)]
        return self._start(function, calls, range(len(calls)))

    def gather(self, remotes: Sequence[Remote], label: str = "") -> list[Any]:
        """Return the values of some tasks."""
        with waiting.tracking(label, remotes) as poll:
            return self._await(waiting.values(self.client, remotes), poll)

    def wait(self, remotes: Sequence[Remote], label: str = "") -> None:
        """Block until the tasks are done, leaving their values on the workers."""
        remotes = [each for remote in remotes for each in self._replicas.all_copies(remote)]
        with waiting.tracking(label, remotes) as poll:
            self._await(waiting.completion(self.client, remotes), poll)

    def reduce(self, merge: Callable[[T, T], T], remotes: Sequence[Remote], label: str = "") -> T:
        """Tree-reduce the values of tasks with ``merge``, in an order that timing does not affect.

        The driver receives at most ``FAN_IN`` values, however many workers there are. The
        remotes are used up: each value is freed once merged, so few exist at a time.
        """
        level = list(remotes)
        while len(level) > FAN_IN:
            groups = [(merge, level[i : i + FAN_IN]) for i in range(0, len(level), FAN_IN)]
            level = self._start(reduce, groups, [None] * len(groups), priority=1)
            del groups  # its references would keep a level of the tree on the workers
        with waiting.tracking(label, remotes, release=len(remotes) > FAN_IN) as poll:
            values = self._await(waiting.values(self.client, level), poll)
        return reduce(merge, values)

    def stream(
        self, function: Callable[..., T], parts: Sequence[Any], *args: Any, label: str = ""
    ) -> Iterator[T]:
        """Yield ``function(part, *args)`` in order, with few results in memory at a time."""
        tasks = (self.submit(function, part, *args, home=i) for i, part in enumerate(parts))
        return self.in_order(tasks, len(parts), label)

    def in_order(self, tasks: Iterator[Remote], count: int, label: str = "") -> Iterator[Any]:
        """Yield the values of ``count`` tasks, drawing each from ``tasks`` when there is room."""
        with self._one_blas_thread(), progress.track(label, count) as advance:
            running = deque(islice(tasks, 2 * self.slots))
            while running:
                (result,) = self.gather([running.popleft()])
                running.extend(islice(tasks, 1))
                advance(1)
                yield result

    def run_collective(
        self,
        function: Callable[..., T],
        size: int,
        arguments: Callable[[int, int], Sequence[Any]] = lambda rank, size: (),
        on_event: Callable[[int, Any], None] = lambda rank, event: None,
        *,
        brief: bool = False,
    ) -> list[T]:
        """Run ``function(comm, *arguments(rank, size))`` on ``size`` workers. Return each result.

        ``comm`` is that rank's :class:`Communicator`, which is smaller if fewer workers remain.
        ``on_event(rank, event)`` is called in this thread for each ``comm.emit(event)``. A rank's
        exception is raised here. ``brief`` is for work shorter than setting up NCCL or sockets.

        Raises
        ------
        CommunicatorError
            If a rank dies, or stalls for the timeout. Later collectives leave its worker out.
        """
        with self._one_blas_thread():
            driver = CollectiveDriver(self.client, self._workers, size, brief=brief)
            return driver.run(function, arguments, on_event)

    def remaining(self) -> int:
        """Count the workers that can work now, waiting up to the timeout if there are none."""
        self._workers.await_any()
        return len(self._workers.usable)

    def _start_one(
        self, function: Callable[..., Any], args: Sequence[Any], home: int | None
    ) -> Remote:
        return self._start(function, [tuple(args)], [home])[0]

    def _start(
        self,
        function: Callable[..., Any],
        calls: Sequence[tuple],
        homes: Iterable[int | None],
        priority: int = 0,
    ) -> list[Remote]:
        """Send tasks in one message, which the scheduler takes in far faster than several."""
        if not calls:
            return []
        self._workers.require_scheduler()
        batch = f"{funcname(function)}-{uuid.uuid4().hex}"
        keys = [f"{batch}-{i}" for i in range(len(calls))]
        if self._cores:
            function = partial(_on_a_core, self._cores, function)
        where = {key: self._place(key, home) for key, home in zip(keys, homes, strict=True)}
        placed = any(where.values())
        with (
            dask.annotate(workers=where.get, allow_other_workers=True) if placed else nullcontext(),
            waiting.large_tasks(),
        ):
            if len(calls) == 1:
                return [self.client.submit(function, *calls[0], key=keys[0], priority=priority)]
            return self.client.map(function, *zip(*calls, strict=True), key=keys, priority=priority)

    def _place(self, key: str, home: int | None) -> list[str]:
        """Give the workers that a task should run on. An empty list means any."""
        if home is not None:
            self._homes[key] = home
            address = self._placement.address(home)
            if address in self._workers.usable and len(self._workers.usable) > 1:
                return [address]
        return list(self._workers.usable) if self._workers.unused else []

    def _await(self, work: Coroutine[Any, Any, T], poll: Callable[[], None]) -> T:
        with self._one_blas_thread():
            result = waiting.run_polling(self.client, work, poll, self._workers.check_health)
            if time.monotonic() - self._reviewed > SECONDS_BETWEEN_REVIEWS:
                self._review()
        return result

    def _review(self) -> None:
        """Move work away from the workers that left or lag, and to those that joined."""
        self._workers.refresh()
        workers = list(self._workers.usable)
        self._replicas.keep_only(workers)
        elapsed = time.monotonic() - self._reviewed
        records = task_records(self.client, self._homes, elapsed) if len(workers) > 1 else []
        slow = {address for address in workers if self._placement.slowdown(address) > 1}
        self._placement.review(workers, max(self._homes.values(), default=-1) + 1, records)
        for address in workers:
            if address not in slow and (slowdown := self._placement.slowdown(address)) > 1:
                log.info("the worker at %s is %.1f times slower than usual", address, slowdown)
        self._homes.clear()
        self._reviewed = time.monotonic()

    def _one_blas_thread(self) -> AbstractContextManager:
        return self._blas.limited() if self._blas else nullcontext()


def is_shared(runtime: Runtime, folder: Path) -> bool:
    """Say whether the workers can read and write in a folder of the driver's."""
    return runtime.sees(folder) and all(
        runtime.gather(runtime.map(_can_write, [folder] * runtime.workers))
    )


def is_for_workers(runtime: Runtime, path: Location) -> bool:
    """Say whether ``path`` is a URL that the workers open, in processes other than the driver's."""
    if not isinstance(path, Url):
        return False
    answers = runtime.gather(runtime.map(_try_to_open, [path] * runtime.workers))
    for _, problem in answers:
        if problem:
            log.warning("the driver reads %s, since a worker cannot: %s", path, problem)
            return False
    return any(process != process_name() for process, _ in answers)


def _can_write(folder: Path) -> bool:
    return os.access(folder, os.W_OK)


def _try_to_open(url: Url) -> tuple[str, str]:
    try:
        return process_name(), "" if url.exists() else "it finds nothing there"
    except (InputError, StorageError) as error:
        return process_name(), str(error)


class _Sealed:
    """Hides a value from Dask, which would search a container for keys and tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def open(self) -> Any:
        return self.value


def _nothing() -> None:
    return None


def _aside(function: Callable[..., Any], *args: Any) -> None:
    secede()
    function(*args)


def _on_a_core(cores: int, function: Callable[..., T], *args: Any) -> T:
    with _free_cores(cores):
        secede()
        return function(*args)


@cache
def _free_cores(cores: int) -> threading.Semaphore:
    return threading.Semaphore(cores)


class _SharedBlas:
    """Limits the driver's BLAS while a worker in its process runs a task on every core."""

    def __init__(self) -> None:
        self._modules = 0

    def limited(self) -> AbstractContextManager:
        # Finding the libraries takes milliseconds, and only an import can add one.
        if self._modules != len(sys.modules):
            self._modules, self._libraries = len(sys.modules), ThreadpoolController()
        return self._libraries.limit(limits=1)
