"""Time, peak memory, and the tables and JSON file that every benchmark ends with."""

import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import psutil

from hnn_dist.cluster.machine import hardware, versions
from hnn_dist.errors import InputError
from hnn_dist.io.stored.folder import open_folder
from hnn_dist.io.stored.guard import Guard
from hnn_dist.io.stored.report import read_report
from hnn_dist.io.text import stated_encoding
from hnn_dist.locations import Location, remove
from hnn_dist.options import inputs_of
from hnn_dist.report.terminal import table

T = TypeVar("T")
Row = dict[str, Any]

_AS_THE_PAPER = ("--mapping=procrustes", "--epsilon=1/30", "--balance=1", "--csls-k=10")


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

    def __exit__(self, *error: object) -> None:
        self._stop.set()
        self._thread.join()
        self._read()  # the work may have ended between two samples

    def _sample(self) -> None:
        while not self._stop.wait(0.1):
            self._read()

    def _read(self) -> None:
        with suppress(psutil.NoSuchProcess):  # a child ended while it was being read
            family = [psutil.Process(), *psutil.Process().children(recursive=True)]
            self.bytes = max(self.bytes, sum(each.memory_info().rss for each in family))


def run_translate(out: Path, *arguments: object) -> dict[str, Any]:
    """Like :func:`run_job`, at the paper's settings."""
    return run_job(out, *arguments, *_AS_THE_PAPER)


def run_job(out: Path, *arguments: object) -> dict[str, Any]:
    """Run ``translate`` in a new process and afresh.

    Returns its report and its peak memory.
    """
    drop_checkpoints(out)
    words = [*map(str, arguments)]
    if encoding := stated_encoding():
        words += ["--encoding", encoding]
    command = [sys.executable, "-m", "hnn_dist", "translate", *words, "--out", str(out)]
    with PeakMemory() as peak:
        code = subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode
    if code:
        raise InputError(f"`hnn-dist translate {' '.join(words)}` exited with {code}")
    return read_report(out) | {"peak_bytes": peak.bytes}


def drop_checkpoints(out: Path) -> None:
    """Keep a timed ``translate`` from resuming."""
    with open_folder(Guard(out, "translate")) as folder:
        remove(folder.checkpoints)


def require_writable(options: Any, name: str, *figures: str) -> None:
    """Refuse a benchmark that could not publish ``name.json`` and its other files."""
    guard = _guard(options.out, name, inputs_of(options))
    with open_folder(guard):
        guard.require(figures)


def publish(
    out: Path,
    name: str,
    tables: Mapping[str, Sequence[Mapping[str, Any]]],
    draw: Callable[[Path], None] | None = None,
    **facts: Any,
) -> None:
    """Print the tables, and write them with ``facts`` and the hardware to ``out/name.json``.

    ``draw`` writes any other files into the folder that it is given.
    """
    for title, rows in tables.items():
        print(f"\n{title}\n\n{table(rows)}")
    with open_folder(_guard(out, name)) as folder:
        if draw:
            draw(folder.staged)
        folder.publish({"hardware": hardware(), "versions": versions(), **facts, "tables": tables})


def _guard(out: Path, name: str, inputs: Iterable[Location] = ()) -> Guard:
    return Guard(out, f"bench {name}", inputs, record=f"{name}.json")
