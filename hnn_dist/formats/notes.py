"""Warnings about input: counted by kind, shown once with an example, and kept for the report."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

log = logging.getLogger("hnn_dist")


class Notes:
    """The warnings of one run. A ``quiet`` collection only counts."""

    def __init__(self, *, quiet: bool = False) -> None:
        self._quiet = quiet
        self._kinds: dict[str, dict[str, Any]] = {}

    def add(self, kind: str, example: str, count: int = 1) -> None:
        """Count a warning.

        ``kind`` says what happened and what was done about it, in the same words every time.
        ``example`` says where it happened.
        """
        if kind in self._kinds:
            self._kinds[kind]["count"] += int(count)
            return
        self._kinds[kind] = {"count": int(count), "example": example}
        if not self._quiet:
            lead_in = f"{count:,} times, first in " if count > 1 else ""
            log.warning("%s (%s%s)", kind, lead_in, example)

    def update(self, kinds: Mapping[str, Mapping[str, Any]]) -> None:
        """Add the warnings in the result of :meth:`as_dict`."""
        for kind, entry in kinds.items():
            self.add(kind, entry["example"], entry["count"])

    @contextmanager
    def gathered(self) -> Iterator["Notes"]:
        """Hold warnings back until the block ends, so that each is shown with its full count."""
        held = Notes(quiet=True)
        yield held
        self.update(held.as_dict())

    def as_dict(self) -> dict[str, dict[str, Any]]:
        """Return ``{kind: {"count": ..., "example": ...}}``."""
        return {kind: dict(entry) for kind, entry in self._kinds.items()}


def excerpt(text: str | bytes, width: int = 60) -> str:
    """Quote a user's text for a message: short, and with control characters spelled out."""
    head = text[:width]
    shown = head.decode(errors="replace") if isinstance(head, bytes) else head
    return repr(shown + "..." if len(text) > width else shown)
