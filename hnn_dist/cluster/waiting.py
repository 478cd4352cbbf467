"""Wait for tasks and for workers, with health checks. Dask alone can wait for ever."""

import asyncio
import concurrent.futures
import math
import time
import uuid
import warnings
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from distributed import Client, Future, KilledWorker, as_completed

from hnn_dist import progress
from hnn_dist.cluster import internals
from hnn_dist.errors import ClusterError

T = TypeVar("T")

POLL_SECONDS = 0.1
HEALTH_CHECK_SECONDS = 1.0
WORKER_POLL_SECONDS = 0.05
BACKLOG_SECONDS = 0.5
"""How long to wait for workers before submitting tasks that make an adaptive cluster grow."""
TASKS_FOR_A_THREAD = 10
"""Dask expects half a second of a task that it has never run, and wants a thread for each five."""
MOST_TASKS = 5000


def run_polling(
    client: Client,
    work: Coroutine[Any, Any, T],
    poll: Callable[[], None],
    check_health: Callable[[], None],
    interval: float = POLL_SECONDS,
) -> T:
    """Run ``work`` on the client's event loop, calling back from this thread until it is done.

    ``poll`` is called at each ``interval``. ``check_health`` raises if the wait is hopeless.
    """
    running = asyncio.run_coroutine_threadsafe(work, internals.event_loop(client))
    called = time.monotonic()
    try:
        while not concurrent.futures.wait([running], interval).done:
            poll()
            if time.monotonic() - called > HEALTH_CHECK_SECONDS:
                check_health()
                called = time.monotonic()
        return running.result()
    except KilledWorker as error:
        raise ClusterError(
            f"the task {error.task} was running on {error.allowed_failures + 1} workers when they "
            f"died, last on {error.last_worker.address}. They probably ran out of memory: lower "
            "--memory and run the same command again to resume"
        ) from error
    except concurrent.futures.CancelledError as error:
        check_health()
        raise ClusterError(
            f"the scheduler cancelled the work ({error}). Run the same command again to resume"
        ) from error
    finally:
        running.cancel()


async def values(client: Client, futures: Sequence[Future]) -> list[Any]:
    """Return the values of tasks."""
    await completion(client, futures)  # Dask's gather logs tracebacks if cancelled while it waits
    return await client.gather(list(futures), asynchronous=True)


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
def tracking(
    label: str, futures: Sequence[Future], *, release: bool = False
) -> Iterator[Callable[[], None]]:
    """Give a function that counts newly finished tasks as progress, and may ``release`` them."""
    pending = list(futures)

    def poll() -> None:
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
        yield poll
        advance(len(pending))


def await_workers(
    client: Client, present: Callable[[], Mapping[str, int]], wanted: int, timeout: float = math.inf
) -> list[str]:
    """Give the addresses of the workers, once there are ``wanted`` or the time is up.

    ``present`` gives the threads of each. An adaptive cluster only grows for pending tasks, so a
    backlog that needs so many workers is submitted. It cannot run, and is cancelled at the end.
    """
    started = asked = time.monotonic()
    backlog: list[Future] = []
    try:
        while len(threads := present()) < wanted and time.monotonic() - started < timeout:
            if time.monotonic() - asked > BACKLOG_SECONDS:
                due = TASKS_FOR_A_THREAD * wanted * min(threads.values(), default=1)
                backlog += _unrunnable(client, min(due, MOST_TASKS) - len(backlog))
                asked = time.monotonic()
            time.sleep(WORKER_POLL_SECONDS)
        return sorted(threads)
    finally:
        for task in backlog:
            task.release()


def _unrunnable(client: Client, count: int) -> list[Future]:
    batch = uuid.uuid4().hex
    keys = [f"await-workers-{batch}-{i}" for i in range(count)]
    return client.map(int, range(count), key=keys, resources={batch: 1}) if keys else []
