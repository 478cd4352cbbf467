"""Run the benchmark's stages so that one that fails, crashes or hangs spares the rest."""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, TypeAlias

import psutil

from hnn_dist.bench.results import Row, timed
from hnn_dist.kernels.arrays import module_for

OK, FAILED, SKIPPED = "ok", "FAILED", "skipped"


@dataclass(frozen=True)
class Setup:
    """What every stage is told. ``sizes`` ascend, and ``scratch`` is a folder for files."""

    device: str
    sizes: tuple[int, ...]
    dimension: int
    seed: int
    scratch: str = ""

    @property
    def xp(self) -> Any:
        return module_for(self.device)

    def seconds(self, work: Callable[[], object], repeats: int = 2) -> float:
        """Return the best time of ``work`` on this process's device, after one run to compile."""

        def finished() -> None:
            work()
            if self.device == "cuda":
                self.xp.cuda.Device().synchronize()

        finished()
        return timed(finished, repeats)[0]


Stage: TypeAlias = Callable[[Setup], Iterator[Row]]


def attempt(labels: Row, measure: Callable[..., Row], *args: Any) -> Row:
    """Return the row that ``measure(*args)`` gives, or one that says why there is none."""
    try:
        found = measure(*args)
    except Exception as error:
        found = failure(f"{type(error).__name__}: {error}")
    return labels | found | {"status": found.get("status", OK)}


def failure(reason: str) -> Row:
    return {"status": f"{FAILED}: {' '.join(reason.split())[:300]}"}


def skip(reason: str) -> Row:
    return {"status": f"{SKIPPED}: {reason}"}


def run_here(stage: Stage, setup: Setup) -> Iterator[Row]:
    """Yield the rows of a stage, and a last one if it raises."""
    try:
        yield from stage(setup)
    except Exception as error:
        yield failure(f"{type(error).__name__}: {error}")


def run_apart(stage: Stage, setup: Setup, seconds: float) -> Iterator[Row]:
    """Like :func:`run_here`, in a new process and within a time limit.

    After one illegal address, CUDA refuses all further work of that process.
    """
    deadline = time.monotonic() + seconds
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_serve, args=(stage, setup, sender))
    process.start()
    sender.close()
    try:
        while receiver.poll(max(deadline - time.monotonic(), 0)):
            if (row := receiver.recv()) is None:
                return
            yield row
        yield failure(f"stopped after {seconds:.0f} s")
    except EOFError:
        process.join()
        yield failure(f"its process ended with the code {process.exitcode}")
    finally:
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
        process.kill()
        process.join()
        receiver.close()


def _serve(stage: Stage, setup: Setup, sender: Connection) -> None:
    for row in run_here(stage, setup):
        sender.send(row)
    sender.send(None)
