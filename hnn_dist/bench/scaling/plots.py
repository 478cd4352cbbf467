"""Curves of speed-up, and stacked bars of where the time goes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

COLOURS = {
    "compute": "#0072b2",
    "transfer": "#e69f00",
    "scheduling": "#009e73",
    "driver": "#999999",
}

Rows = Sequence[Mapping[str, Any]]


def draw_curves(path: Path, jobs: Sequence[Rows]) -> None:
    """Draw each job's speed-up and efficiency, with the range of its runs, and its solver's."""
    figure = Figure(figsize=(8.4, 3.8), layout="constrained")
    workers = np.array([row["workers"] for row in jobs[0]])
    ideals = {"speed-up": workers, "efficiency %": np.full(len(workers), 100)}
    for axes, (measure, ideal) in zip(figure.subplots(1, 2), ideals.items(), strict=True):
        axes.plot(workers, ideal, ":", color="grey", label="ideal")
        for rows in jobs:
            column = {name: np.array([row[name] for row in rows]) for name in rows[0]}
            name, middle = rows[0]["job"], column[measure]
            (line,) = axes.plot(workers, middle, "o-", label=name)
            ends = (middle * column["seconds"] / column[end] for end in ("slowest", "fastest"))
            axes.vlines(workers, *ends, color=line.get_color())
            style = {"color": line.get_color(), "label": f"{name}, solver alone"}
            axes.plot(workers, column[f"solver {measure}"], ".--", **style)
        axes.set(xlabel="workers", ylabel=measure, xticks=workers, ylim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=150)


def draw_bars(path: Path, panels: Mapping[str, Rows], columns: int) -> None:
    """Draw a panel for each table, and for each row a stacked bar of the parts of its time."""
    lines = -(-len(panels) // columns)
    figure = Figure(figsize=(4.2 * columns, 3.2 * lines), layout="constrained")
    for number, (title, rows) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(lines, columns, number)
        names, bottom = _varying(rows), [0.0] * len(rows)
        labels = ["\n".join(_short(row[name]) for name in names) for row in rows]
        for part, colour in COLOURS.items():
            heights = [row[part] for row in rows]
            bars = axes.bar(
                range(len(rows)), heights, bottom=bottom, label=part, color=colour, ec="white"
            )
            bottom = [below + height for below, height in zip(bottom, heights, strict=True)]
        axes.bar_label(bars, [f"{total:.3g}" for total in bottom], fontsize=8)
        axes.set_xticks(range(len(rows)), labels, fontsize=8)
        axes.set_title(title, fontsize=10)
        axes.set(xlabel=" / ".join(names), ylabel="seconds", ylim=(0, 1.12 * max(bottom)))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(COLOURS))
    figure.savefig(path, dpi=110)


def _varying(rows: Rows) -> list[str]:
    """Return the size columns whose values differ between the rows."""
    names = ("workers", "words", "non-zeros")
    return [name for name in names if len({row.get(name) for row in rows}) > 1] or ["workers"]


def _short(count: int) -> str:
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= size:
            return f"{count / size:.3g}{unit}"
    return str(count)
