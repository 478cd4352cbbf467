"""The context of a command: its output folder, lock, checkpoints, log, config and report."""

import errno
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from hnn_dist.cluster.context import CallContext
from hnn_dist.errors import InputError
from hnn_dist.io.files import checksum, in_background
from hnn_dist.io.stored import config, model_file
from hnn_dist.io.stored.folder import open_folder, require_published
from hnn_dist.io.stored.guard import Guard
from hnn_dist.locations import Location
from hnn_dist.options import flatten, inputs_of, rebase
from hnn_dist.report import html, log
from hnn_dist.report.elements import Page

View = Callable[[Mapping[str, Any]], Page]

PAGE = html.FILE_NAME


class Job(CallContext):
    """One run of a command, which locks the folder ``options.out``, or uses a temporary one.

    Only the folder's log changes until :meth:`finish`. A run that ends before it leaves the
    earlier results as they were, and its checkpoints for the next run.

    ``outputs`` names the files that it will write, so that it can be refused before any work.
    ``updates`` is a space among its inputs, which it may replace if that is in the folder.
    """

    def __init__(
        self, command: str, options: Any, *outputs: str, updates: Location | None = None
    ) -> None:
        super().__init__(command, options)
        if cluster := getattr(options, "cluster", None):  # so its calls need not repeat them
            self._cluster.options = cluster
        self._outputs, self._updates = outputs, updates

    def __enter__(self) -> Self:
        with ExitStack() as failure:
            failure.push(self)
            self.out: Location = self.options.out or self.work
            inputs, cache = list(inputs_of(self.options)), flatten(self.options).get("cache")
            guard = Guard(self.out.absolute(), self.command, inputs, updates=self._updates)
            self._folder = self.enter(open_folder(guard, cache and Path(cache)))
            self.staged = self._folder.staged  # where the outputs go, until they are published
            self.work, self._checkpoint_folder = self._folder.work, self._folder.checkpoints
            self.will_write(self._outputs)
            if guard.is_input(log.FILE_NAME):
                raise InputError(
                    f"{self.out / log.FILE_NAME} is an input of this run, which would add to it: "
                    "choose another --out"
                )
            for path in inputs:
                if path.name != model_file.FILE_NAME:  # a model file is complete by itself
                    require_published(path)
            self.enter(log.kept(self.out, self.command))
            failure.pop_all()
        return super().__enter__()

    def will_write(self, names: Iterable[str]) -> None:
        """Add to the ``outputs``, as soon as their names are known."""
        self._folder.guard.require(names)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        super().__exit__(kind, error, traceback)
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise OSError(
                f"no space left to write {error.filename or self.out}. Earlier results and "
                "checkpoints are intact: make room and run the same command again"
            ) from error

    def output(self, name: str) -> Path:
        """Give the path at which to write the result that will be called ``name``."""
        return self.staged / name

    def finish(self, results: Mapping[str, Any], view: View | None = None) -> dict[str, Any]:
        """Write the report, the config and any page; publish every output; return the report."""
        if view:
            with self.stage("write"):
                flushed = in_background(self._folder.flush)
                early = self.report(results)
                html.write_page(self.output(html.FILE_NAME), view(early), early)
                flushed.result()
        self._record_config()
        return self._folder.publish(self.report(results))

    def _record_config(self) -> None:
        """Write the config under the first name that replaces no user's or edited file."""
        draft, options = self.output(".config"), self.flat(rebase(self.options, Path.cwd()))
        config.write_config(draft, self.command, options)
        new, guard = checksum(draft), self._folder.guard
        draft.rename(self.output(next(n for n in config.names() if not guard.objection(n, new))))


def print_results(report: Mapping[str, Any], results: object) -> None:
    """Print what a finished job found, and say where its files are."""
    print(results)
    if out := report["settings"]["out"]:
        print(f"wrote {', '.join(report['files'])} to {out}")
