"""Warnings about input: counted by kind, shown once with an example, and kept for the report.

Like progress, a warning goes to whoever is collecting, so no reader takes an argument for it.
"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from hnn_dist.escapes import escaped

log = logging.getLogger("hnn_dist")

Notes = dict[str, dict[str, Any]]
"""``{kind: {"count": ..., "example": ...}}``"""

_collector: ContextVar[tuple[Notes, bool] | None] = ContextVar("notes", default=None)


def warn_about_data(kind: str, example: str, count: int = 1) -> None:
    """Count a warning, and show it if it is the first of its kind.

    ``kind`` says what happened and what was done about it, in the same words every time.
    ``example`` says where it happened.
    """
    notes, quiet = _collector.get() or ({}, False)
    if not quiet and kind not in notes:
        lead_in = f"{count:,} times, first in " if count > 1 else ""
        log.warning("%s (%s%s)", escaped(kind), lead_in, escaped(example))
    notes.setdefault(kind, {"count": 0, "example": example})["count"] += int(count)


def repeat(notes: Mapping[str, Mapping[str, Any]]) -> None:
    """Give again the warnings that were collected earlier."""
    for kind, entry in notes.items():
        warn_about_data(kind, entry["example"], entry["count"])


@contextmanager
def collecting(*, quiet: bool = False) -> Iterator[Notes]:
    """Take the warnings of a block. ``quiet`` shows none. A generator must not yield inside it."""
    notes: Notes = {}
    token = _collector.set((notes, quiet))
    try:
        yield notes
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
