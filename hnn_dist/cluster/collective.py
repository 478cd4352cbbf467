"""The driver's side of a team: start the members, hear them, and end them all if one fails."""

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

from hnn_dist.cluster import errands, member, waiting
from hnn_dist.cluster.communicator import CommunicatorError
from hnn_dist.cluster.workers import Workers

T = TypeVar("T")

SECONDS_TO_HEAR = 0.02
SECONDS_TO_NOTICE = 4
"""Reports and roll calls take up this much of the timeout."""


class CollectiveDriver:
    """One team on the first ``size`` of the workers, or on all if they are fewer.

    A ``brief`` team does without NCCL, which would take longer to set up than its work does.
    """

    def __init__(self, client: Client, workers: Workers, size: int, brief: bool = False) -> None:
        workers.await_any()
        # Neighbouring ranks exchange the most, so they should share a host.
        chosen = sorted(workers.fit, key=lambda address: workers.fit[address].host)[:size]
        cards = {workers.devices.places.get(address) for address in chosen}
        self._client, self._workers = client, workers
        self._group = member.Group(
            name=f"team-{uuid.uuid4().hex}",
            addresses=tuple(chosen),
            ids=tuple(workers.fit[address].id for address in chosen),
            device=workers.devices.kind,
            timeout=workers.timeout,
            nccl=len(cards) == len(chosen) > 1 and workers.trusts_nccl and not brief,
            one_host=len({workers.fit[address].host for address in chosen}) == 1,
        )
        self._patience = max(workers.timeout - SECONDS_TO_NOTICE, workers.timeout / 2)
        self._tasks: list[Future] = []
        self._reports: deque[tuple[float, tuple[int, str, Any]]] = deque()
        self._states = dict.fromkeys(chosen, member.WORKING)  # as is one that has yet to start
        self._changed = time.monotonic()
        self._silent: set[str] = set()
        self._trouble = ""

    def run(
        self,
        function: Callable[..., T],
        arguments: Callable[[int, int], Sequence[Any]],
        hear: Callable[[int, Any], None],
    ) -> list[T]:
        client, group = self._client, self._group
        client.subscribe_topic(group.name, self._reports.append)
        try:
            for rank, address in enumerate(group.addresses):
                args = (group, rank, function, *arguments(rank, len(group.addresses)))
                key = f"{funcname(function)}-{group.name}-{rank}"
                with waiting.large_tasks():
                    task = client.submit(member.serve, *args, key=key, workers=[address], retries=0)
                self._tasks.append(task)
            results = waiting.values(client, self._tasks)
            glance = partial(self._hear, hear)
            return waiting.watch(client, results, glance, self._roll_call, SECONDS_TO_HEAR)[0]
        except CommunicatorError:
            self._workers.refresh()
            if group.nccl and self._workers.fit.keys() >= set(group.addresses):
                self._workers.trusts_nccl = False
            raise
        finally:
            while self._tasks:
                self._tasks.pop().release()  # the member sees that it is unwanted, and stops
            with suppress(Exception):  # Dask raises no narrower one if the scheduler is gone
                client.unsubscribe_topic(group.name)
            self._hear(hear)

    def _hear(self, hear: Callable[[int, Any], None]) -> None:
        while self._reports:
            rank, kind, value = self._reports.popleft()[1]
            address = self._group.addresses[rank]
            if kind == "event":
                reports, self._reports = self._reports, deque()  # one that raises hears no more
                if not isinstance(event := pickle.loads(value), errands.Errand):
                    hear(rank, event)
                elif self._tasks:  # and not after the team has ended
                    errands.run(event, partial(self._call, address))
                self._reports = reports
            elif kind == "state":
                self._states[address], self._changed = value, time.monotonic()
            else:
                self._trouble = f": {address} {value}"

    def _call(self, address: str, function: Callable[..., T], *args: Any) -> T:
        """Call a function in a member's process. The team is not stalled while it is served."""

        async def call() -> T:
            return (await self._client.run(function, *args, workers=[address]))[address]

        def glance() -> None:
            self._changed = time.monotonic()

        glance()
        try:
            return waiting.watch(self._client, call(), glance, self._roll_call)
        except OSError as error:
            raise CommunicatorError(f"the team has lost the worker at {address}") from error

    def _roll_call(self) -> None:
        group, workers = self._group, self._workers
        workers.roll_call()
        # Twice running, since all seem silent to a scheduler that has itself been suspended.
        before, self._silent = self._silent, workers.silent(group.addresses, self._patience)
        workers.set_aside(before & self._silent, "does not answer")
        states = self._states | {
            address: member.WAITING
            for address, task in zip(group.addresses, self._tasks, strict=True)
            if task.done()
        }
        stalled = (
            member.WORKING not in states.values()
            and member.WAITING in states.values()
            and not all(task.done() for task in self._tasks)
            and time.monotonic() - self._changed > self._patience
        )
        if stalled:
            idle = [address for address, state in states.items() if state == member.IDLE]
            workers.set_aside(idle, "is stuck")
        if lost := [address for address in group.addresses if address not in workers.fit]:
            raise CommunicatorError(f"the team has lost the worker at {lost[0]}")
        if stalled:
            raise CommunicatorError(
                f"all members of the team are waiting for others{self._trouble}"
            )
