"""Wait for tasks without ever waiting for good: Dask would, on a cluster with no workers."""

import asyncio
import concurrent.futures
import time
import warnings
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from distributed import Client, Future, KilledWorker, as_completed

from hnn_dist import progress
from hnn_dist.cluster import internals
from hnn_dist.errors import ClusterError

T = TypeVar("T")

SECONDS_BETWEEN_GLANCES = 0.1
SECONDS_BETWEEN_ROLL_CALLS = 1.0


def watch(
    client: Client,
    work: Coroutine[Any, Any, T],
    glance: Callable[[], None],
    roll_call: Callable[[], None],
    interval: float = SECONDS_BETWEEN_GLANCES,
) -> T:
    """Run ``work`` on the client's event loop, calling back from this thread until it is done.

    ``glance`` is called at each ``interval``. ``roll_call`` raises if the wait is hopeless.
    """
    running = asyncio.run_coroutine_threadsafe(work, internals.event_loop(client))
    called = time.monotonic()
    try:
        while not concurrent.futures.wait([running], interval).done:
            glance()
            if time.monotonic() - called > SECONDS_BETWEEN_ROLL_CALLS:
                roll_call()
                called = time.monotonic()
        return running.result()
    except KilledWorker as error:
        raise ClusterError(
            f"the task {error.task} was running on {error.allowed_failures + 1} workers when they "
            f"died, last on {error.last_worker.address}. They probably ran out of memory: lower "
            "--memory and run the same command again to resume"
        ) from error
    except concurrent.futures.CancelledError as error:
        roll_call()
        raise ClusterError(
            f"the scheduler cancelled the work ({error}). Run the same command again to resume"
        ) from error
    finally:
        running.cancel()


async def values(client: Client, futures: Sequence[Future]) -> tuple[list[Any], float]:
    """Return the values of tasks, and the seconds from their completion to their arrival."""
    await completion(client, futures)  # Dask's gather logs tracebacks if cancelled while it waits
    started = time.perf_counter()
    return await client.gather(list(futures), asynchronous=True), time.perf_counter() - started


async def completion(client: Client, futures: Sequence[Future]) -> None:
    """Return when the tasks are done, or raise the first error among them."""
    async for future in as_completed(futures, loop=client.loop):
        if future.status in ("error", "cancelled"):
            await client.gather([future], asynchronous=True)


@contextmanager
def large_tasks() -> Iterator[None]:
    """Dask advises scattering large arguments, but scattered data is lost with its worker."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


@contextmanager
def tally(
    label: str, futures: Sequence[Future], *, release: bool = False
) -> Iterator[Callable[[], None]]:
    """Give a function that reports the tasks that are newly done, and may let go of them."""
    pending = list(futures)

    def glance() -> None:
        nonlocal pending
        waiting = []
        for future in pending:
            if future.status != "finished":
                waiting.append(future)
            elif release:
                future.release()
        advance(len(pending) - len(waiting))
        pending = waiting

    with progress.track(label, len(pending)) as advance:
        yield glance
        advance(len(pending))
