"""Progress and warnings on standard error: a bar on a terminal, timestamped lines in a log."""

import logging
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import partial
from typing import Any, TextIO, cast

from hnn_dist import progress
from hnn_dist.errors import command_line, escaped
from hnn_dist.options import option
from hnn_dist.report.log import Lines

log = logging.getLogger("hnn_dist")


@dataclass(frozen=True)
class ConsoleOptions:
    """How much a command prints while it works."""

    verbose: bool = option(
        False, help="Also print every pass, each step's time, and the traceback of a failure."
    )


@dataclass(frozen=True)
class PlanOptions:
    """For the commands that can say beforehand what they will cost."""

    dry_run: bool = option(False, help="Do not run: print the plan, with the memory that it needs.")


class _Handler(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self.terminal = sys.stderr.isatty()

    def emit(self, record: logging.LogRecord) -> None:
        briefly = self.terminal and self.level > logging.DEBUG
        if briefly and record.name == progress.log.name:
            return  # the progress bar shows it
        # Scripts look for "warning: " at the start of a line.
        lines = Lines(stamped=not briefly and record.levelno < logging.WARNING)
        try:
            # Looked up each time, because a live bar redirects it.
            sys.stderr.write(lines.format(record) + "\n")
            sys.stderr.flush()
        except OSError:  # a reader that has gone away is no reason to lose the job
            self.setLevel(logging.CRITICAL)


class _Escaping:
    """Standard output when it is a terminal. A file or a pipe gets the words as they are."""

    def __init__(self, terminal: TextIO) -> None:
        self._terminal = terminal

    def write(self, text: str) -> int:
        self._terminal.write(escaped(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._terminal, name)


@contextmanager
def reporting() -> Iterator[None]:
    """Show the package's log, warnings and progress while a command runs."""
    handler = _Handler()
    with ExitStack() as stack:
        stack.enter_context(command_line())
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.DEBUG)  # the folder's log takes all, whatever is printed
        stack.callback(log.removeHandler, handler)
        log.addHandler(handler)
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = _show_warning
        if sys.stdout and sys.stdout.isatty():
            stack.enter_context(redirect_stdout(cast(TextIO, _Escaping(sys.stdout))))
        watch = stack.enter_context(progress.watching())
        if handler.terminal:
            stack.enter_context(progress.shown_by(_bar(watch)))
        yield


def be_verbose() -> None:
    """Print the details too, for the rest of the command."""
    for handler in log.handlers:
        if isinstance(handler, _Handler):
            handler.setLevel(logging.DEBUG)


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    log.warning("%s", message)


def _bar(watch: progress.Watch) -> progress.Display:
    """Return a display of one line, which is there only while some work is open."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress
    from rich.table import Table
    from rich.text import Text

    class Bar(Progress):
        def get_renderables(self) -> Iterator[Table]:
            line, tasks = Table.grid(padding=(0, 1)), self.tasks
            if shown := [task for task in tasks if task.total] or tasks:
                line.add_row(BarColumn(16).render(shown[-1]), Text(escaped(watch.describe())))
            yield line

    bar = Bar(console=Console(stderr=True), transient=True, redirect_stdout=False)
    changing = threading.Lock()

    @contextmanager
    def display(label: str, total: float | None) -> Iterator[progress.Advance]:
        with changing:
            task = bar.add_task(label, total=total)
            bar.start()
        try:
            yield partial(bar.advance, task)
        finally:
            with changing:
                bar.remove_task(task)
                if not bar.tasks:
                    bar.stop()

    return display
