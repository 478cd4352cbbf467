"""The driver's side of a team: start the members, hear them, and end them all if one fails."""

import pickle
import time
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from dask.utils import funcname
from distributed import Client, Future

from hnn_dist.runtime import member, waiting
from hnn_dist.runtime.team import TeamBroken
from hnn_dist.runtime.workers import Workers

T = TypeVar("T")


class Muster:
    """One team on the first ``size`` of the workers, or on all if they are fewer."""

    def __init__(self, client: Client, workers: Workers, size: int) -> None:
        workers.await_any()
        # Neighbouring ranks exchange the most, so they should share a host.
        chosen = sorted(workers.fit, key=lambda address: workers.fit[address].host)[:size]
        self._client, self._workers = client, workers
        self._roster = member.Roster(
            name=f"team-{uuid.uuid4().hex}",
            addresses=tuple(chosen),
            ids=tuple(workers.fit[address].id for address in chosen),
            device=workers.devices.kind,
            timeout=workers.timeout,
        )
        self._tasks: list[Future] = []
        self._reports: deque[tuple[float, tuple[int, str, Any]]] = deque()
        self._states = dict.fromkeys(chosen, member.WORKING)  # as is one that has yet to start
        self._changed = time.monotonic()
        self._trouble = ""

    def run(
        self,
        function: Callable[..., T],
        arguments: Callable[[int, int], Sequence[Any]],
        hear: Callable[[int, Any], None],
    ) -> list[T]:
        client, roster = self._client, self._roster
        client.subscribe_topic(roster.name, self._reports.append)
        try:
            for rank, address in enumerate(roster.addresses):
                args = (roster, rank, function, *arguments(rank, len(roster.addresses)))
                key = f"{funcname(function)}-{roster.name}-{rank}"
                with waiting.large_tasks():
                    task = client.submit(member.serve, *args, key=key, workers=[address], retries=0)
                self._tasks.append(task)
            results = waiting.values(client, self._tasks)
            return waiting.watch(client, results, lambda: self._hear(hear), self._roll_call)[0]
        finally:
            for task in self._tasks:
                task.release()  # the member sees that nobody wants its result, and stops
            with suppress(Exception):  # Dask raises no narrower one if the scheduler is gone
                client.unsubscribe_topic(roster.name)
            self._hear(hear)

    def _hear(self, hear: Callable[[int, Any], None]) -> None:
        while self._reports:
            rank, kind, value = self._reports.popleft()[1]
            address = self._roster.addresses[rank]
            if kind == "event":
                hear(rank, pickle.loads(value))
            elif kind == "state":
                self._states[address], self._changed = value, time.monotonic()
            else:
                self._trouble = f": {address} {value}"

    def _roll_call(self) -> None:
        roster, workers = self._roster, self._workers
        workers.roll_call()
        workers.set_aside(workers.silent(roster.addresses), "does not answer")
        states = self._states | {
            address: member.WAITING
            for address, task in zip(roster.addresses, self._tasks, strict=True)
            if task.done()
        }
        stalled = (
            member.WORKING not in states.values()
            and member.WAITING in states.values()
            and time.monotonic() - self._changed > roster.timeout
        )
        if stalled:
            idle = [address for address, state in states.items() if state == member.IDLE]
            workers.set_aside(idle, "is stuck")
        if lost := [address for address in roster.addresses if address not in workers.fit]:
            raise TeamBroken(f"the team has lost the worker at {lost[0]}")
        if stalled:
            raise TeamBroken(f"all members have waited for {roster.timeout:g} s{self._trouble}")
