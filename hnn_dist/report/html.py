"""Write a page as one HTML file, which runs no script and loads nothing."""

import re
from importlib import import_module
from itertools import count
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from hnn_dist import __version__
from hnn_dist.io.threads import in_background
from hnn_dist.report.elements import Cell, Chart, Listing, Page, Report, Section, shown

FILE_NAME = "report.html"

_FIGURE = re.compile(r"[<+−-]?\d[\d.,e+−±%()x /s-]*")


def write_page(path: Path, page: Page, report: Report) -> None:
    """Write ``page``, followed by the warnings, times and settings of a job's ``report``."""
    seconds = {stage: f"{spent:,.2f}" for stage, spent in report["seconds"].items()}
    warnings = [
        {"Warning": kind, "Times": f"{entry['count']:,}", "First": entry["example"]}
        for kind, entry in report["warnings"].items()
    ]
    run = Section("The run", [Listing("Seconds", [seconds]), Listing("Warnings", warnings)])
    numbers = count()
    text = _template().render(
        page=page,
        sections=[*page.sections, run],
        settings={**report["settings"], **report["hardware"], **report["versions"]},
        version=__version__,
        draw=lambda chart: _draw(chart, next(numbers)),
    )
    path.write_text(text, encoding="utf-8", errors="backslashreplace")  # a file name may be bytes


def import_charts_ahead() -> None:
    """Import matplotlib in a thread, for a job that is about to wait for its workers."""
    in_background(import_module, "hnn_dist.report.charts")


def write_chart(path: Path, chart: Chart) -> None:
    """Write one chart as an SVG file."""
    path.write_text(_draw(chart, 0), encoding="utf-8")


def _draw(chart: Chart, number: int) -> str:
    from hnn_dist.report.charts import draw  # only a page with a chart waits for matplotlib

    return draw(chart, number)


def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("hnn_dist.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"shown": shown, "figures": _figures}
    environment.tests["chart"] = lambda block: isinstance(block, Chart)
    environment.tests["cell"] = lambda value: isinstance(value, Cell)
    return environment.get_template("page.html")


def _figures(table: Listing) -> set[str]:
    """Name the columns that hold only figures, which are aligned on the right."""
    return {
        name
        for name in table.columns
        if all(_FIGURE.fullmatch(str(row[name])) for row in table.rows if row.get(name))
    }
