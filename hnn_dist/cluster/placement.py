"""Which worker is home to which part of the data.

A part stays where it is for as long as that costs nothing, because moving it moves its block.
Only placement changes, never how the data is cut or in what order results are merged, so the
answer is the same whoever joins, leaves or lags.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean, median_low

from hnn_dist.cluster.timings import TaskRecord

SLOW = 1.5
"""A worker is slow when its tasks take this many times the usual, in two reviews running."""
WORTH_ACTING = 0.1
"""Seconds that a worker must have lost in a review. Less is noise."""
REVIEWS_BEFORE_RETRIAL = 20
MOST_SHARES = 2
"""No worker takes more than this many even shares: it budgeted memory for one."""


class Placement:
    """Maps homes, which are numbers from 0, to the addresses of workers."""

    def __init__(self, addresses: Iterable[str]) -> None:
        self._founders = list(addresses)
        self._workers = list(self._founders)
        self._moved: dict[int, str] = {}
        self._paces: dict[str, tuple[float, float]] = {}
        self._unseen: dict[str, int] = defaultdict(int)

    def address(self, home: int) -> str | None:
        """Give the worker of ``home``, or None while there is no worker."""
        address = self._moved.get(home) or self._founders[home % len(self._founders)]
        if address in self._workers:
            return address
        return self._workers[home % len(self._workers)] if self._workers else None

    def pace(self, address: str) -> float:
        """Give the time of a task on this worker, where 1 is the usual."""
        pace = min(self._paces.get(address, (1.0, 1.0)))
        return pace if pace >= SLOW else 1.0

    def review(self, addresses: Sequence[str], homes: int, records: Iterable[TaskRecord]) -> None:
        """Deal out the first ``homes`` homes, given who is present and how long tasks took."""
        self._workers = list(addresses)
        self._observe(_paces(records))
        if not self._workers:
            return
        held: dict[str, list[int]] = {address: [] for address in self._workers}
        for home in range(homes):
            held[self.address(home) or ""].append(home)
        self._even_out(held, MOST_SHARES * math.ceil(homes / len(held)))
        self._moved |= {home: address for address, some in held.items() for home in some}

    def _observe(self, paces: dict[str, float]) -> None:
        """A worker that lost all its work is tried again in time, since it may have recovered."""
        for address in self._workers:
            self._unseen[address] = 0 if address in paces else self._unseen[address] + 1
            if address in paces:
                self._paces[address] = (self._paces.get(address, (1.0, 1.0))[1], paces[address])
            elif self._unseen[address] > REVIEWS_BEFORE_RETRIAL:
                self._paces.pop(address, None)

    def _even_out(self, held: dict[str, list[int]], most: int) -> None:
        """Move homes from the worker that would finish last, while that ends a round sooner."""

        def finish(address: str, more: int = 0) -> float:
            return (len(held[address]) + more) * self.pace(address)

        while roomy := [address for address in held if len(held[address]) < most]:
            giver = max(held, key=finish)
            taker = min(roomy, key=lambda address: finish(address, 1))
            if finish(taker, 1) >= finish(giver):
                return
            # A worker still has the blocks of the homes that it began with.
            own = [h for h in held[giver] if self._founders[h % len(self._founders)] == taker]
            home = max(own or held[giver])
            held[giver].remove(home)
            held[taker].append(home)


def _paces(records: Iterable[TaskRecord]) -> dict[str, float]:
    """Compare each worker's tasks with the median worker's tasks of the same function."""
    seconds: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        seconds[record.function][record.worker].append(record.compute)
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
