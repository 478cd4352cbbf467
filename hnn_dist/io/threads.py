"""Threads for files: work on the pieces of one in order, or leave a job to the background."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

MOST_THREADS = 8
"""More would only wait for the one thread that writes."""


def in_threads(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Yield ``function(item)`` in order, a few ahead. The function should release the GIL.

    The first item is done in this thread, with whatever that imports or compiles.
    """
    yield from map(function, items[:1])
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = min(cores or 1, MOST_THREADS)
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads, "hnn-dist-file") as pool:
        for item in items[1:]:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def in_background(function: Callable[..., R], *args: Any) -> Future[R]:
    """Start ``function(*args)`` in a thread of its own."""
    thread = ThreadPoolExecutor(1, "hnn-dist-background")
    started = thread.submit(function, *args)
    thread.shutdown(wait=False)
    return started
