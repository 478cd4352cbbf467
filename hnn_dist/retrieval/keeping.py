"""Keep the vectors of the shared space for the model. The solver does not wait for that."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, wait
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from hnn_dist.cluster.executor import Runtime
from hnn_dist.cluster.rows import SMALL_BYTES, LazyRows
from hnn_dist.io.stored.model_file import Side, in_memory, write_sides
from hnn_dist.io.threads import in_background

_SECONDS_TO_STOP = 5


@contextmanager
def writing(
    runtime: Runtime, file: Path, sides: Sequence[Side]
) -> Iterator[Callable[[], list[Side]]]:
    """Start a model file in a thread. Give a function that waits, and returns its sides."""
    unwanted = threading.Event()

    def go_on() -> None:
        if unwanted.is_set():
            raise CancelledError

    def written() -> list[Side]:
        while not wait([stored], 1).done:
            runtime.remaining()  # rows that are on the workers never come if all have left
        return [replace(side, rows=rows) for side, rows in zip(sides, stored.result(), strict=True)]

    stored = in_background(write_sides, file, sides[0], sides[1], go_on)
    try:
        yield written
    finally:
        unwanted.set()
        wait([stored], _SECONDS_TO_STOP)


def outlasting(runtime: Runtime, side: Side, *, own_cluster: bool) -> Side:
    """Return a side that needs neither the job nor its input files.

    A large Dask array stays one, unless it would go with the job's own cluster.
    """
    raw = side.rows.rows
    if isinstance(raw, np.ndarray) and not side.projection:
        return replace(side, rows=raw)
    lazy = isinstance(raw, LazyRows) and raw.client is runtime.client
    if lazy and raw.array.nbytes > SMALL_BYTES and not (own_cluster and raw.owners()):
        return side
    return replace(side, rows=in_memory(side.rows))
