"""Draw a chart as SVG. Importing this module imports matplotlib, which is slow."""

import io
import re
import warnings
from collections.abc import Callable

import numpy as np
from matplotlib import style, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from hnn_dist.report.elements import Chart, printable

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9", "#777777")
METHOD_COLOURS = {"NN": "#d55e00", "ISF": "#cc79a7", "CSLS": "#009e73", "HNN": "#0072b2"}

_STYLE = {
    "svg.fonttype": "none",  # the browser draws the text, and has fonts for every script
    "text.parse_math": False,  # a word may hold a $
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.grid": True,
    "grid.color": "#e4e8ee",
    "axes.edgecolor": "#5b6675",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.bottom": False,
    "ytick.left": False,
    "lines.linewidth": 1.8,
}
_LINES = {"line": "-", "dashed": "--", "points": "none", "bars": "-"}


def draw(chart: Chart, number: int = 0) -> str:
    """Return an ``svg`` element. Charts of one page need different numbers, to differ in ids."""
    settings, svg = _STYLE | {"svg.hashsalt": str(number)}, io.StringIO()
    with style.context(settings, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        FigureCanvasSVG(_figure(chart)).print_svg(svg, metadata=no_metadata)
    # Leave out the XML heading, and the ids of groups, which are the same in every chart.
    return re.sub(r'\A.*?(?=<svg)|(?<=<g) id="[\w.]+"', "", svg.getvalue(), flags=re.DOTALL)


def _figure(chart: Chart) -> Figure:
    """Every part has a fixed place, because measuring the labels for a layout is slow."""
    figure = Figure(figsize=(6.4, 4))
    figure.text(0.005, 0.94, printable(chart.title), size=11, weight="bold")
    axes = figure.add_axes(
        (0.155, 0.13, 0.82, 0.69), xlabel=printable(chart.x), ylabel=printable(chart.y)
    )
    axes.xaxis.set_label_coords(0.5, -0.11)
    axes.yaxis.set_label_coords(-0.155, 0.5)
    _plot(axes, chart)
    x, y = np.concatenate([line.get_xydata() for line in axes.lines]).T
    _scale(axes.xaxis, axes.set_xscale, x, "x" in chart.log)
    _scale(axes.yaxis, axes.set_yscale, y, "y" in chart.log)
    if chart.categories:
        axes.set_xticks(range(len(chart.categories)), map(printable, chart.categories))
        axes.set_xlim(-0.5, len(chart.categories) - 0.5)
        axes.xaxis.grid(False)
    return figure


def _plot(axes: Axes, chart: Chart) -> None:
    for i, series in enumerate(chart.series):
        x, y = np.array(series.x, float), np.array(series.y, float)
        colour = METHOD_COLOURS.get(series.name, COLOURS[i % len(COLOURS)])
        if chart.categories:  # side by side, so that the intervals do not hide each other
            x += 0.6 * ((i + 0.5) / len(chart.series) - 0.5)
        if series.intervals:
            axes.vlines(x, *np.transpose(series.intervals), color=colour, linewidth=1.2)
        dotted = series.style == "points" or (series.style == "line" and len(x) <= 16)
        marker, size = "o" if dotted else "", 4.5 if len(x) <= 40 else 1.5
        (line,) = axes.plot(x, y, color=colour, ls=_LINES[series.style], marker=marker, ms=size)
        if series.style == "bars":
            line.set_drawstyle("steps-post")
            axes.fill_between(x, y, step="post", color=colour, alpha=0.3, linewidth=0)
    if len(chart.series) > 1:
        names = [printable(series.name) for series in chart.series]
        axes.legend(axes.lines, names, loc=(0, 1.01), ncols=4, frameon=False, borderpad=0.2)


def _scale(axis: Axis, set_scale: Callable[..., None], values: np.ndarray, log: bool) -> None:
    """Give an axis a few round ticks, in plain text: typeset powers are slow to draw."""
    if log and len(positive := values[np.isfinite(values) & (values > 0)]):
        set_scale("log", nonpositive="mask", subs=[])
        steps = (1, 2, 5) if np.ptp(np.log10(positive)) < 2.5 else (1,)
        axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=8))
    else:
        whole = bool(np.all(values == values.round()))
        axis.set_major_locator(ticker.MaxNLocator(7, steps=[1, 2, 5, 10], integer=whole))
    axis.set_major_formatter("{x:,.7g}")
