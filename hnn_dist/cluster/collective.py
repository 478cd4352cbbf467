"""A collective on the driver: start the ranks, pass on their events, abort all if one fails."""

import pickle
import time
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from dask.utils import funcname
from distributed import Client, Future

from hnn_dist.cluster import waiting
from hnn_dist.cluster.communicator import CommunicatorError, Request, serve
from hnn_dist.cluster.rank import IDLE, WAITING, WORKING, Group, run_rank
from hnn_dist.cluster.workers import Workers

T = TypeVar("T")

EVENT_POLL_SECONDS = 0.02
SECONDS_TO_NOTICE = 4
"""The delay of state reports and health checks, which counts towards the timeout."""


class CollectiveDriver:
    """Runs one collective function on the first ``size`` of the workers, or on all if fewer.

    ``brief`` keeps to Dask's connections, for work that takes less time than setting up others.
    """

    def __init__(self, client: Client, workers: Workers, size: int, brief: bool = False) -> None:
        workers.await_any()
        # Neighbouring ranks exchange the most, so they should share a host.
        chosen = sorted(workers.usable, key=lambda address: workers.usable[address].host)[:size]
        cards = {workers.devices.places.get(address) for address in chosen}
        one_host = len({workers.usable[address].host for address in chosen}) == 1
        self._client, self._workers, device = client, workers, workers.devices.kind
        self._group = Group(
            name=f"collective-{uuid.uuid4().hex}",
            addresses=tuple(chosen),
            ids=tuple(workers.usable[address].id for address in chosen),
            device=device,
            timeout=workers.timeout,
            nccl=len(cards) == len(chosen) > 1 and workers.trusts_nccl and not brief,
            one_host=one_host,
            unix_sockets=one_host and len(chosen) > 1 and device == "cpu" and not brief,
        )
        self._patience = max(workers.timeout - SECONDS_TO_NOTICE, workers.timeout / 2)
        self._tasks: list[Future] = []
        self._reports: deque[tuple[float, tuple[int, str, Any]]] = deque()
        self._states = dict.fromkeys(chosen, WORKING)  # as is one that has yet to start
        self._changed = time.monotonic()
        self._silent: set[str] = set()
        self._unreachable = ""

    def run(
        self,
        function: Callable[..., T],
        arguments: Callable[[int, int], Sequence[Any]],
        on_event: Callable[[int, Any], None],
    ) -> list[T]:
        """Return each rank's result. ``Runtime.run_collective`` describes the arguments."""
        client, group = self._client, self._group
        client.subscribe_topic(group.name, self._reports.append)
        try:
            for rank, address in enumerate(group.addresses):
                args = (group, rank, function, *arguments(rank, len(group.addresses)))
                key = f"{funcname(function)}-{group.name}-{rank}"
                with waiting.large_tasks():
                    task = client.submit(run_rank, *args, key=key, workers=[address], retries=0)
                self._tasks.append(task)
            results = waiting.values(client, self._tasks)
            poll = partial(self._dispatch, on_event)
            return waiting.run_polling(
                client, results, poll, self._check_health, EVENT_POLL_SECONDS
            )
        except CommunicatorError:
            self._workers.refresh()
            if group.nccl and self._workers.usable.keys() >= set(group.addresses):
                self._workers.trusts_nccl = False
            raise
        finally:
            while self._tasks:
                self._tasks.pop().release()  # the rank sees the cancellation, and stops
            with suppress(Exception):  # Dask raises no narrower one if the scheduler is gone
                client.unsubscribe_topic(group.name)
            self._dispatch(on_event)

    def _dispatch(self, on_event: Callable[[int, Any], None]) -> None:
        while self._reports:
            rank, kind, value = self._reports.popleft()[1]
            address = self._group.addresses[rank]
            if kind == "event":
                # Put back below, so that a callback that raises gets no further events.
                reports, self._reports = self._reports, deque()
                if not isinstance(event := pickle.loads(value), Request):
                    on_event(rank, event)
                elif self._tasks:  # not once the collective has ended
                    serve(event, partial(self._call, address))
                self._reports = reports
            elif kind == "state":
                self._states[address], self._changed = value, time.monotonic()
            else:
                self._unreachable = f": {address} {value}"

    def _call(self, address: str, function: Callable[..., T], *args: Any) -> T:
        """Call a function in a rank's process. The time that it takes is not a stall."""

        async def call() -> T:
            return (await self._client.run(function, *args, workers=[address]))[address]

        def poll() -> None:
            self._changed = time.monotonic()

        poll()
        try:
            return waiting.run_polling(self._client, call(), poll, self._check_health)
        except OSError as error:
            raise CommunicatorError(f"the communicator has lost the worker at {address}") from error

    def _check_health(self) -> None:
        """Raise if a worker is lost or silent, or if no rank has worked for the timeout."""
        group, workers = self._group, self._workers
        workers.check_health()
        # Twice running, since all seem silent to a scheduler that has itself been suspended.
        before, self._silent = self._silent, workers.silent(group.addresses, self._patience)
        workers.exclude(before & self._silent, "does not answer")
        states = self._states | {
            address: WAITING
            for address, task in zip(group.addresses, self._tasks, strict=True)
            if task.done()
        }
        stalled = (
            WORKING not in states.values()
            and WAITING in states.values()
            and not all(task.done() for task in self._tasks)
            and time.monotonic() - self._changed > self._patience
        )
        if stalled:
            idle = [address for address, state in states.items() if state == IDLE]
            workers.exclude(idle, "is stuck")
        if lost := [address for address in group.addresses if address not in workers.usable]:
            raise CommunicatorError(f"the communicator has lost the worker at {lost[0]}")
        if stalled:
            raise CommunicatorError(f"all ranks are waiting for others{self._unreachable}")
