"""``hnn-dist compare``: NN, ISF, CSLS and HNN on one input."""

import time
from dataclasses import dataclass
from typing import Any

from hnn_dist.cli.commands.files import FileOptions, input_sizes, rounded_sweeps
from hnn_dist.cli.commands.job import PAGE, Job, print_results
from hnn_dist.errors import InputError
from hnn_dist.metrics.hubness import PAPER_K, worst_hubs
from hnn_dist.metrics.precision import CUTOFFS, compare_rankings
from hnn_dist.metrics.search import SearchStatistics, sample_translations
from hnn_dist.options import POSITIVE, option
from hnn_dist.report import html
from hnn_dist.report.pages import comparison_page
from hnn_dist.report.sections import hubness_by_method, tail_chart
from hnn_dist.retrieval.fit import fit_each_method

_SOLVER_KEYS = "passes", "marginal_error", "converged", "solver", "errors"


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
    return options.forecast(max(options.hub_k, *CUTOFFS))


def compare(options: Options) -> dict[str, Any]:
    """Write the folder, and return its report."""
    with Job("compare", options, PAGE, "hubness.svg") as job:
        found = _measure(job, options)
        html.write_chart(job.output("hubness.svg"), tail_chart(hubness_by_method(found["methods"])))
        return job.finish(found, comparison_page)


def _measure(job: Job, options: Options) -> dict[str, Any]:
    """Fit and search with each method, and report their precision and hubs."""
    inputs, k = options.load(job), max(options.hub_k, *CUTOFFS)
    tallies: dict[str, SearchStatistics] = {}
    methods: dict[str, Any] = {}
    for model in fit_each_method(
        inputs.source, inputs.target, pairs=inputs.seed, k=k, context=job, **options.fit_keywords()
    ):
        name, started = model.settings["method"], time.perf_counter()
        tallies[name] = SearchStatistics(inputs.shape, inputs.gold, k=options.hub_k)
        with job.stage("search"):
            for block in model.iter_matches(k=k, context=job):
                tallies[name].add(block.rows, block.indices)
        fitted = model.report
        methods[name] = {
            **{key: fitted[key] for key in _SOLVER_KEYS},
            "sweeps": rounded_sweeps(fitted["sweeps"]),
            "seconds": fitted["solve_seconds"] + time.perf_counter() - started,
            "hubness": tallies[name].occurrences.summary(),
            "settings": dict(model.settings),
        }
    scores: dict[str, Any] = {"tests": [], "bands": []}
    if gold := inputs.gold:
        hits = {name: gold.first_hits(tally.lists(gold.rows)) for name, tally in tallies.items()}
        scores = compare_rankings(gold, hits)
        methods = {name: each | methods[name] for name, each in scores.pop("methods").items()}
    occurrences = {name: tally.occurrences for name, tally in tallies.items()}
    return {
        "methods": methods,
        "sweeps": rounded_sweeps(sum(each["sweeps"] for each in methods.values())),
        **scores,
        "hubs": worst_hubs(occurrences, "nn", inputs.target.words),
        "samples": sample_translations(tallies, *inputs.words, depth=1),
        **input_sizes(inputs),
        "alignment": fitted["alignment"],
        "settings": methods["hnn"]["settings"],
    }
