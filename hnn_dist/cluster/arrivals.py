"""Wait for workers in such a way that an adaptive cluster starts them."""

import math
import time
import uuid
from collections.abc import Callable, Mapping

from distributed import Client, Future

SECONDS_BETWEEN_LOOKS = 0.05
SECONDS_BEFORE_ASKING = 0.5
TASKS_FOR_A_THREAD = 10
"""Dask expects half a second of a task that it has never run, and wants a thread for each five."""
MOST_TASKS = 5000


def await_workers(
    client: Client, present: Callable[[], Mapping[str, int]], wanted: int, timeout: float = math.inf
) -> list[str]:
    """Give the addresses of the workers, once there are ``wanted`` or the time is up.

    ``present`` gives the threads of each. An adaptive cluster grows only for tasks, so it is shown
    a backlog that needs so many workers. None can run those tasks, which are then withdrawn.
    """
    started = asked = time.monotonic()
    backlog: list[Future] = []
    try:
        while len(threads := present()) < wanted and time.monotonic() - started < timeout:
            if time.monotonic() - asked > SECONDS_BEFORE_ASKING:
                due = TASKS_FOR_A_THREAD * wanted * min(threads.values(), default=1)
                backlog += _unrunnable(client, min(due, MOST_TASKS) - len(backlog))
                asked = time.monotonic()
            time.sleep(SECONDS_BETWEEN_LOOKS)
        return sorted(threads)
    finally:
        for task in backlog:
            task.release()


def _unrunnable(client: Client, count: int) -> list[Future]:
    batch = uuid.uuid4().hex
    keys = [f"await-workers-{batch}-{i}" for i in range(count)]
    return client.map(int, range(count), key=keys, resources={batch: 1}) if keys else []
