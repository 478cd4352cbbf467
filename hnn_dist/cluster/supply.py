"""Get rows of any kind to the tasks that need them. ``rows.py`` lists the kinds."""

import pickle
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from distributed import Client, Future, futures_of

from hnn_dist import progress
from hnn_dist.cluster.rows import LazyRows, Portion, View, digest, locate_rows, take
from hnn_dist.kernels.arrays import SCANNED_ROWS, Rows
from hnn_dist.kernels.tiles import slices

T = TypeVar("T")

BLOCK_BYTES = 16 << 20
"""Rows are sent in blocks of this size. Those that fill less than one travel with each task."""
BLOCKS_UNDER_WAY = 4
_BANDS_A_TASK = 16


class Tasks(Protocol):
    """What a supply needs of its runtime."""

    client: Client

    @property
    def slots(self) -> int: ...
    def on_cores(self) -> "Tasks": ...
    def sees(self, path: Path) -> bool: ...
    def submit(self, function: Callable[..., Any], *args: Any, home: int | None) -> Future: ...
    def anywhere(self, function: Callable[..., Any], calls: Sequence[tuple]) -> list[Future]: ...
    def gather(self, remotes: Sequence[Future], label: str) -> list[Any]: ...
    def wait(self, remotes: Sequence[Future]) -> None: ...


class Blocks(NamedTuple):
    """Consecutive rows on the workers."""

    heights: list[int]
    remotes: list[Future]


class Supply:
    """The rows of one runtime's tasks. Blocks stay on the workers for as long as their rows exist.

    A block that is sent is the result of a task, so the scheduler keeps its bytes, and refills a
    lost worker from them.
    """

    def __init__(self, runtime: Tasks, *, in_process: bool) -> None:
        self._runtime, self._in_process = runtime, in_process
        self._sees = cache(runtime.sees)
        self._held: dict[int, Blocks] = {}

    def portion(self, rows: Rows, span: slice | np.ndarray) -> Portion:
        """Return ``rows[span]`` as a task's argument. No other rows reach that task's worker."""
        if isinstance(rows, View):
            raw = self.portion(rows.rows, span)
            return raw._replace(functions=(*raw.functions, rows.function))
        if isinstance(span, slice):
            span = slice(*span.indices(rows.shape[0])[:2])
        if self.read_by_workers(rows):
            return Portion([rows], span)
        whole = slice(0, Portion([], span).size)
        if not (blocks := self.hold(rows)):
            return Portion([rows[span]], whole)
        places, order = locate_rows(blocks.heights, span)
        # Even a whole block is taken, so that its copies go when the portion does.
        pieces = self._runtime.anywhere(take, [(blocks.remotes[i], index) for i, index in places])
        return Portion(pieces, whole if order is None else order)

    def hold(self, rows: Rows) -> Blocks | None:
        """Put rows on the workers, unless they are there, or tasks get them in another way."""
        if isinstance(rows, View):
            return self.hold(rows.rows)
        if id(rows) not in self._held:
            if isinstance(rows, LazyRows):
                self._held[id(rows)] = self._computed(rows) or self._sent(rows)
            elif self.read_by_workers(rows) or self._in_process or _height(rows) > rows.shape[0]:
                return None
            else:
                self._held[id(rows)] = self._sent(rows)
            weakref.finalize(rows, self._held.pop, id(rows), None)
        return self._held[id(rows)]

    def scan(self, function: Callable[[np.ndarray], T], rows: Rows) -> Iterator[T]:
        """Give ``function`` of each band of ``SCANNED_ROWS`` rows, in order, using every core."""
        if rows.shape[0] <= SCANNED_ROWS:
            return iter([function(rows[:])])
        runtime = self._runtime.on_cores()
        bands = min(-(-rows.shape[0] // (SCANNED_ROWS * runtime.slots)), _BANDS_A_TASK)
        spans = slices(rows.shape[0], bands * SCANNED_ROWS)
        tasks = runtime.anywhere(_scan, [(function, self.portion(rows, span)) for span in spans])
        return chain.from_iterable(runtime.gather(tasks, "reading vectors"))

    def close(self) -> None:
        self._held.clear()

    def read_by_workers(self, rows: Rows) -> bool:
        """Say whether the rows are at a URL, or in a file that every worker sees."""
        path = getattr(rows, "path", None)
        return self._sees(path) if isinstance(path, Path) else path is not None

    def _computed(self, rows: LazyRows) -> Blocks | None:
        """Give None for an array that only this process can compute."""
        client = self._runtime.client
        if rows.owners() - {client}:
            return None
        try:
            array = rows.keep_on(client)
        except (TypeError, pickle.PicklingError):  # such as one that reads an open file
            return None
        by_key = {future.key: future for future in futures_of(array)}
        remotes = [by_key[key] for (key,) in array.__dask_keys__()]
        digests = self._runtime.anywhere(digest, list(zip(remotes)))
        rows.expect(self._runtime.gather(digests, "computing vectors"))
        return Blocks(list(array.chunks[0]), remotes)

    def _sent(self, rows: Rows) -> Blocks:
        spans, runtime = slices(rows.shape[0], _height(rows)), self._runtime
        remotes: list[Future] = []
        with progress.track("sending vectors", len(spans)) as advance:
            for home, span in enumerate(spans):
                remotes.append(runtime.submit(np.asarray, rows[span], home=home))
                if home >= BLOCKS_UNDER_WAY:  # or all would queue in this process
                    runtime.wait([remotes[home - BLOCKS_UNDER_WAY]])
                advance(1)
        return Blocks([span.stop - span.start for span in spans], remotes)


def _height(rows: Rows) -> int:
    return max(BLOCK_BYTES // (4 * rows.shape[1]), 1)


def _scan(function: Callable[[np.ndarray], T], portion: Portion) -> list[T]:
    return [function(band) for band in portion.bands(SCANNED_ROWS)]
