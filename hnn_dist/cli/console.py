"""Progress and warnings on standard error: bars on a terminal, occasional lines in a log."""

import logging
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from hnn_dist import progress

log = logging.getLogger("hnn_dist")

SECONDS_BETWEEN_LINES = 30


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        # Looked up each time, because a live bar redirects it.
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


@contextmanager
def reporting() -> Iterator[None]:
    """Show the package's log, warnings and progress while a command runs."""
    handler = _Handler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings(), progress.shown_by(_bar if sys.stderr.isatty() else _lines):
            warnings.showwarning = _show_warning
            yield
    finally:
        log.removeHandler(handler)


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    log.warning("%s", message)


@contextmanager
def _bar(label: str, total: float | None) -> Iterator[progress.Advance]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        task = bars.add_task(escape(label), total=total)
        yield lambda units: bars.advance(task, units)


@contextmanager
def _lines(label: str, total: float | None) -> Iterator[progress.Advance]:
    started = last = time.monotonic()
    done = 0.0

    def advance(units: float) -> None:
        nonlocal done, last
        done += units
        now = time.monotonic()
        if total and 0 < done < total and now - last > SECONDS_BETWEEN_LINES:
            last = now
            left = timedelta(seconds=round((now - started) * (total - done) / done))
            log.info("%s: %.0f%%, about %s left", label, 100 * done / total, left)

    yield advance
