"""Run a program for each block of rows against a side that is cut into shards.

A program is written once, as steps: ``on.block(function, *args)`` runs once for the block, and
``on.shards(function, *args)`` is ``function(shard, *args)`` for every shard. Their results may only
be passed to later steps. Where one worker has all shards, the program is one task. Otherwise each
step is a task, and the block is sent to the shards, which stay where they are.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from hnn_dist.cluster.placement import relay
from hnn_dist.cluster.runtime import Remote, Runtime


class Steps(Protocol):
    """What a program is given to run its steps."""

    @property
    def count(self) -> int:
        """The number of shards."""

    def block(self, function: Callable[..., Any], *args: Any) -> Any: ...

    def shards(self, function: Callable[..., Any], *args: Any) -> Iterable[Any]: ...


@dataclass(frozen=True)
class InOneTask:
    """Runs each step at once. A shard that is not held is loaded when it is needed."""

    parts: Sequence[Any]

    @property
    def count(self) -> int:
        return len(self.parts)

    def block(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(*args)

    def shards(self, function: Callable[..., Any], *args: Any) -> Iterable[Any]:
        return (function(part.load(), *args) for part in self.parts)


@dataclass(frozen=True)
class _AcrossWorkers:
    """Starts a task for each step. Those of the block prefer the worker ``home``."""

    runtime: Runtime
    parts: Sequence[Remote]
    home: int

    @property
    def count(self) -> int:
        return len(self.parts)

    def block(self, function: Callable[..., Any], *args: Any) -> Remote:
        return self.runtime.submit(function, *args, home=self.home)

    def shards(self, function: Callable[..., Any], *args: Any) -> list[Remote]:
        first = self.home % (self.runtime.workers // self.count) * self.count
        return [
            self.runtime.submit(function, part, *args, home=first + i)
            for i, part in enumerate(self.parts)
        ]


@dataclass(frozen=True)
class Shards:
    """The shards of one side, or their specs if they are not ``held`` on the workers.

    The number of held shards divides that of the workers. Each group of so many has a replica.
    """

    runtime: Runtime
    parts: Sequence[Any]
    held: bool

    def run(self, program: Callable[..., Any], *args: Any) -> Remote:
        """Start ``program(on, *args)``."""
        if self._in_one_task:
            return self.runtime.submit(_Task(program), list(self.parts), *args)
        return program(_AcrossWorkers(self.runtime, self.parts, 0), *args)

    def starmap(
        self, program: Callable[..., Any], calls: Iterable[Sequence[Any]], *args: Any
    ) -> list[Remote]:
        """Start ``program(on, rows.load(), *own, *args)`` for each ``(rows, *own)`` given."""
        runtime, parts = self.runtime, list(self.parts)
        if self._in_one_task:
            task = _Task(program, loads=True)
            return runtime.starmap(task, [(parts, *call) for call in calls], *args)
        results: list[Remote] = []
        window = runtime.workers // len(parts) * blocks_in_flight(len(parts), runtime.threads)
        for home, (rows, *own) in enumerate(calls):
            # A block starts only when an earlier one has ended, which bounds a worker's memory.
            earlier = home - window
            ended = runtime.submit(_done, results[earlier], home=earlier) if earlier >= 0 else None
            # Dask keeps a replica for as long as its original, so send short-lived copies.
            on = _AcrossWorkers(runtime, parts, home)
            copies = on.block(_load, rows, ended), *(on.block(relay, value) for value in own)
            results.append(program(on, *copies, *args))
        return results

    @property
    def _in_one_task(self) -> bool:
        return len(self.parts) == 1 or not self.held


def blocks_in_flight(shards: int, threads: int) -> int:
    """Return how many blocks one replica of the shards works on at a time.

    With more shards, their steps are shorter beside the block's own, so more blocks must overlap.
    """
    return threads * (2 + shards // 8)


class _Task:
    """A whole program as one task, under the program's name in the dashboard and the timings."""

    def __init__(self, program: Callable[..., Any], loads: bool = False) -> None:
        self._program, self._loads, self.__name__ = program, loads, program.__name__

    def __call__(self, parts: Sequence[Any], first: Any, *args: Any) -> Any:
        return self._program(InOneTask(parts), first.load() if self._loads else first, *args)


def _load(rows: Any, after: None) -> Any:
    return rows.load()


def _done(result: Any) -> None:
    return None
