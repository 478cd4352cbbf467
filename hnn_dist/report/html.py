"""Write a page as one HTML file, which runs no script and loads nothing."""

import re
from itertools import count
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from hnn_dist import __version__
from hnn_dist.report.elements import Cell, Chart, Page, Report, ResultTable, Section, printable

FILE_NAME = "report.html"

_NUMERIC = re.compile(r"[<+−-]?\d[\d.,e+−±%()x /s-]*")


def write_page(path: Path, page: Page, report: Report) -> None:
    """Write ``page``, followed by the warnings, times and settings of a job's ``report``."""
    seconds = {stage: f"{spent:,.2f}" for stage, spent in report["seconds"].items()}
    warnings = [
        {"Warning": kind, "Times": f"{entry['count']:,}", "First": entry["example"]}
        for kind, entry in report["warnings"].items()
    ]
    run = Section("The run", [ResultTable("Seconds", [seconds]), ResultTable("Warnings", warnings)])
    numbers = count()
    text = _template().render(
        page=page,
        sections=[*page.sections, run],
        settings={**report["settings"], **report["hardware"], **report["versions"]},
        version=__version__,
        draw=lambda chart: _draw(chart, next(numbers)),
    )
    path.write_text(text, encoding="utf-8", errors="backslashreplace")  # a file name may be bytes


def write_chart(path: Path, chart: Chart) -> None:
    """Write one chart as an SVG file."""
    path.write_text(_draw(chart, 0), encoding="utf-8")


def _draw(chart: Chart, number: int) -> str:
    from hnn_dist.report.charts import draw  # imports matplotlib, which is slow

    return draw(chart, number)


def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("hnn_dist.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"printable": printable, "numeric_columns": _numeric_columns}
    environment.tests["chart"] = lambda block: isinstance(block, Chart)
    environment.tests["cell"] = lambda value: isinstance(value, Cell)
    return environment.get_template("page.html")


def _numeric_columns(table: ResultTable) -> set[str]:
    """Return the columns that hold only numbers, which are aligned on the right."""
    return {
        name
        for name in table.columns
        if all(_NUMERIC.fullmatch(str(row[name])) for row in table.rows if row.get(name))
    }
