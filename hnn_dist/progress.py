"""What a job is doing, and how long it has left.

Work reports here without knowing whether anything is displayed. The logger ``hnn_dist.progress``
gets a line at intervals from a background thread, so that even one long task shows a heartbeat.
"""

import logging
import math
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache
from time import monotonic

log = logging.getLogger(__name__)

_MOST_PASSES_AHEAD = 500
SECONDS_BETWEEN_LINES = 20.0
"""Well under the 30 that are promised, since a busy machine wakes a thread late."""

Advance = Callable[[float], None]
Display = Callable[[str, float | None], AbstractContextManager[Advance]]


@dataclass(eq=False)
class Work:
    """A piece of work: ``done`` of ``total`` units. An iterative solver also has a ``status``."""

    label: str
    total: float | None = None
    done: float = 0.0
    status: str = ""
    is_stage: bool = False
    started: float = field(default_factory=lambda: monotonic())

    def __post_init__(self) -> None:
        self._resumed, self._moved = self.done, self.started

    @property
    def share(self) -> float:
        return min(self.done / self.total, 1.0) if self.total else 0.0

    def advance(self, units: float) -> None:
        if units:
            self.done, self._moved = self.done + units, monotonic()

    def seconds_left(self, part: float = 0.0) -> float | None:
        """Extrapolate the pace so far. ``part`` is how much of the next unit is done."""
        now, done = monotonic(), self.done + part
        if not self.total or done <= self._resumed:
            return None
        known = now if part else self._moved
        left = (known - self.started) * max(self.total - done, 0) / (done - self._resumed)
        return max(left - (now - known), left / 2)  # stays above 0 while a unit is overdue


@dataclass
class Watch:
    """The pieces of work that are open, outermost first."""

    works: list[Work] = field(default_factory=list)
    started: float = field(default_factory=lambda: monotonic())

    def describe(self) -> str:
        """Say in one line what is being done. Any thread may ask."""
        works = list(self.works)
        stage = next((work.label for work in reversed(works) if work.is_stage), "working")
        facts = []
        if pieces := [work for work in works if not work.is_stage]:
            outer, inner = pieces[0], pieces[-1]
            if outer.status:
                facts.append(outer.status)
            if not inner.status:
                label = "" if inner.label == stage else inner.label
                label = f"next {label}" if label and outer.status.startswith(label) else label
                is_divided = (inner.total or 0) > 1
                facts.append(f"{label} {inner.share:.0%}".strip() if is_divided else label)
            if (left := outer.seconds_left(inner.share if inner is not outer else 0.0)) is not None:
                facts.append(f"about {_clock(left)} left")
        facts.append(f"{_clock(monotonic() - self.started)} in all")
        return f"{stage}: {', '.join(filter(None, facts))}"


_watch: ContextVar[Watch | None] = ContextVar("watch", default=None)
_display: ContextVar[Display | None] = ContextVar("display", default=None)


@contextmanager
def watching() -> Iterator[Watch]:
    """Log the progress of the block at intervals. A nested call gives the outer watch."""
    if watch := _watch.get():
        yield watch
        return
    token = _watch.set(new := Watch())
    try:
        with at_intervals(lambda: log.info("%s", new.describe())):
            yield new
    finally:
        _watch.reset(token)


@contextmanager
def at_intervals(action: Callable[[], None]) -> Iterator[None]:
    """Call ``action`` from a thread until the block ends."""
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(SECONDS_BETWEEN_LINES):
            action()

    thread = threading.Thread(target=repeat, name="hnn-dist-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


@contextmanager
def shown_by(display: Display) -> Iterator[None]:
    """Send the events inside this context to ``display``."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


def stage(name: str) -> AbstractContextManager[Advance]:
    """Name the stage of the job that the work inside belongs to."""
    return _opened(Work(name, is_stage=True))


@contextmanager
def track(label: str, total: float | None) -> Iterator[Advance]:
    """Open a piece of work of ``total`` units. The context gives ``advance(units)``."""
    if not label:
        yield lambda units: None
        return
    with _opened(work := Work(label, total)) as advance:
        yield advance
    log.debug("%s took %.2f s", label, monotonic() - work.started)


@contextmanager
def iterating(status: str, total: float, done: float = 0) -> Iterator[Callable[..., None]]:
    """Open an iteration that is expected to take ``total`` units, ``done`` of them earlier.

    The context gives ``update(status, done, total)``. The last status is logged at the end.
    """
    work = Work("", total, done, status)

    def update(status: str, done: float, total: float) -> None:
        if status != work.status:
            log.debug("%s", status)
        work.status, work.total = status, total
        work.advance(done - work.done)

    with _opened(work):
        yield update
    log.info("ended at %s", work.status)


@contextmanager
def converging(
    tol: float, expected: int, limit: float, done: int = 0
) -> Iterator[Callable[[int, Sequence[float]], None]]:
    """Track convergence to ``tol``. The context gives ``report(passes, errors so far)``.

    About ``expected`` passes are assumed until the errors show a rate, and never over ``limit``.
    """

    def report(passes: int, errors: Sequence[float]) -> None:
        error = f", error {errors[-1]:.2g}" if errors else ""
        left = _passes_left(errors, tol) or max(expected - passes, 1)
        left = min(
            left, max(passes, _MOST_PASSES_AHEAD)
        )  # on a plateau the rate would give centuries
        update(f"pass {passes}{error}", passes, min(passes + left, limit))

    with iterating(f"pass {done}", min(max(expected, done + 1), limit), done) as update:
        yield report


def _passes_left(errors: Sequence[float], tol: float) -> int | None:
    """Extend the last few errors as a geometric series, if they are falling."""
    recent = errors[-4:]
    if len(recent) < 2 or not 0 < tol < recent[-1] < recent[0] < math.inf:
        return None
    rate = math.log(recent[-1] / recent[0]) / (len(recent) - 1)
    return math.ceil(math.log(tol / recent[-1]) / rate)


@contextmanager
def _opened(work: Work) -> Iterator[Advance]:
    watch, display = _watch.get(), _display.get()
    works = watch.works if watch else []

    def advance(units: float) -> None:
        work.advance(units)
        if shown:
            shown(units)

    works.append(work)
    try:
        total = None if work.status else work.total
        with display(work.label, total) if display else nullcontext() as shown:
            yield advance
    finally:
        works.remove(work)  # not always the last: a generator may hold its piece open


def _clock(seconds: float) -> timedelta:
    return timedelta(seconds=math.ceil(seconds))


@cache
def announce_compiling(device: str) -> None:
    """Say once why a first run is slow, even in a program that has set up no logging."""
    message = f"compiling the {device} kernels, which later runs take from a cache"
    if (logger := logging.getLogger("hnn_dist")).hasHandlers():
        logger.info(message)
    else:
        print(f"hnn_dist: {message}", file=sys.stderr)
