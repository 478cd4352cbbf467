"""Timing, and the table and JSON file that every benchmark ends with."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, Self, TypeVar

import psutil

from hnn_dist.formats.stored.report import write_report
from hnn_dist.report.terminal import table
from hnn_dist.runtime.machine import hardware, versions

T = TypeVar("T")


def timed(work: Callable[[], T], repeats: int = 1) -> tuple[float, T]:
    """Return the shortest wall time of ``work`` and its last result."""
    best = float("inf")
    for _ in range(repeats):
        started = time.perf_counter()
        result = work()
        best = min(best, time.perf_counter() - started)
    return best, result


class PeakMemory:
    """Samples the resident bytes of this process and its children; the most is in ``bytes``."""

    def __enter__(self) -> Self:
        self.bytes = 0
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._sample, daemon=True)
        self._thread.start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._stop.set()
        self._thread.join()

    def _sample(self) -> None:
        me = psutil.Process()
        while True:
            try:
                family = [me, *me.children(recursive=True)]
                self.bytes = max(self.bytes, sum(each.memory_info().rss for each in family))
            except psutil.NoSuchProcess:
                continue  # a child ended while it was being read
            if self._stop.wait(0.1):
                return


def publish(
    out: Path, name: str, tables: Mapping[str, Sequence[Mapping[str, Any]]], **facts: Any
) -> None:
    """Print the tables, and write them with ``facts`` and the hardware to ``out/name.json``."""
    for title, rows in tables.items():
        print(f"\n{title}\n\n{table(rows)}")
    out.mkdir(parents=True, exist_ok=True)
    machine = {"hardware": hardware(), "versions": versions()}
    write_report(out / f"{name}.json", machine | facts | {"tables": tables})
