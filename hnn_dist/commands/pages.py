"""The start and the end of a command whose result is a page of tables and charts."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hnn_dist.commands.job import Job
from hnn_dist.errors import InputError
from hnn_dist.formats.stored.folder import REPORT
from hnn_dist.report import html
from hnn_dist.report.elements import Page

View = Callable[[Mapping[str, Any]], Page]


@contextmanager
def open_job(command: str, options: Any) -> Iterator[Job]:
    """Open the job in ``options.out``, or with no such folder in one that is thrown away.

    It would be natural to evaluate a run into that run's own folder, and so to lose its report.
    """
    if options.out and (other := _command_of(options.out / REPORT)) not in (None, command):
        raise InputError(
            f"{options.out} holds the results of {other}, whose report would be replaced: choose "
            "another --out"
        )
    with ExitStack() as stack:
        out = options.out or Path(stack.enter_context(TemporaryDirectory(prefix="hnn-dist-")))
        yield stack.enter_context(Job(command, options, out))


def finish_with_page(job: Job, report: Mapping[str, Any], view: View) -> dict[str, Any]:
    """Write ``report.html`` as a view of the report, finish the job, and return its full report."""
    with job.stage("write"):
        early = job.report(report)
        html.write_page(job.output(html.FILE_NAME), view(early), early)
    return job.finish(report)


def print_page(report: Mapping[str, Any], view: View) -> None:
    """Print the tables of a finished job, and say where its files are."""
    print(view(report))
    if out := report["settings"]["out"]:
        print(f"\nwrote {', '.join(report['files'])} to {out}")


def _command_of(report: Path) -> str | None:
    try:
        return json.loads(report.read_bytes())["command"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
