"""Run tasks on the workers: sharing and map-reduce.

Everything that a worker holds is the result of a task, never scattered, so Dask can rebuild it
when the worker dies. Tasks must therefore be pure, and must not modify their arguments. A worker
inside this process copies nothing, so the driver must not modify what it has sent either.
"""

import copy
import logging
import sys
import threading
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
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
from hnn_dist.cluster.placement import Placement
from hnn_dist.cluster.resources import Resources
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.cluster.sharing import Relays, Sealed
from hnn_dist.cluster.supply import Supply
from hnn_dist.cluster.timings import Ledger, task_records
from hnn_dist.cluster.workers import Workers

log = logging.getLogger("hnn_dist")

T = TypeVar("T")

Remote: TypeAlias = Future
"""A value on the workers. A task that is given one receives the value."""

FAN_IN = 8
SECONDS_BETWEEN_REVIEWS = 0.5


class Runtime(Resources):
    """The workers of one job.

    Its resources describe the cluster as it was at the start, and do not follow it, so that the
    data is cut in one way for the whole job.

    Attributes
    ----------
    supply : Supply
        Gets rows to tasks.
    chores : list of functions
        Each is called once, and removed, when the driver has next waited a while for its workers.
    """

    def __init__(self, client: Client, options: ClusterOptions) -> None:
        self.client, self._options = client, options
        self._workers = workers = Workers(client, options)
        super().__init__(
            device=workers.devices.kind,
            workers=len(workers.fit),
            threads=min(process.threads for process in workers.fit.values()),
            memory=options.budget(workers.devices.memory, workers.main_memory()),
        )
        self._placement = Placement(workers.fit)
        self._relays = Relays(self.workers, self._start_one, self._placement.address)
        self.supply = Supply(self, in_process=all(p.is_driver for p in workers.fit.values()))
        self.chores: list[Callable[[], object]] = []
        self._narrowed: list[Runtime] = []
        self._homes: dict[str, int] = {}  # of the tasks since the last review
        self._reviewed = time.monotonic()
        self._cores = 0
        self._ledger: Ledger | None = None
        self._blas = _SharedBlas() if any(p.is_driver for p in workers.fit.values()) else None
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
        hosts = Counter(process.host for process in self._workers.fit.values())
        return self.threads * min(hosts.values(), default=1)

    def narrowed(self, workers: int) -> "Runtime":
        """Return a runtime on only so many of the workers. Closing this one closes it too."""
        options = replace(self._options, min_workers=1, max_workers=workers)
        self._narrowed.append(Runtime(self.client, options))
        return self._narrowed[-1]

    def on_cores(self) -> "Runtime":
        """Return a runtime for tasks that need no GPU, with a slot for each core.

        A GPU worker runs one task at a time, so that they do not pile up on its card. These
        tasks give its thread back as soon as they have a core.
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
        self.supply.close()
        self._workers.close()

    def submit(self, function: Callable[..., Any], *args: Any, home: int | None = None) -> Remote:
        """Start ``function(*args)``. Tasks with the same ``home`` prefer the same worker."""
        return self._start_one(function, self._relays.nearest(args, home or 0), home)

    def anywhere(self, function: Callable[..., Any], calls: Sequence[tuple]) -> list[Remote]:
        """Start ``function(*call)`` for each call, with no home: Dask runs it near its inputs."""
        return self._start(function, calls, [None] * len(calls))

    def share(self, value: Any) -> Remote:
        """Send a value to the cluster once, for many tasks to use."""
        shared = self.submit(Sealed.open, Sealed(value))
        self._relays.add(shared)
        return shared

    def on_each(
        self, function: Callable[..., Any], arguments: Callable[[], Sequence[Any]]
    ) -> Remote:
        """Start ``function(*arguments())`` on every worker, and on any that joins when it is due.

        A task that takes the result, as an argument of its own and not inside another, receives
        the value that its home made. So nothing large passes between workers.
        """
        if self.workers == 1:
            return self.submit(function, *arguments())
        handle = self.submit(_nothing)
        self._relays.add_own(handle, function, arguments)
        for home in range(self.workers):
            self._relays.nearest([handle], home)
        return handle

    def start_aside(self, function: Callable[..., Any], *args: Any) -> None:
        """Start ``function(*args)`` on every worker, in no slot. Nobody learns how it ends."""
        fire_and_forget(self.map(_aside, [function] * self.workers, *args))

    def map(self, function: Callable[..., Any], parts: Iterable[Any], *args: Any) -> list[Remote]:
        """Start ``function(part, *args)`` for each part, at the home of its position."""
        return self.starmap(function, zip(parts), *args)

    def starmap(
        self, function: Callable[..., Any], parts: Iterable[Sequence[Any]], *args: Any
    ) -> list[Remote]:
        """Start ``function(*part, *args)`` for each part, at the home of its position."""
        calls = [(*part, *self._relays.nearest(args, i)) for i, part in enumerate(parts)]
        return self._start(function, calls, range(len(calls)))

    def gather(self, remotes: Sequence[Remote], label: str = "") -> list[Any]:
        """Return the values of some tasks."""
        with waiting.tally(label, remotes) as glance:
            return self._fetch(remotes, glance)

    def wait(self, remotes: Sequence[Remote], label: str = "") -> None:
        """Block until the tasks are done, leaving their values on the workers."""
        remotes = [each for remote in remotes for each in self._relays.all_copies(remote)]
        with waiting.tally(label, remotes) as glance:
            self._await(waiting.completion(self.client, remotes), glance)

    def reduce(self, merge: Callable[[T, T], T], remotes: Sequence[Remote], label: str = "") -> T:
        """Merge the values of tasks as a tree, in an order that timing does not affect.

        The driver receives at most ``FAN_IN`` values, however many workers there are. The
        remotes are used up: each value is freed once merged, so few exist at a time.
        """
        level = list(remotes)
        while len(level) > FAN_IN:
            groups = [(merge, level[i : i + FAN_IN]) for i in range(0, len(level), FAN_IN)]
            level = self._start(reduce, groups, [None] * len(groups), priority=1)
            del groups  # its references would keep a level of the tree on the workers
        with waiting.tally(label, remotes, release=len(remotes) > FAN_IN) as glance:
            values = self._fetch(level, glance)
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
        hear: Callable[[int, Any], None] = lambda rank, event: None,
        *,
        brief: bool = False,
    ) -> list[T]:
        """Return ``function(team, *arguments(rank, size))`` from each of ``size`` workers.

        If fewer workers remain, the team is smaller. ``hear(rank, event)`` is called in this
        thread with all that the members tell. An error of a member is raised here as itself. A
        ``brief`` team does without NCCL, whose set-up would outlast it.

        Raises
        ------
        TeamBroken
            If a member dies, or stalls for the timeout. No later team includes that worker.
        """
        with self._one_blas_thread():
            comm = CollectiveDriver(self.client, self._workers, size, brief=brief)
            return comm.run(function, arguments, hear)

    def remaining(self) -> int:
        """Count the workers that can work now, waiting up to the timeout if there are none."""
        self._workers.await_any()
        return len(self._workers.fit)

    @contextmanager
    def timed(self) -> Iterator[Ledger]:
        """Time the work inside. Afterwards the ledger's ``split`` says where the time went."""
        task_records(self.client, (), 0)
        self._ledger = ledger = Ledger()
        started = time.perf_counter()
        try:
            yield ledger
        finally:
            self._ledger = None
        wall = time.perf_counter() - started
        ledger.settle(task_records(self.client, ledger.keys, wall), wall, self.workers, self.slots)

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
            self._booked(keys),
            dask.annotate(workers=where.get, allow_other_workers=True) if placed else nullcontext(),
            waiting.large_tasks(),
        ):
            if len(calls) == 1:
                return [self.client.submit(function, *calls[0], key=keys[0], priority=priority)]
            return self.client.map(function, *zip(*calls, strict=True), key=keys, priority=priority)

    def _place(self, key: str, home: int | None) -> list[str]:
        """Give the workers that a task should run on. None named means any."""
        if home is not None:
            self._homes[key] = home
            address = self._placement.address(home)
            if address in self._workers.fit and len(self._workers.fit) > 1:
                return [address]
        return list(self._workers.fit) if self._workers.unused else []

    def _fetch(self, remotes: Sequence[Remote], glance: Callable[[], None]) -> list[Any]:
        values, seconds = self._await(waiting.values(self.client, remotes), glance)
        if self._ledger:
            self._ledger.fetching += seconds
            self._ledger.rounds += 1
        return values

    def _await(self, work: Coroutine[Any, Any, T], glance: Callable[[], None]) -> T:
        def meanwhile() -> None:
            glance()
            while self.chores:
                self.chores.pop()()

        with self._booked(()), self._one_blas_thread():
            result = waiting.watch(self.client, work, meanwhile, self._workers.roll_call)
            if time.monotonic() - self._reviewed > SECONDS_BETWEEN_REVIEWS:
                self._review()
        return result

    def _review(self) -> None:
        """Move work away from the workers that left or lag, and to those that joined."""
        self._workers.refresh()
        workers = list(self._workers.fit)
        self._relays.keep_only(workers)
        elapsed = time.monotonic() - self._reviewed
        records = task_records(self.client, self._homes, elapsed) if len(workers) > 1 else []
        slow = {address for address in workers if self._placement.pace(address) > 1}
        self._placement.review(workers, max(self._homes.values(), default=-1) + 1, records)
        for address in workers:
            if address not in slow and (pace := self._placement.pace(address)) > 1:
                log.info("the worker at %s is %.1f times slower than usual", address, pace)
        self._homes.clear()
        self._reviewed = time.monotonic()

    @contextmanager
    def _booked(self, keys: Iterable[str]) -> Iterator[None]:
        started = time.perf_counter()
        yield
        if self._ledger:
            self._ledger.keys.update(keys)
            self._ledger.in_runtime += time.perf_counter() - started

    def _one_blas_thread(self) -> AbstractContextManager:
        return self._blas.limited() if self._blas else nullcontext()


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
    """A worker inside this process shares its BLAS, and runs a task on every core already."""

    def __init__(self) -> None:
        self._modules = 0

    def limited(self) -> AbstractContextManager:
        # Finding the libraries takes milliseconds, and only an import can add one.
        if self._modules != len(sys.modules):
            self._modules, self._libraries = len(sys.modules), ThreadpoolController()
        return self._libraries.limit(limits=1)
