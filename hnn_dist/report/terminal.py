"""Tables for a terminal."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from hnn_dist.escapes import escaped


def table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Return rows as a Markdown table, never wrapped. A key that a row lacks is left blank."""
    import rich.table  # translate and embed print no table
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
