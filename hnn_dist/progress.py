"""Progress events. Work reports here without knowing whether anything is displayed."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[float], None]
Display = Callable[[str, float | None], AbstractContextManager[Advance]]

_display: ContextVar[Display | None] = ContextVar("display", default=None)


def track(label: str, total: float | None) -> AbstractContextManager[Advance]:
    """Open a piece of work of ``total`` units. The context gives ``advance(units)``."""
    display = _display.get()
    return display(label, total) if display and label else nullcontext(lambda units: None)


@contextmanager
def shown_by(display: Display) -> Iterator[None]:
    """Send the events inside this context to ``display``."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
