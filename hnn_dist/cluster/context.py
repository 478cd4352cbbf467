"""What a job works with: the runtime, the stage timer, the warnings and a place for checkpoints."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self, TypeVar

from hnn_dist import progress
from hnn_dist.cluster import machine
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.data_warnings import collecting
from hnn_dist.io.stored.checkpoint import Checkpoint
from hnn_dist.io.stored.report import record
from hnn_dist.io.text import stated_encoding
from hnn_dist.locations import Location
from hnn_dist.options import flatten

if TYPE_CHECKING:
    from hnn_dist.cluster.executor import Runtime

T = TypeVar("T")


class NoCheckpoint:
    """Stands in for a :class:`Checkpoint` where a job has nowhere to keep one."""

    due = resumed = False
    path = Path("none")

    def load(self, cls: type) -> None:
        return None

    def save(self, state: Any) -> None:
        pass


class Context:
    """One job, as a context manager. It needs no folder, and starts nothing until it is asked.

    Parameters
    ----------
    command : str
    options : dataclass of options
        Both are for the report.
    client : distributed.Client, optional
        The cluster to use, in place of the one that the options describe.
    scratch : path, optional
        Where to make :attr:`work`. By default, in the system's temporary folder.
    """

    resumable = False
    """Whether :attr:`work` outlasts an interrupted job, so that checkpoints are worth keeping."""

    def __init__(self, command: str, options: Any, client: Any = None, scratch: Any = None) -> None:
        self.command, self.options, self.client = command, options, client
        self.started = threading.Event()
        """Set once :meth:`connect` would not have to wait."""
        self._scratch = scratch
        self._clock = _Clock()
        self._announced: set[str] = set()
        self._stack = ExitStack()
        self._ready: Callable[[], Runtime] | None = None
        self._runtime: Runtime | None = None
        self._checkpoints: list[Checkpoint] = []

    def __enter__(self) -> Self:
        self._notes = self.enter(collecting())
        self.enter(progress.watching())
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if kind is None and self._announced:
            spent = (f"{stage} {seconds:.1f} s" for stage, seconds in self._clock.read().items())
            progress.log.info("%s is done: %s", self.command, ", ".join(spent))
        self._stack.__exit__(kind, error, traceback)

    def enter(self, manager: AbstractContextManager[T]) -> T:
        """Keep a context manager open for as long as the job lasts."""
        return self._stack.enter_context(manager)

    @cached_property
    def work(self) -> Path:
        """A folder for what the job passes to its workers."""
        folder = TemporaryDirectory(prefix="hnn-dist-", dir=self._scratch)
        return Path(self.enter(folder)).absolute()

    @property
    def checkpoints(self) -> Location:
        """The folder of the checkpoints."""
        return self.work / "checkpoints"

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Count the time inside towards ``seconds[name]``, less that of stages within it.

        Only its first beginning is logged, since some stages take turns many times a second.
        """
        if name not in self._announced:
            self._announced.add(name)
            progress.log.info("%s: started", name)
        outer = self._clock.switch(name)
        try:
            with progress.stage(name):
                yield
        finally:
            self._clock.switch(outer)

    def start(self, options: ClusterOptions) -> Callable[[], "Runtime"]:
        """Let the cluster start in the background, while the job reads its inputs."""
        if self._ready is None:
            with self.stage("startup"):
                from hnn_dist.cluster.connect import connecting  # some jobs need no Dask

                self._ready = self.enter(connecting(options, self.client, self.started))
        return self._ready

    def connect(self, options: ClusterOptions) -> "Runtime":
        """Return the job's runtime. The first call starts or joins the cluster."""
        if self._runtime is None:
            with self.stage("startup"):
                self._runtime = self.start(options)()
            progress.log.debug("the cluster: %s", self._runtime.describe())
        return self._runtime

    def checkpoint(self, name: str, *identity: Any) -> Checkpoint | NoCheckpoint:
        """Give the checkpoint of a computation that depends on ``identity`` and the encoding."""
        if not self.resumable:
            return NoCheckpoint()
        if encoding := stated_encoding():
            identity = (*identity, encoding)
        self._checkpoints.append(Checkpoint(self.checkpoints, name, *identity))
        return self._checkpoints[-1]

    def resumed(self, cls: type[T], name: str, identity: tuple, compute: Callable[[], T]) -> T:
        """Return the result that an interrupted job kept, or compute it and keep it."""
        checkpoint = self.checkpoint(name, *identity)
        if (result := checkpoint.load(cls)) is None:
            checkpoint.save(result := compute())
        return result

    @staticmethod
    def flat(options: Any) -> dict[str, Any]:
        """Return all that a config needs to repeat a job."""
        return flatten(options) | {"encoding": stated_encoding()}

    def report(self, results: Mapping[str, Any]) -> dict[str, Any]:
        """Return ``results`` with what every job records. Their own ``settings`` prevail."""
        cluster = {"cluster": self._runtime.describe()} if self._runtime else {}
        common = {
            "resumed": any(checkpoint.resumed for checkpoint in self._checkpoints),
            "seconds": self._clock.read(),
            "settings": self.flat(self.options) | dict(results.get("settings", {})),
            "hardware": machine.hardware() | cluster,
            "versions": machine.versions(),
            "warnings": self._notes,
        }
        return record({"command": self.command, **results, **common})


class _Clock:
    """Charges every moment to exactly one stage, so that the stages add up to the total."""

    def __init__(self) -> None:
        self._seconds: dict[str, float] = {}
        self._stage = "other"
        self._since = time.perf_counter()

    def switch(self, stage: str) -> str:
        """Start charging ``stage``, and return the stage that was being charged."""
        now, previous = time.perf_counter(), self._stage
        self._seconds[previous] = self._seconds.get(previous, 0.0) + now - self._since
        self._stage, self._since = stage, now
        return previous

    def read(self) -> dict[str, float]:
        self.switch(self._stage)
        seconds = {stage: round(spent, 4) for stage, spent in self._seconds.items()}
        other = seconds.pop("other")
        return seconds | {"other": other, "total": round(sum(seconds.values()) + other, 4)}
