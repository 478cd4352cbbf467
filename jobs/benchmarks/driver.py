"""What a job asks of its driver: the time in which the workers wait for it, and its memory."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import psutil

import hnn_dist
from hnn_dist.bench.results import PeakMemory, Row, drop_checkpoints
from hnn_dist.cli.commands import translate
from hnn_dist.cluster.connect import connect
from hnn_dist.cluster.context import Context
from hnn_dist.cluster.executor import Remote, Runtime
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.cluster.timings import covered
from hnn_dist.options import build
from hnn_dist.retrieval.exact import layout, matrix, passes
from hnn_dist.retrieval.exact.placed import row_numbers
from hnn_dist.retrieval.exact.sketch import Stepped
from hnn_dist.retrieval.matches import Matches

ERRORS = (0.8, 0.2, 0.03, 0.006, 0.0015, 0.0004)
"""Of the passes that are stood in for: about those of real words."""
SECONDS_A_PAIR = 1.2e-12
"""The estimate for a sweep on one H100, which the stand-in sleeps."""

LAZY_DIMENSION = 32
_CHUNK_ROWS = 100_000
_CHECKED_ROWS = 200


def time_alone(out: Path, files: Sequence[Path]) -> list[Row]:
    """Run the default ``translate`` with a stand-in for its passes, and time each stage.

    The driver is alone whenever no worker runs a task, whichever of its threads is busy, or if it
    waits for the disk. No faster worker, and no further one, shortens that time.
    """
    drop_checkpoints(out)
    given = dict(zip(("source", "target", "train", "test"), files, strict=True))
    options = build(
        translate.Options, given | {"out": out, "solver": "sketch", "keep_tiles": "never"}
    )
    clock, errors = _StageClock(), iter(ERRORS)

    def take_step(
        runtime: Runtime, shares: Any, step: Any, bias: Remote, *_: Any, rows: int, **__: Any
    ) -> Any:
        runtime.wait(shares, "pass")
        error, (after,) = next(errors), runtime.gather([runtime.submit(np.copy, bias)])
        return Stepped(error, None if error == ERRORS[-1] else after, np.zeros(rows)), 1

    def shares(self: matrix.DistanceMatrix, bias: Remote, _: float, ask: passes.Ask) -> Any:
        arguments = bias, self.runtime.share(ask), self.runtime.slots
        return self.runtime.map(_sweep, self.operands.spans, *arguments)

    with (
        patch.object(matrix, "take_step", take_step),
        patch.object(matrix.DistanceMatrix, "_shares", shares),
        patch.dict(layout.MOST_PAIRS, cpu=layout.MOST_PAIRS["cuda"]),  # a GPU's tasks are few
        clock.attached(),
    ):
        translate.run(options)
    return clock.rows()


def _sweep(span: slice, bias: np.ndarray, ask: passes.Ask, slots: int) -> passes.Share:
    """Take a GPU's time, and give matches of the true size."""
    rows, rng = row_numbers(span), np.random.default_rng(span.start)
    time.sleep(SECONDS_A_PAIR * len(rows) * len(bias) * slots)
    chances = rng.random((len(rows), ask.k), np.float32)
    found = Matches(rows, rng.integers(len(bias), size=chances.shape), -chances, chances)
    return passes.Share(np.empty(0), np.empty(0), found=found)


class _StageClock:
    """Sets the stages beside the scheduler's record of tasks. The worker shares their clock."""

    def __init__(self) -> None:
        self._turns = [("other", time.time(), time.thread_time())]
        self._tasks: list[tuple[float, float]] = []

    @contextmanager
    def attached(self) -> Iterator[None]:
        stage, start, close = Context.stage, Runtime.__init__, Runtime.close

        @contextmanager
        def timed_stage(context: Context, name: str) -> Iterator[None]:
            outer = self._switch(name)
            with stage(context, name):
                yield
            self._switch(outer)

        def start_recording(runtime: Runtime, *arguments: Any) -> None:
            start(runtime, *arguments)
            runtime.client.get_task_stream()

        def read_and_close(runtime: Runtime) -> None:
            spans = (s for task in runtime.client.get_task_stream() for s in task["startstops"])
            self._tasks += [(s["start"], s["stop"]) for s in spans if s["action"] == "compute"]
            close(runtime)

        with (
            patch.object(Context, "stage", timed_stage),
            patch.multiple(Runtime, __init__=start_recording, close=read_and_close),
        ):
            yield
        self._switch("other")

    def rows(self) -> list[Row]:
        seconds: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))
        for (name, start, cpu), (_, stop, later) in pairwise(self._turns):
            busy = covered((max(a, start), min(b, stop)) for a, b in self._tasks)
            seconds[name] += stop - start - busy, later - cpu, stop - start
        seconds["total"] = np.sum(list(seconds.values()), axis=0)
        columns = "driver alone s", "driver's thread, CPU s", "wall s"
        return [
            {"stage": name} | dict(zip(columns, each.tolist(), strict=True))
            for name, each in seconds.items()
        ]

    def _switch(self, stage: str) -> str:
        self._turns.append((stage, time.time(), time.thread_time()))
        return self._turns[-2][0]


class _DriverMemory(PeakMemory):
    """This process alone, which holds the scheduler too."""

    def _read(self) -> None:
        self.bytes = max(self.bytes, psutil.Process().memory_info().rss)


def memory_when_lazy(out: Path, words: int) -> Row:
    """Fit two Dask arrays on two worker processes, save the model, and search some lazy queries."""
    import dask.array as da

    shape, chunks = (words, LAZY_DIMENSION), (_CHUNK_ROWS, -1)
    sources, noise = (
        da.random.default_rng(seed).standard_normal(shape, chunks=chunks, dtype=np.float32)
        for seed in (0, 1)
    )
    out.mkdir(parents=True, exist_ok=True)
    with (
        TemporaryDirectory(dir=out) as scratch,
        connect(ClusterOptions(workers=2)) as runtime,
        _DriverMemory() as peak,
    ):
        started, client = time.perf_counter(), runtime.client
        model = hnn_dist.fit(sources, sources + noise / 5, approximate=True, client=client)
        model.save(scratch)
        found = model.search(sources[:_CHECKED_ROWS], k=1, client=client)
        right = np.mean(found.indices[:, 0] == found.rows)
        seconds = time.perf_counter() - started
    names = sum(
        8 + word.__sizeof__() for side in (model.source_words, model.target_words) for word in side
    )
    return {
        "words": words,
        "job s": seconds,
        "driver's peak GB": peak.bytes / 1e9,
        "its words GB": names / 1e9,
        "without them GB": (peak.bytes - names) / 1e9,
        "P@1": 100 * float(right),
    }
