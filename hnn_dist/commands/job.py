"""A job with an output folder: its lock, its checkpoints, and the files that every run writes."""

import errno
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

from hnn_dist.api.context import Context
from hnn_dist.errors import InputError
from hnn_dist.formats.io.threads import in_background
from hnn_dist.formats.stored import model_file
from hnn_dist.formats.stored.config import is_record, write_config
from hnn_dist.formats.stored.folder import OutputFolder, open_folder
from hnn_dist.formats.stored.remote import RemoteFolder, open_remote, require_published
from hnn_dist.formats.stored.report import FILE_NAME, read_report, write_report
from hnn_dist.locations import Location
from hnn_dist.options import flatten, rebase, urls_in
from hnn_dist.report import html, log
from hnn_dist.report.elements import Page

View = Callable[[Mapping[str, Any]], Page]


class Job(Context):
    """One run of a command, which holds the folder ``options.out``, or one that is thrown away.

    Only the folder's log changes until :meth:`finish`. A run that ends before it leaves the
    earlier results as they were, and its checkpoints for the next run.
    """

    resumable = True

    def __enter__(self) -> Self:
        self._put_off: list[Callable[[], object]] = [html.import_charts_ahead]
        with ExitStack() as failure:
            failure.push(self)
            self.out: Location = self.options.out or self.work
            self._folder = self._open(self.out)
            self.work = self._folder.work
            earlier = read_report(self.out)
            if earlier and (other := earlier.get("command", "another program")) != self.command:
                raise InputError(
                    f"{self.out} holds the results of {other}, which would be lost: choose "
                    "another --out"
                )
            for url in urls_in(self.options):
                if url.name != model_file.FILE_NAME:  # which is whole by itself
                    require_published(url)
            self._stack.enter_context(log.kept(self.out, self.command))
            failure.pop_all()
        return super().__enter__()

    def _open(self, out: Location) -> OutputFolder | RemoteFolder:
        if isinstance(out, Path):
            return self._stack.enter_context(open_folder(out))
        cache = flatten(self.options).get("cache")
        return self._stack.enter_context(open_remote(out, cache and Path(cache)))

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
        options = self.flat(rebase(self.options, Path.cwd()))
        write_config(self.output(self._config_name()), self.command, options)
        files = {path.name for path in self._folder.staged.iterdir()} | {FILE_NAME}
        report = self.report(results) | {"files": sorted(files)}
        write_report(self.output(FILE_NAME), report)
        self._folder.publish()
        return report

    def _config_name(self) -> str:
        """A config of the user's own may have the usual name."""
        usual = self.out / "config.yaml"
        return usual.name if not usual.is_file() or is_record(usual) else "config.recorded.yaml"


def print_results(report: Mapping[str, Any], results: object) -> None:
    """Print what a finished job found, and say where its files are."""
    print(results)
    if out := report["settings"]["out"]:
        print(f"wrote {', '.join(report['files'])} to {out}")
