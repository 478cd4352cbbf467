"""What the benchmarks share: timing, running a command, and writing tables and a JSON file."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from hnn_dist.cluster.resources import hardware, versions
from hnn_dist.errors import InputError
from hnn_dist.io.stored.folder import open_folder
from hnn_dist.io.stored.guard import Guard
from hnn_dist.io.stored.report import read_report
from hnn_dist.locations import Location
from hnn_dist.options import inputs_of
from hnn_dist.report.elements import table

T = TypeVar("T")
Row = dict[str, Any]


def timed(work: Callable[[], T], repeats: int = 1) -> tuple[float, T]:
    """Return the shortest wall time of ``work`` and its last result."""
    best = float("inf")
    for _ in range(repeats):
        started = time.perf_counter()
        result = work()
        best = min(best, time.perf_counter() - started)
    return best, result


def run_command(out: Path, *arguments: object) -> dict[str, Any]:
    """Run ``hnn-dist ARGUMENTS --out OUT`` in a new process, and return its report.

    ``out`` must be new, or the command may resume from a checkpoint in it.
    """
    words = [*map(str, arguments)]
    command = [sys.executable, "-m", "hnn_dist", *words, "--out", str(out)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise InputError(
            f"`hnn-dist {' '.join(words)}` exited with {done.returncode}:\n{done.stderr.strip()}"
        )
    return read_report(out)


def require_writable(options: Any, name: str, *figures: str) -> None:
    """Refuse to start if ``name.json`` or ``figures`` would replace a file of the user's."""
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
