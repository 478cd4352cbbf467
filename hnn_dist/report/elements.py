"""The parts of a page, and their text for a terminal. Escaping is left to the renderer."""

import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from numpy.typing import ArrayLike

from hnn_dist.errors import escaped

LONGEST_CELL = 160

Report = Mapping[str, Any]
"""A ``report.json``, or a part of one."""


@dataclass(frozen=True)
class Cell:
    """Text that is ``strong`` if it is a best or a right value."""

    text: str
    strong: bool = False

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class ResultTable:
    """A table whose rows map a column's heading to text, a :class:`Cell` or None.

    The ``note`` goes under it. A ``detail`` appears in HTML only.
    """

    title: str
    rows: Sequence[Report]
    note: str = ""
    detail: bool = False

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row))

    def __str__(self) -> str:
        rows = [
            {printable(name): printable(cell) for name, cell in row.items()} for row in self.rows
        ]
        return "\n\n".join(filter(None, [self.title, table(rows), self.note]))


@dataclass(frozen=True)
class Series:
    """Points of a chart. ``intervals`` has the lower and upper end of each one's error bar.

    For ``bars``, ``x`` holds their edges, and ``y`` their heights with a 0 after the last.
    """

    name: str
    x: ArrayLike
    y: ArrayLike
    style: Literal["line", "dashed", "points", "bars"] = "line"
    intervals: Sequence[Sequence[float]] = ()


@dataclass(frozen=True)
class Chart:
    """``x`` and ``y`` label the axes, and ``log`` names those that are logarithmic.

    With ``categories``, the positions 0, 1, ... along x carry those names.
    """

    title: str
    x: str
    y: str
    series: Sequence[Series]
    log: Literal["", "x", "y", "xy"] = ""
    categories: Sequence[str] = ()


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[ResultTable | Chart]
    text: str = ""


@dataclass(frozen=True)
class Page:
    """``headlines`` maps a label to a figure, for the top of the page."""

    title: str
    subtitle: str
    sections: Sequence[Section]
    headlines: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        """Return the tables, for a terminal."""
        blocks = (block for section in self.sections for block in section.blocks)
        return "\n\n".join(
            str(b) for b in blocks if isinstance(b, ResultTable) and b.rows and not b.detail
        )


def printable(value: Any) -> str:
    """Return text of bounded length, with invisible and control characters escaped."""
    text = "" if value is None else str(value)
    if len(text) > LONGEST_CELL:
        text = text[:LONGEST_CELL] + "…"
    joiners = "\u200c\u200d"  # part of the spelling in Persian and in Indic scripts
    return "".join(c if c.isprintable() or c in joiners else ascii(c)[1:-1] for c in text)


def format_rows(columns: Mapping[str, str], records: Iterable[Report]) -> list[dict[str, Any]]:
    """Make a row of each record. ``columns`` maps a heading to a template, as in ``"{n:,}"``."""
    return [{name: form.format_map(each) for name, form in columns.items()} for each in records]


def best_marked(values: Mapping[str, float | None], form: str) -> dict[str, Cell | None]:
    """Format numbers, with the largest in bold if there are several."""
    known = [value for value in values.values() if value is not None]
    best = max(known) if len(known) > 1 else None
    return {
        name: None if value is None else Cell(format(value, form), strong=value == best)
        for name, value in values.items()
    }


def p_value(p: float) -> Cell:
    return Cell("<0.001" if p < 0.001 else f"{p:.3f}", strong=p < 0.05)


def convergence_status(converged: bool) -> str:
    return "converged" if converged else "has NOT converged"


def table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Return rows as a Markdown table, never wrapped. A key that a row lacks is left blank."""
    import rich.table  # slow to import, and most commands print no table
    from rich import box, console

    names = dict.fromkeys(name for row in rows for name in row)
    grid = rich.table.Table(*map(_cell, names), box=box.MARKDOWN)
    for row in rows:
        grid.add_row(*(_cell(row.get(name)) for name in names))
    text = io.StringIO()
    plain: dict[str, Any] = {"color_system": None, "markup": False, "emoji": False}
    console.Console(file=text, width=10**6, height=1, force_jupyter=False, **plain).print(grid)
    return text.getvalue().strip()


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "" if value is None else escaped(str(value))
