"""Write a page as one HTML file, which runs no script and loads nothing."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from hnn_dist import __version__
from hnn_dist.report.elements import Cell, Chart, Listing, Page, Section, shown
from hnn_dist.report.svg import draw

FILE_NAME = "report.html"

_FIGURE = re.compile(r"[<+−-]?\d[\d.,e+−±%()x /s-]*")


def write_page(path: Path, page: Page, report: Mapping[str, Any]) -> None:
    """Write ``page``, followed by the warnings, times and settings of a job's ``report``."""
    environment = Environment(
        loader=PackageLoader("hnn_dist.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"shown": shown, "draw": draw, "cell": _as_cell, "figures": _figures}
    environment.tests["chart"] = lambda block: isinstance(block, Chart)
    page = replace(page, sections=[*page.sections, _run_section(report)])
    template = environment.get_template("page.html")
    text = template.render(page=page, settings=_settings(report), version=__version__)
    path.write_text(text, encoding="utf-8", errors="backslashreplace")  # a file name may be bytes


def write_chart(path: Path, chart: Chart) -> None:
    """Write one chart as an SVG file."""
    path.write_text(draw(chart) + "\n", encoding="utf-8")


def _run_section(report: Mapping[str, Any]) -> Section:
    seconds = {stage: f"{spent:,.2f}" for stage, spent in report["seconds"].items()}
    warnings = [
        {"Warning": kind, "Times": f"{entry['count']:,}", "First": entry["example"]}
        for kind, entry in report["warnings"].items()
    ]
    return Section("The run", [Listing("Seconds", [seconds]), Listing("Warnings", warnings)])


def _settings(report: Mapping[str, Any]) -> dict[str, Any]:
    facts = {**report["settings"], **report["hardware"], **report["versions"]}
    return {name: value for name, value in facts.items() if value not in (None, [])}


def _as_cell(value: Any) -> Cell:
    return value if isinstance(value, Cell) else Cell("" if value is None else str(value))


def _figures(table: Listing) -> set[str]:
    """Name the columns that hold only figures, which are aligned on the right."""
    return {
        name
        for name in table.columns
        if all(_FIGURE.fullmatch(str(row[name])) for row in table.rows if row.get(name))
    }
