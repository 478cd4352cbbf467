"""``hnn-dist compare``: NN, ISF, CSLS and HNN on one input."""

from dataclasses import dataclass
from typing import Any

from hnn_dist.cli.commands.files import FileOptions
from hnn_dist.cli.commands.job import PAGE, Job, print_results
from hnn_dist.errors import InputError
from hnn_dist.metrics.hubness import PAPER_K
from hnn_dist.metrics.precision import CUTOFFS
from hnn_dist.options import POSITIVE, option
from hnn_dist.report import html
from hnn_dist.report.hubness import by_method, tail_chart
from hnn_dist.report.retrieval import comparison_page
from hnn_dist.retrieval import results
from hnn_dist.settings import METHODS


@dataclass(frozen=True, kw_only=True)
class Options(FileOptions):
    """Run NN, ISF, CSLS and HNN in one shared space, and show their precision and their hubs.

    Takes the inputs of translate. Writes report.html, hubness.svg and report.json.

    Example:
      hnn-dist compare en.vec de.vec --train train.txt --test test.txt --out comparison
    """

    hub_k: int = option(
        PAPER_K, within=POSITIVE, help="Count how often each target is in a top this long."
    )

    def __post_init__(self) -> None:
        if self.retrieval.method != "hnn":
            raise InputError("compare runs all four methods: leave --method out, or use translate")


def run(options: Options) -> None:
    report = compare(options)
    print_results(report, comparison_page(report))


def forecast(options: Options) -> dict[str, Any]:
    return options.forecast(max(options.hub_k, *CUTOFFS), rivals=METHODS[:-1])


def compare(options: Options) -> dict[str, Any]:
    """Write the folder, and return its report."""
    with Job("compare", options, PAGE, "hubness.svg") as job:
        found = results.compare(job, options.load(job), options, options.hub_k)
        html.write_chart(job.output("hubness.svg"), tail_chart(by_method(found["methods"])))
        return job.finish(found, comparison_page)
