"""What calls share: a cluster, a timer of stages, warnings about data, and checkpoints."""

import shutil
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self, TypeVar

from hnn_dist import progress
from hnn_dist.cluster import resources
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.data_warnings import WarningCounts, add_counts, collecting, repeat
from hnn_dist.errors import InputError
from hnn_dist.io.files import state
from hnn_dist.io.stored.checkpoint import Checkpoint
from hnn_dist.io.stored.report import record
from hnn_dist.io.tables.columns import InputOptions
from hnn_dist.locations import Location, locate, remove
from hnn_dist.options import build, flatten

if TYPE_CHECKING:
    from distributed import Client

    from hnn_dist.cluster.runtime import Runtime

T = TypeVar("T")

WORK_FOLDER = ".hnn-dist-work"
"""In a folder of checkpoints: the intermediate files of the call that is under way."""


@dataclass(frozen=True)
class _Warned:
    """The warnings about data that a checkpointed computation gave."""

    counts: WarningCounts


class Context:
    """One cluster for several calls, and a folder from which an interrupted call resumes.

    Pass it as ``context=`` to :func:`hnn_dist.fit`, :func:`hnn_dist.embed` and the like, one call
    at a time. The cluster starts when a call first needs it, and stops when the ``with`` block ends
    or at :meth:`close`.

    Parameters
    ----------
    client : distributed.Client, optional
        An existing cluster to use. It is left running.
    checkpoints : path or URL, optional
        A folder in which calls save their progress. A call with the same inputs and options, in
        the same release, resumes from there. Use it for one context at a time. Nothing is saved for
        lazy inputs, such as Dask arrays, whose contents may change unseen.
    scratch : path, optional
        Where temporary files go. By default, the system's temporary folder.
    workers : int, optional
        Start this many worker processes. By default there is one for each of several GPUs, or
        else one worker inside this process.
    **options
        The other cluster options: ``threads``, ``device``, ``memory``, ``scheduler``,
        ``min_workers`` and so on. The first call may add to them, but later calls cannot.

    Attributes
    ----------
    seconds : dict of str to float
        The time in each stage, over all calls, with ``"other"`` and ``"total"``.
    warnings : dict
        ``{kind: {"count": int, "example": str}}`` for the warnings about data of all calls.

    Examples
    --------
    >>> with hnn_dist.Context(checkpoints="progress", workers=2) as context:
    ...     german = hnn_dist.fit("en.vec", "de.vec", pairs="en-de.txt", context=context)
    ...     french = hnn_dist.fit("en.vec", "fr.vec", pairs="en-fr.txt", context=context)
    """

    command = "python"
    options: Any = None
    """With ``command``, what the report records: a dataclass of options."""

    def __init__(
        self,
        *,
        client: "Client | None" = None,
        checkpoints: str | PathLike[str] | Location | None = None,
        scratch: str | PathLike[str] | None = None,
        workers: int | None = None,
        **options: Any,
    ) -> None:
        self._stack = ExitStack()
        chosen = build(ClusterOptions, options | {"workers": workers})
        self._cluster = _Cluster(client, chosen, self._stack)
        self._checkpoint_folder = None if checkpoints is None else locate(checkpoints)
        if isinstance(self._checkpoint_folder, Path):
            self._checkpoint_folder = self._checkpoint_folder.absolute()
            if self._checkpoint_folder.is_file():
                raise InputError(f"checkpoints must be a folder, but {checkpoints} is a file")
        self._checkpoints: list[Checkpoint] = []
        self._key: tuple[str, ...] = ()
        self._scratch = scratch
        self._clock = _Clock()
        self._announced: set[str] = set()
        self.warnings: WarningCounts = {}

    def __enter__(self) -> Self:
        self.enter(collecting(into=self.warnings))
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._stack.__exit__(kind, error, traceback)

    def close(self) -> None:
        """Stop the cluster, if this context started it, and delete the temporary files."""
        self.__exit__(None, None, None)

    def enter(self, manager: AbstractContextManager[T]) -> T:
        """Keep a context manager open until this context is closed."""
        return self._stack.enter_context(manager)

    @cached_property
    def work(self) -> Path:
        """A folder for intermediate files, which the workers may read."""
        folder = TemporaryDirectory(prefix="hnn-dist-", dir=self._scratch)
        return Path(self.enter(folder)).absolute()

    @property
    def client(self) -> "Client | None":
        """The client that the user gave. Its cluster outlives this context."""
        return self._cluster.client

    @property
    def cluster_options(self) -> ClusterOptions:
        """The options of the cluster: this context's, with those that its first call added."""
        return self._cluster.options

    def start(self, options: ClusterOptions) -> None:
        """Start the cluster in the background, so that the inputs can be read meanwhile."""
        with nullcontext() if self._cluster.runtime else self.stage("startup"):
            self._cluster.start(options)

    def connect(self, options: ClusterOptions | None = None) -> "Runtime":
        """Return the runtime. The first call starts or joins the cluster, and waits for it."""
        cluster = self._cluster
        with nullcontext() if cluster.runtime else self.stage("startup"):
            wait = cluster.start(options or cluster.options)
            if cluster.runtime is None:
                cluster.runtime = wait()
                progress.log.debug("the cluster: %s", cluster.runtime.describe())
        return cluster.runtime

    @property
    def seconds(self) -> dict[str, float]:
        return self._clock.read()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Count the time inside towards ``seconds[name]``, less that of stages within it.

        Only its first start is logged, since some stages alternate many times a second.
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

    @property
    def resumable(self) -> bool:
        """Whether checkpoints outlive an interruption, and so are worth saving."""
        return self._checkpoint_folder is not None

    @property
    def checkpoints(self) -> Location:
        """The folder of the checkpoints. Unless :attr:`resumable`, it is temporary."""
        return self._checkpoint_folder or self.work / "checkpoints"

    def checkpoint(self, name: str, *inputs: Any) -> Checkpoint:
        """Return the checkpoint of the computation ``name``, whose result depends on ``inputs``.

        Its key is the package's version, the name and the inputs, which include the encoding of
        text and the column options. :class:`Checkpoint` lists the types that they may have.
        """
        folder = self._checkpoint_folder
        checkpoint = Checkpoint(folder, name, *inputs, InputOptions.stated(), *self._key)
        self._checkpoints.append(checkpoint)
        return checkpoint

    def resumed(self, cls: type[T], name: str, inputs: tuple, compute: Callable[[], T]) -> T:
        """Return the dataclass ``compute()``, from its :meth:`checkpoint` if there is one.

        Its warnings about data are kept with it, and given again.
        """
        checkpoint, warned = (self.checkpoint(each, *inputs) for each in (name, f"{name}-warnings"))
        if (result := checkpoint.load(cls)) is not None:
            kept = warned.load(_Warned, quiet=True) if warned.path.exists() else None
            repeat(kept.counts if kept else {})
            return result
        with collecting(quiet=True) as counts:
            result = compute()
        repeat(counts)
        if counts:
            warned.save(_Warned(counts))
        checkpoint.save(result)
        return result

    @staticmethod
    def flat(options: Any) -> dict[str, Any]:
        """Return a dataclass of options, the encoding and any named columns, as in a config."""
        stated = {k: v for k, v in flatten(InputOptions.stated()).items() if v != []}
        return (flatten(options) if options else {}) | stated

    def report(self, results: Mapping[str, Any]) -> dict[str, Any]:
        """Return ``results`` with the timings, settings, hardware, versions and warnings.

        Entries of ``results["settings"]`` override the options of the same name.
        """
        runtime = self._cluster.runtime
        cluster = {"cluster": runtime.describe()} if runtime else {}
        common = {
            "resumed": any(checkpoint.resumed for checkpoint in self._checkpoints),
            "seconds": self.seconds,
            "settings": self.flat(self.options) | dict(results.get("settings", {})),
            "hardware": resources.hardware() | cluster,
            "versions": resources.versions(),
            "warnings": self.warnings,
        }
        return record({"command": self.command, **results, **common})


