"""Draw a chart as SVG.

Every ``translate`` draws a few, and importing a plotting library would take longer than its search.
"""

from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from hnn_dist.report.elements import Chart, Series, shown
from hnn_dist.report.scales import Scale, drawable, fit_scale

WIDTH, HEIGHT = 640, 400
LEFT, RIGHT, TOP, BOTTOM = 76, WIDTH - 18, 68, HEIGHT - 52
INK, FAINT, GRID = "#1c2430", "#5b6675", "#e4e8ee"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9", "#777777")
METHOD_COLOURS = {"NN": "#d55e00", "ISF": "#cc79a7", "CSLS": "#009e73", "HNN": "#0072b2"}

_LETTER_WIDTH = 7.4


def draw(chart: Chart) -> str:
    """Return an ``svg`` element that can stand in a page or be a file. Its size is bounded."""
    root = Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")
    root.attrib |= {"viewBox": f"0 0 {WIDTH} {HEIGHT}", "width": str(WIDTH), "height": str(HEIGHT)}
    _add(root, "title", shown(chart.title))
    _add(root, "rect", width=WIDTH, height=HEIGHT, fill="#fff")
    canvas = _add(root, "g", font_family="system-ui, Helvetica, Arial, sans-serif", font_size=13)
    _add(canvas, "text", shown(chart.title), x=8, y=22, font_size=15, font_weight=600, fill=INK)
    xs = [np.asarray(each.x, float) for each in chart.series]
    ys = [np.append(np.asarray(each.y, float), each.intervals) for each in chart.series]
    x = fit_scale(chart.x, np.concatenate([[], *xs]), (LEFT, RIGHT))
    y = fit_scale(chart.y, np.concatenate([[], *ys]), (BOTTOM, TOP))
    _draw_axes(canvas, chart, x, y)
    legend_at = float(LEFT)
    for i, series in enumerate(chart.series):
        colour = METHOD_COLOURS.get(series.name, COLOURS[i % len(COLOURS)])
        group = _add(canvas, "g", stroke=colour, fill=colour, stroke_width=2)
        if series.style == "dashed":
            group.set("stroke-dasharray", "6 4")
        # Side by side within a category, so that error bars do not hide each other.
        shift = 10 * (i - (len(chart.series) - 1) / 2) if chart.x.categories else 0
        _draw_series(group, chart, series, x, y, shift)
        if len(chart.series) > 1:
            legend_at += _draw_key(group, series, legend_at)
    return tostring(root, encoding="unicode")


def _draw_axes(canvas: Element, chart: Chart, x: Scale, y: Scale) -> None:
    lines = _add(canvas, "g", stroke=GRID)
    labels = _add(canvas, "g", fill=FAINT, text_anchor="middle")
    for value, text in x.ticks.items():
        at = float(x(value))
        if not chart.x.categories:
            _add(lines, "line", x1=at, x2=at, y1=TOP, y2=BOTTOM)
        _add(labels, "text", shown(text), x=at, y=BOTTOM + 18)
    for value, text in y.ticks.items():
        at = float(y(value))
        _add(lines, "line", x1=LEFT, x2=RIGHT, y1=at, y2=at)
        _add(labels, "text", text, x=LEFT - 7, y=at + 4, text_anchor="end")
    _add(lines, "path", d=f"M{LEFT} {TOP}V{BOTTOM}H{RIGHT}", stroke=FAINT, fill="none")
    _add(labels, "text", chart.x.label, x=(LEFT + RIGHT) / 2, y=HEIGHT - 10, fill=INK)
    upright = f"translate(16 {(TOP + BOTTOM) / 2}) rotate(-90)"
    _add(labels, "text", chart.y.label, transform=upright, fill=INK)


def _draw_series(
    group: Element, chart: Chart, series: Series, x: Scale, y: Scale, shift: float
) -> None:
    xs, ys = np.asarray(series.x, float), np.asarray(series.y, float)
    kept = drawable(chart.x, xs) & drawable(chart.y, ys)
    points = np.column_stack([x(xs[kept]) + shift, y(ys[kept])])
    if len(series.intervals):
        for (at, _), (low, high) in zip(points, y(np.array(series.intervals))[kept], strict=True):
            _add(group, "line", x1=at, x2=at, y1=low, y2=high, stroke_width=1.5)
    # One point for each pixel, which is what keeps the file small.
    points = points[np.sort(np.unique(points.round(), axis=0, return_index=True)[1])]
    if series.style != "points":
        path = " ".join(f"{a:.1f},{b:.1f}" for a, b in points)
        _add(group, "polyline", points=path, fill="none", stroke_linejoin="round")
    if series.style == "points" or (series.style == "line" and len(points) <= 16):
        dots = "".join(f"M{a:.1f} {b:.1f}h0" for a, b in points)
        size = 7 if len(points) <= 40 else 3
        _add(group, "path", d=dots, stroke_linecap="round", stroke_width=size)


def _draw_key(group: Element, series: Series, left: float) -> float:
    """Draw the series' entry in the legend, and return its width."""
    name, level = shown(series.name), TOP - 20
    if series.style == "points":
        _add(group, "circle", cx=left + 12, cy=level, r=2.5)
    else:
        _add(group, "line", x1=left, x2=left + 18, y1=level, y2=level, stroke_width=3)
    _add(group, "text", name, x=left + 24, y=level + 4, stroke="none", fill=INK)
    return 46 + _LETTER_WIDTH * len(name)


def _add(parent: Element, tag: str, text: str | None = None, **attributes: Any) -> Element:
    values = {
        name.replace("_", "-"): f"{value:.1f}" if isinstance(value, float) else str(value)
        for name, value in attributes.items()
    }
    element = SubElement(parent, tag, values)
    element.text = text
    return element
