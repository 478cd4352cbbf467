"""What every command that writes a folder shares: the lock, the clock, the cluster, the report."""

import dataclasses
import errno
import json
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from hnn_dist.formats.stored.checkpoint import Checkpoint
from hnn_dist.formats.stored.config import is_record, write_config
from hnn_dist.formats.stored.folder import REPORT, open_folder
from hnn_dist.notes import Notes, collecting
from hnn_dist.options import flatten
from hnn_dist.runtime import machine
from hnn_dist.runtime.settings import ClusterOptions

if TYPE_CHECKING:
    from hnn_dist.runtime.executor import Runtime

REPORT_VERSION = 1


class Job:
    """One run of a command, as a context manager that holds the output folder.

    Nothing in the folder changes until :meth:`finish`. A run that ends before it leaves the
    earlier results as they were, and its checkpoints for the next run.

    Attributes
    ----------
    work : Path
        A folder that workers can read and that outlasts an interrupted run.
    """

    def __init__(self, command: str, options: Any, out: Path) -> None:
        self.command = command
        self.options = options
        self.out = out
        self._notes: Notes = {}
        self._clock = _Clock()
        self._stack = ExitStack()
        self._runtime: Runtime | None = None
        self._checkpoints: list[Checkpoint] = []

    def __enter__(self) -> Self:
        self._notes = self._stack.enter_context(collecting())
        self._folder = self._stack.enter_context(open_folder(self.out))
        self.work = self._folder.work
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._stack.__exit__(kind, error, traceback)
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise OSError(
                f"no space left to write {error.filename or self.out}. Earlier results and "
                "checkpoints are intact: make room and run the same command again"
            ) from error

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Count the time inside towards ``seconds[name]``, less that of stages within it."""
        outer = self._clock.switch(name)
        try:
            yield
        finally:
            self._clock.switch(outer)

    def connect(self, options: ClusterOptions) -> "Runtime":
        """Start or join the cluster, until the job ends."""
        with self.stage("startup"):
            from hnn_dist.runtime.cluster import connect  # some commands need no Dask

            self._runtime = self._stack.enter_context(connect(options))
        return self._runtime

    def output(self, name: str) -> Path:
        """Give the path at which to write the result that will be called ``name``."""
        return self._folder.staged / name

    def checkpoint(self, name: str, *identity: Any) -> Checkpoint:
        """Give the checkpoint of a computation that depends on ``identity`` and nothing else."""
        self._checkpoints.append(Checkpoint(self.work / "checkpoints", name, *identity))
        return self._checkpoints[-1]

    def report(self, report: Mapping[str, Any]) -> dict[str, Any]:
        """Return ``report`` with what every run records. Its own ``settings`` take precedence."""
        hardware = machine.hardware()
        if self._runtime:
            hardware["cluster"] = self._runtime.describe()
        common = {
            "resumed": any(checkpoint.resumed for checkpoint in self._checkpoints),
            "seconds": self._clock.read(),
            "settings": flatten(self.options) | dict(report.get("settings", {})),
            "hardware": hardware,
            "versions": machine.versions(),
            "warnings": self._notes,
        }
        heading = {"format_version": REPORT_VERSION, "command": self.command}
        return _as_json(heading | dict(report) | common)

    def finish(self, report: Mapping[str, Any]) -> dict[str, Any]:
        """Write the report and the config, publish every output, and return the full report."""
        options = flatten(rebase(self.options, Path.cwd()))
        write_config(self.output(self._config_name()), self.command, options)
        files = {path.name for path in self._folder.staged.iterdir()} | {REPORT}
        full = self.report(report) | {"files": sorted(files)}
        self.output(REPORT).write_text(json.dumps(full, indent=2) + "\n", encoding="utf-8")
        self._folder.publish()
        return full

    def _config_name(self) -> str:
        """A config of the user's own may have the usual name."""
        usual = self.out / "config.yaml"
        return usual.name if not usual.is_file() or is_record(usual) else "config.recorded.yaml"


def rebase(value: Any, folder: Path) -> Any:
    """Return options, or one option's value, with relative paths starting from ``folder``."""
    if isinstance(value, Path):
        return folder / value
    if isinstance(value, tuple):
        return tuple(rebase(item, folder) for item in value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = (field.name for field in dataclasses.fields(value))
        return dataclasses.replace(value, **{n: rebase(getattr(value, n), folder) for n in names})
    return value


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


def _as_json(value: Any) -> Any:
    """Convert to what strict JSON can hold, which leaves out NaN and infinity."""
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if hasattr(value, "tolist"):
        return _as_json(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value