class CallContext(Context):
    """The context of one call or command, with its own report, progress and work folder."""

    def __init__(self, command: str, options: Any, client: Any = None, scratch: Any = None) -> None:
        super().__init__(client=client, scratch=scratch)
        self.command, self.options = command, options

    def __enter__(self) -> Self:
        self.enter(progress.watching())
        return super().__enter__()

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if kind is None and self._announced:
            spent = (f"{stage} {seconds:.1f} s" for stage, seconds in self.seconds.items())
            progress.log.info("%s is done: %s", self.command, ", ".join(spent))
        super().__exit__(kind, error, traceback)


def open_call(
    context: Context | None,
    command: str,
    options: Any,
    client: Any = None,
    scratch: Any = None,
    *,
    inputs: tuple | None = None,
) -> AbstractContextManager[Context]:
    """Give the context in which a public function works, given its ``context=`` argument.

    Parameters
    ----------
    context : Context or None
        With None, the call has a cluster of its own. With a user's context, it shares that one's
        cluster and checkpoints. Inside a command or another call, it is part of that.
    command, options
        What the report records: the function's name, and its dataclass of options.
    inputs : tuple, optional
        All of the call's data arguments. Arrays, lists and frames have no fingerprint as files do,
        so their contents are hashed into every checkpoint's key. Without ``inputs``, the call
        saves no checkpoints in a user's folder.
    """
    if context is None:
        return CallContext(command, options, client, scratch)
    if client is not None and client is not context.client:
        raise InputError("give either context or client: a Context takes its own client")
    if isinstance(context, CallContext):
        return nullcontext(context)
    return _SharingCall(context, command, options, scratch, inputs)


