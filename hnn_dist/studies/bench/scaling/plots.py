"""Stacked bars of where the time goes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

COLOURS = {
    "compute": "#0072b2",
    "transfer": "#e69f00",
    "scheduling": "#009e73",
    "driver": "#999999",
}

Rows = Sequence[Mapping[str, Any]]


def draw(path: Path, panels: Mapping[str, Rows], columns: int, *, projected: bool = False) -> None:
    """Draw a panel for each table, and a bar for each row. Projections are hatched."""
    lines = -(-len(panels) // columns)
    figure = Figure(figsize=(4.2 * columns, 3.2 * lines), layout="constrained")
    for number, (title, rows) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(lines, columns, number)
        names, bottom = _varying(rows), [0.0] * len(rows)
        labels = ["\n".join(_short(row[name]) for name in names) for row in rows]
        for part, colour in COLOURS.items():
            heights = [row[part] for row in rows]
            style: dict[str, Any] = {
                "color": colour,
                "hatch": "//" if projected else None,
                "edgecolor": "white",
            }
            bars = axes.bar(range(len(rows)), heights, bottom=bottom, label=part, **style)
            bottom = [below + height for below, height in zip(bottom, heights, strict=True)]
        axes.bar_label(bars, [f"{total:.3g}" for total in bottom], fontsize=8)
        axes.set_xticks(range(len(rows)), labels, fontsize=8)
        axes.set_title(title, fontsize=10)
        axes.set(xlabel=" / ".join(names), ylabel="seconds", ylim=(0, 1.12 * max(bottom)))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(COLOURS))
    figure.savefig(path, dpi=110)


def _varying(rows: Rows) -> list[str]:
    """Name what tells the rows apart."""
    names = ("workers", "words", "non-zeros")
    return [name for name in names if len({row.get(name) for row in rows}) > 1] or ["workers"]


def _short(count: int) -> str:
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= size:
            return f"{count / size:.3g}{unit}"
    return str(count)
