"""A job with an output folder: its lock, its checkpoints, and the files that every run writes."""

import errno
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from hnn_dist.cluster.context import Context
from hnn_dist.errors import InputError
from hnn_dist.io.identity import checksum
from hnn_dist.io.stored import config, model_file
from hnn_dist.io.stored.folder import open_folder
from hnn_dist.io.stored.guard import Guard
from hnn_dist.io.stored.remote import require_published
from hnn_dist.io.threads import in_background
from hnn_dist.locations import Location
from hnn_dist.options import flatten, inputs_of, rebase
from hnn_dist.report import html, log
from hnn_dist.report.elements import Page

View = Callable[[Mapping[str, Any]], Page]

PAGE = html.FILE_NAME


class Job(Context):
    """One run of a command, which holds the folder ``options.out``, or one that is thrown away.

    Only the folder's log changes until :meth:`finish`. A run that ends before it leaves the
    earlier results as they were, and its checkpoints for the next run.

    ``outputs`` names the files that it will write, so that it can be refused before any work.
    ``updates`` is a space among its inputs, which it may replace if that is in the folder.
    """

    resumable = True

    def __init__(
        self, command: str, options: Any, *outputs: str, updates: Location | None = None
    ) -> None:
        super().__init__(command, options)
        self._outputs, self._updates = outputs, updates

    def __enter__(self) -> Self:
        self._put_off: list[Callable[[], object]] = [html.import_charts_ahead]
        with ExitStack() as failure:
            failure.push(self)
            self.out: Location = self.options.out or self.work
            inputs, cache = list(inputs_of(self.options)), flatten(self.options).get("cache")
            guard = Guard(self.out.absolute(), self.command, inputs, updates=self._updates)
            self._folder = self.enter(open_folder(guard, cache and Path(cache)))
            self.work = self._folder.work
            self.will_write(self._outputs)
            if guard.is_input(log.FILE_NAME):
                raise InputError(
                    f"{self.out / log.FILE_NAME} is an input of this run, which would add to it: "
                    "choose another --out"
                )
            for path in inputs:
                if path.name != model_file.FILE_NAME:  # which is whole by itself
                    require_published(path)
            self.enter(log.kept(self.out, self.command))
            failure.pop_all()
        return super().__enter__()

    def will_write(self, names: Iterable[str]) -> None:
        """Add to the ``outputs``, as soon as their names are known."""
        self._folder.guard.require(names)

    @property
    def checkpoints(self) -> Location:
        return self._folder.checkpoints

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        super().__exit__(kind, error, traceback)
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise OSError(
                f"no space left to write {error.filename or self.out}. Earlier results and "
                "checkpoints are intact: make room and run the same command again"
            ) from error

    def while_solving(self, start: Callable[[], object]) -> None:
        """Start a thread during a long pass, if there is one: its tasks seldom need the GIL."""
        self._put_off.append(start)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        if name == "solve" and self._runtime:
            self._runtime.chores = self._put_off
        with super().stage(name):
            yield

    def output(self, name: str) -> Path:
        """Give the path at which to write the result that will be called ``name``."""
        return self._folder.staged / name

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
        """A config that is the user's own, was edited or describes this run keeps its name."""
        draft, options = self.output(".config"), self.flat(rebase(self.options, Path.cwd()))
        config.write_config(draft, self.command, options)
        new, guard = checksum(draft), self._folder.guard
        draft.rename(self.output(next(n for n in config.names() if not guard.objection(n, new))))


def print_results(report: Mapping[str, Any], results: object) -> None:
    """Print what a finished job found, and say where its files are."""
    print(results)
    if out := report["settings"]["out"]:
        print(f"wrote {', '.join(report['files'])} to {out}")