class _SharingCall(CallContext):
    """A call in a user's context, to whose timings and warnings it adds its own."""

    def __init__(
        self, shared: Context, command: str, options: Any, scratch: Any, inputs: tuple | None
    ) -> None:
        super().__init__(command, options, scratch=scratch or shared._scratch)
        self._shared, self._cluster = shared, shared._cluster
        if shared.resumable and inputs is not None:
            from dask.base import tokenize

            with suppress(_LazyInput):
                self._key, self._checkpoint_folder = (
                    (tokenize(_contents(inputs)),),
                    shared.checkpoints,
                )

    @cached_property
    def work(self) -> Path:
        """Checkpoints refer to files in it, so beside local ones it outlives a failed call."""
        if not isinstance(self._checkpoint_folder, Path):
            return super().work
        folder = self._checkpoint_folder / WORK_FOLDER / self._key[0]
        folder.mkdir(parents=True, exist_ok=True)
        return self.enter(_deleted_on_success(folder))

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        try:
            super().__exit__(kind, error, traceback)
            for checkpoint in self._checkpoints if kind is None and self.resumable else ():
                remove(checkpoint.path)
        finally:
            self._shared._clock.absorb(self._clock)
            add_counts(self._shared.warnings, self.warnings)
            if self._cluster.runtime:  # the user may change an array before the next call
                self._cluster.runtime.blocks.clear()


class _LazyInput(Exception):
    """An input's contents are known only once it is read, so no checkpoint can be keyed by them."""


def _contents(value: Any) -> Any:
    """Return an argument with the state of each file that it names, ready to be hashed."""
    if isinstance(value, str | PathLike | Location):
        path = locate(value)
        return str(path), state(path) if path.is_file() else None
    if isinstance(value, Mapping):
        return {key: _contents(each) for key, each in value.items()}
    if isinstance(value, list | tuple):  # a string in a list is a word or a sentence
        return [each if isinstance(each, str) else _contents(each) for each in value]
    in_memory = type(value).__module__.partition(".")[0] in ("numpy", "scipy", "pandas")
    if value is None or isinstance(value, int | float) or in_memory:
        return value
    raise _LazyInput


@contextmanager
def _deleted_on_success(folder: Path) -> Iterator[Path]:
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


class _Cluster:
    """A context's cluster, which is started or joined on first use and closed with ``stack``."""

    def __init__(self, client: "Client | None", options: ClusterOptions, stack: ExitStack) -> None:
        self.client, self.options, self._stack = client, options, stack
        self._closed = threading.Event()
        self.runtime: Runtime | None = None
        self._wait: Callable[[], Runtime] | None = None
        stack.callback(self._closed.set)

    def start(self, options: ClusterOptions) -> Callable[[], "Runtime"]:
        """Return a function that waits for the runtime. ``options`` are those of a call."""
        if self._closed.is_set():
            raise InputError("this Context is closed: make the call inside its `with` block")
        asked, own = _stated(options), _stated(self.options)
        for name, value in asked.items():
            if (self._wait or name in own) and value != (ours := getattr(self.options, name)):
                raise InputError(
                    f"{name} is {value} in this call but {ours} in its context: give the options "
                    "of the cluster to the Context alone"
                )
        if self._wait is None:
            from hnn_dist.cluster.connect import connecting  # some calls need no Dask

            self.options = replace(self.options, **asked)
            self._wait = self._stack.enter_context(connecting(self.options, self.client))
        return self._wait


def _stated(options: ClusterOptions) -> dict[str, Any]:
    """Return the options that differ from their defaults."""
    defaults = vars(ClusterOptions())
    return {name: value for name, value in vars(options).items() if value != defaults[name]}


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

    def absorb(self, inner: "_Clock") -> None:
        """Move the time of an inner clock's stages from the current stage to those stages."""
        self.switch(self._stage)
        for stage, spent in inner._seconds.items():
            self._seconds[stage] = self._seconds.get(stage, 0.0) + spent
            self._seconds[self._stage] -= spent

    def read(self) -> dict[str, float]:
        self.switch(self._stage)
        seconds = {stage: round(spent, 4) for stage, spent in self._seconds.items()}
        other = seconds.pop("other")
        return seconds | {"other": other, "total": round(sum(seconds.values()) + other, 4)}
