"""Warnings about input: counted by kind, shown once with an example, and kept for the report.

A Python program gets a :class:`DataWarning`, and a command logs it. The collector is a context
variable, so readers take no argument for it.
"""

import logging
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from hnn_dist.errors import DataWarning, escaped, in_command

log = logging.getLogger("hnn_dist")

WarningCounts = dict[str, dict[str, Any]]
"""``{kind: {"count": ..., "example": ...}}``"""

_collector: ContextVar[tuple[WarningCounts, bool] | None] = ContextVar("warnings", default=None)


def warn_about_data(kind: str, example: str, count: int = 1) -> None:
    """Count a warning, and show it if it is the first of its kind.

    ``kind`` says what happened and what was done about it, in the same words every time.
    ``example`` says where it happened.
    """
    counts, quiet = _collector.get() or ({}, False)
    is_first = kind not in counts
    add_counts(counts, {kind: {"count": int(count), "example": example}})
    if is_first and not quiet:
        lead_in = f"{count:,} times, first in " if count > 1 else ""
        message = f"{kind} ({lead_in}{example})"
        if in_command():
            log.warning("%s", escaped(message))
        else:
            warnings.warn(DataWarning(message), stacklevel=_level_of_caller())


def add_counts(total: WarningCounts, more: Mapping[str, Mapping[str, Any]]) -> None:
    """Add ``more`` to ``total``, which keeps its own example of each kind."""
    for kind, entry in more.items():
        total.setdefault(kind, {"count": 0, "example": entry["example"]})["count"] += entry["count"]


def repeat(counts: Mapping[str, Mapping[str, Any]]) -> None:
    """Issue again the warnings that were collected earlier, such as in a cache or on a worker."""
    for kind, entry in counts.items():
        warn_about_data(kind, entry["example"], entry["count"])


@contextmanager
def collecting(
    *, quiet: bool = False, into: WarningCounts | None = None
) -> Iterator[WarningCounts]:
    """Count the warnings of a block. ``quiet`` shows none. A generator must not yield inside it."""
    counts = {} if into is None else into
    token = _collector.set((counts, quiet))
    try:
        yield counts
    finally:
        _collector.reset(token)


@contextmanager
def gathered() -> Iterator[None]:
    """Hold warnings back until the block ends, so that each is shown with its full count."""
    with collecting(quiet=True) as held:
        yield
    repeat(held)


def excerpt(text: str | bytes, width: int = 60) -> str:
    """Quote a user's text for a message: short, and with control characters spelled out."""
    head = text[:width]
    shown = head.decode(errors="replace") if isinstance(head, bytes) else head
    return repr(shown + "..." if len(text) > width else shown)


def _level_of_caller() -> int:
    """Return the ``stacklevel`` at which a warning points to the user's own line."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("hnn_dist", "contextlib"):
            break
        level, frame = level + 1, frame.f_back
    return level
