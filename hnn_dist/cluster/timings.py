"""Where the time of a stretch of work went, from the scheduler's record of each task."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from dask.utils import key_split
from distributed import Client

CLOCK_SLACK = 2.0
"""Seconds by which a worker's clock, which Dask corrects, may still differ from the scheduler's."""


@dataclass(frozen=True)
class TaskRecord:
    """One finished task.

    Attributes
    ----------
    compute : float
        Seconds on its thread.
    fetches : tuple of (start, stop)
        When its worker was fetching arguments for it from other workers.
    """

    function: str
    worker: str
    compute: float
    fetches: tuple[tuple[float, float], ...] = ()


@dataclass(frozen=True)
class TimeSplit:
    """Wall time in seconds, split into parts that add up to it.

    Attributes
    ----------
    compute : float
        The time in tasks, per slot.
    transfer : float
        The time that a worker spent fetching from others, and the driver fetching results.
    driver : float
        The driver's own arithmetic between rounds.
    scheduling : float
        The rest: sending tasks and their arguments, and waiting for the last one of a round.
    tasks, rounds : float
        How many there were, or their mean.
    """

    compute: float
    transfer: float
    driver: float
    scheduling: float
    tasks: float
    rounds: float

    @property
    def total(self) -> float:
        return self.compute + self.transfer + self.driver + self.scheduling


class Ledger:
    """What the driver did during a stretch of work. The runtime fills it in."""

    split: TimeSplit

    def __init__(self) -> None:
        self.keys: set[str] = set()
        self.rounds = 0
        self.in_runtime = 0.0
        self.fetching = 0.0

    def settle(self, records: Sequence[TaskRecord], wall: float, workers: int, slots: int) -> None:
        """Set ``split``. Transfers count only as far as computing leaves time for them."""
        compute = min(wall, sum(record.compute for record in records) / slots)
        driver = min(wall - compute, max(0.0, wall - self.in_runtime))
        fetches: dict[str, list[tuple[float, float]]] = defaultdict(list)
        for record in records:
            fetches[record.worker].extend(record.fetches)
        moving = self.fetching + sum(covered(spans) for spans in fetches.values()) / workers
        transfer = min(wall - compute - driver, moving)
        scheduling = wall - compute - driver - transfer
        self.split = TimeSplit(compute, transfer, driver, scheduling, len(records), self.rounds)


def task_records(client: Client, keys: Collection[str], seconds: float) -> list[TaskRecord]:
    """Return those of ``keys`` that finished lately. The first call starts the recording."""
    found = client.get_task_stream(start=f"{seconds + CLOCK_SLACK:.3f}s")
    return [_record(entry) for entry in found if entry["key"] in keys]


def _record(entry: dict) -> TaskRecord:
    spans = defaultdict(list)
    for span in entry["startstops"]:
        spans[span["action"]].append((span["start"], span["stop"]))
    return TaskRecord(
        function=key_split(entry["key"]),
        worker=entry["worker"],
        compute=covered(spans["compute"]),
        fetches=tuple(spans["transfer"]),
    )


def covered(spans: Iterable[tuple[float, float]]) -> float:
    """Give the length of the union of some intervals."""
    total, reached = 0.0, float("-inf")
    for start, stop in sorted(spans):
        total += max(0.0, stop - max(start, reached))
        reached = max(reached, stop)
    return total
