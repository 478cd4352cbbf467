"""Where data lies: each block's preferred worker, load balancing, and replicas of shared values.

A ``home`` is an integer, usually a block's index, that stands for a preferred worker. It keeps its
worker if possible, since moving it moves the block. The partition of the data and the order of
reductions never change, so placement does not affect results.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median_low
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from dask.utils import key_split
from distributed import Client, Future

SLOW = 1.5
"""A worker is slow when its tasks take this many times the usual, in two reviews running."""
WORTH_ACTING = 0.1
"""Seconds that a worker must have lost in a review. Less is noise."""
REVIEWS_BEFORE_RETRIAL = 20
MOST_SHARES = 2
"""No worker takes more than this many even shares: it budgeted memory for one."""
FAN_OUT = 8
"""Workers that fetch a broadcast value from one relay."""
CLOCK_SLACK = 2.0
"""Seconds by which a worker's clock, which Dask corrects, may still differ from the scheduler's."""


class TaskRecord(NamedTuple):
    """A finished task: the name of its function, its worker, and its seconds of computing."""

    function: str
    worker: str
    seconds: float


def task_records(client: Client, keys: Collection[str], seconds: float) -> list[TaskRecord]:
    """Return the ``keys`` that ended in the last ``seconds``. The first call starts recording."""
    records = []
    for task in client.get_task_stream(start=f"{seconds + CLOCK_SLACK:.3f}s"):
        if task["key"] in keys:
            spans = (span for span in task["startstops"] if span["action"] == "compute")
            spent = sum(span["stop"] - span["start"] for span in spans)
            records.append(TaskRecord(key_split(task["key"]), task["worker"], spent))
    return records


class Placement:
    """Maps homes, which are numbers from 0, to the addresses of workers."""

    def __init__(self, addresses: Iterable[str]) -> None:
        self._initial = list(addresses)
        self._workers = list(self._initial)
        self._moved: dict[int, str] = {}
        self._slowdowns: dict[str, tuple[float, float]] = {}
        self._unseen: dict[str, int] = defaultdict(int)

    def address(self, home: int) -> str | None:
        """Give the worker of ``home``, or None while there is no worker."""
        address = self._moved.get(home) or self._initial[home % len(self._initial)]
        if address in self._workers:
            return address
        return self._workers[home % len(self._workers)] if self._workers else None

    def slowdown(self, address: str) -> float:
        """Give this worker's time for a task over the median worker's, or 1 unless it is slow."""
        slowdown = min(self._slowdowns.get(address, (1.0, 1.0)))
        return slowdown if slowdown >= SLOW else 1.0

    def review(self, addresses: Sequence[str], homes: int, records: Iterable[TaskRecord]) -> None:
        """Reassign the first ``homes`` homes, given the workers present and their task times."""
        self._workers = list(addresses)
        self._observe(_slowdowns(records))
        if not self._workers:
            return
        held: dict[str, list[int]] = {address: [] for address in self._workers}
        for home in range(homes):
            held[self.address(home) or ""].append(home)
        self._even_out(held, MOST_SHARES * math.ceil(homes / len(held)))
        self._moved |= {home: address for address, some in held.items() for home in some}

    def _observe(self, slowdowns: dict[str, float]) -> None:
        """A worker that lost all its work is tried again in time, since it may have recovered."""
        for address in self._workers:
            self._unseen[address] = 0 if address in slowdowns else self._unseen[address] + 1
            if address in slowdowns:
                self._slowdowns[address] = (
                    self._slowdowns.get(address, (1.0, 1.0))[1],
                    slowdowns[address],
                )
            elif self._unseen[address] > REVIEWS_BEFORE_RETRIAL:
                self._slowdowns.pop(address, None)

    def _even_out(self, held: dict[str, list[int]], most: int) -> None:
        """Move homes from the worker that would finish last, while that ends a round sooner."""

        def finish(address: str, more: int = 0) -> float:
            return (len(held[address]) + more) * self.slowdown(address)

        while roomy := [address for address in held if len(held[address]) < most]:
            giver = max(held, key=finish)
            taker = min(roomy, key=lambda address: finish(address, 1))
            if finish(taker, 1) >= finish(giver):
                return
            # A worker still has the blocks of the homes that it began with.
            own = [h for h in held[giver] if self._initial[h % len(self._initial)] == taker]
            home = max(own or held[giver])
            held[giver].remove(home)
            held[taker].append(home)


def _slowdowns(records: Iterable[TaskRecord]) -> dict[str, float]:
    """Compare each worker's tasks with the median worker's tasks of the same function."""
    seconds: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        seconds[record.function][record.worker].append(record.seconds)
    spent: dict[str, float] = defaultdict(float)
    due: dict[str, float] = defaultdict(float)
    for by_worker in seconds.values():
        if len(by_worker) > 1:
            usual = median_low(map(fmean, by_worker.values()))
            for address, durations in by_worker.items():
                spent[address] += sum(durations)
                due[address] += usual * len(durations)
    return {
        address: spent[address] / max(due[address], 1e-6)
        if spent[address] - due[address] > WORTH_ACTING
        else 1.0
        for address in spent
    }


@dataclass
class _Copies:
    """One copy for each ``group`` of workers, made by the task that ``call(handle)`` gives."""

    group: int
    call: Callable[[Future], tuple[Callable[..., Any], Sequence[Any]]]
    by_address: dict[str | None, Future] = field(default_factory=dict)


class Replicas:
    """The copies of values that many workers need. Each is made when a task first uses it.

    Parameters
    ----------
    workers : int
    start : callable
        ``start(function, args, home)`` starts a task, with its arguments as they are.
    address : callable
        Gives the worker of a home.
    """

    def __init__(
        self, workers: int, start: Callable[..., Future], address: Callable[[int], str | None]
    ) -> None:
        self._workers, self._start, self._address = workers, start, address
        self._copies: WeakKeyDictionary[Future, _Copies] = WeakKeyDictionary()

    def add_broadcast(self, shared: Future) -> None:
        """Broadcast as a two-level tree, with a relay for every ``FAN_OUT`` workers.

        With 64 workers, one process then sends at most 15 copies of a vector in place of 63.
        """
        if self._workers > FAN_OUT:
            self._copies[shared] = _Copies(FAN_OUT, lambda shared: (relay, [shared]))

    def add_per_worker(
        self, handle: Future, function: Callable[..., Any], arguments: Callable[[], Sequence[Any]]
    ) -> None:
        """Have ``handle`` stand for ``function(*arguments())``, which each worker runs itself."""
        self._copies[handle] = _Copies(1, lambda _: (function, arguments()))

    def nearest(self, args: Sequence[Any], home: int) -> list[Any]:
        """Return a task's arguments, with each shared value replaced by its group's copy."""
        return [
            self._copy(arg, home) if isinstance(arg, Future) and arg in self._copies else arg
            for arg in args
        ]

    def all_copies(self, remote: Future) -> list[Future]:
        """Return the copies that exist of a value, or the value itself."""
        return (
            list(self._copies[remote].by_address.values()) if remote in self._copies else [remote]
        )

    def keep_only(self, addresses: Collection[str]) -> None:
        """Let go of the copies of workers that have left, which Dask would rebuild on others."""
        for copies in self._copies.values():
            copies.by_address = {a: c for a, c in copies.by_address.items() if a in addresses}

    def _copy(self, handle: Future, home: int) -> Future:
        copies = self._copies[handle]
        if copies.group > 1:
            home = home % self._workers // copies.group * copies.group
        address = self._address(home)
        if address not in copies.by_address:
            copies.by_address[address] = self._start(*copies.call(handle), home)
        return copies.by_address[address]


def relay(value: Any) -> Any:
    """The identity, as a task: it gives a value a new key on the worker that runs it."""
    return value
