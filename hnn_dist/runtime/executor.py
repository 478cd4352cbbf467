"""Run tasks on the workers: placement, sharing and map-reduce.

Everything that a worker holds is the result of a task, never scattered, so Dask can rebuild it
when the worker dies. Tasks must therefore be pure, and must not modify their arguments.
"""

import os
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from distributed import Client, Future, as_completed
from threadpoolctl import ThreadpoolController

from hnn_dist import progress
from hnn_dist.errors import ClusterError
from hnn_dist.runtime.settings import ClusterOptions

T = TypeVar("T")

Remote: TypeAlias = Future
"""A value on the workers. A task that is given one receives the value."""

FAN_IN = 8


class Runtime:
    """The workers of one job.

    Attributes
    ----------
    device : "cpu" or "cuda"
    workers : int
    threads : int
        Tasks that one worker runs at once. A task uses one core.
    memory : int
        Bytes of arrays that one worker may hold, on its device.
    """

    def __init__(self, client: Client, options: ClusterOptions) -> None:
        self.client = client
        client.wait_for_workers(1, timeout=options.timeout)
        found = client.scheduler_info(n_workers=-1)["workers"]
        self._addresses = sorted(found)
        self._blas = ThreadpoolController()
        self.device = "cpu"
        self.workers = len(found)
        self.threads: int = min(worker["nthreads"] for worker in found.values())
        self.memory: int = options.memory or min(w["memory_limit"] for w in found.values()) // 2

    @property
    def slots(self) -> int:
        """Tasks that the cluster runs at once."""
        return self.workers * self.threads

    def describe(self) -> dict[str, Any]:
        """Summarise the cluster for a report."""
        return {name: getattr(self, name) for name in ("device", "workers", "threads", "memory")}

    def require_readable(self, path: Path) -> None:
        """Raise ``ClusterError``, naming the worker, unless every worker can read ``path``."""
        for address, readable in self.client.run(os.access, str(path), os.R_OK).items():
            if not readable:
                raise ClusterError(f"the worker at {address} cannot read {path}")

    def submit(self, function: Callable[..., Any], *args: Any, home: int | None = None) -> Remote:
        """Start ``function(*args)``. Tasks with the same ``home`` prefer the same worker."""
        where: dict[str, Any] = {}
        if home is not None and self.workers > 1:
            where = {"workers": [self._addresses[home % self.workers]], "allow_other_workers": True}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # scattered data can be lost
            return self.client.submit(function, *args, pure=False, **where)

    def share(self, value: Any) -> Remote:
        """Send a value to the cluster once, for many tasks to use."""
        return self.submit(_Sealed.open, _Sealed(value))

    def map(self, function: Callable[..., Any], parts: Iterable[Any], *args: Any) -> list[Remote]:
        """Start ``function(part, *args)`` for each part, at the home of its position."""
        return [self.submit(function, part, *args, home=i) for i, part in enumerate(parts)]

    def gather(self, remotes: Sequence[Remote], label: str = "") -> list[Any]:
        """Return the values of some tasks."""
        with self._one_blas_thread():
            if label:
                self.wait(remotes, label)
            return self.client.gather(list(remotes))

    def wait(self, remotes: Sequence[Remote], label: str = "") -> None:
        """Block until the tasks are done, leaving their values on the workers."""
        with self._one_blas_thread(), progress.track(label, len(remotes)) as advance:
            for remote in as_completed(remotes, loop=self.client.loop):
                if remote.status != "finished":
                    remote.result()
                advance(1)

    def reduce(self, merge: Callable[[T, T], T], remotes: Sequence[Remote], label: str = "") -> T:
        """Merge the values of tasks as a tree, in an order that timing does not affect.

        The driver receives at most ``FAN_IN`` values, however many workers there are.
        """
        level = list(remotes)
        while len(level) > FAN_IN:
            groups = (level[i : i + FAN_IN] for i in range(0, len(level), FAN_IN))
            level = [self.submit(reduce, merge, group) for group in groups]
        return reduce(merge, self.gather(level, label))

    def stream(
        self, function: Callable[..., T], parts: Sequence[Any], *args: Any, label: str = ""
    ) -> Iterator[T]:
        """Yield ``function(part, *args)`` in order, with few results in memory at a time."""
        tasks = (self.submit(function, part, *args, home=i) for i, part in enumerate(parts))
        running = deque(islice(tasks, 2 * self.slots))
        with progress.track(label, len(parts)) as advance:
            while running:
                (result,) = self.gather([running.popleft()])
                running.extend(islice(tasks, 1))
                advance(1)
                yield result

    def _one_blas_thread(self) -> Any:
        """A worker inside this process shares its BLAS, and runs a task on every core already."""
        return self._blas.limit(limits=1)


class _Sealed:
    """Hides a value from Dask, which would search a container for keys and tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def open(self) -> Any:
        return self.value
