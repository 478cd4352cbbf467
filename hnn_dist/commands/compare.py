"""``hnn-dist compare``: NN, ISF, CSLS and HNN on one input."""

import logging
import time
from dataclasses import asdict, dataclass
from typing import Any

from hnn_dist.api.retrieval.induce import Space, open_distances, open_space, solve
from hnn_dist.api.retrieval.inputs import InductionOptions, load_inputs
from hnn_dist.commands.job import Job
from hnn_dist.commands.pages import finish_with_page, print_page
from hnn_dist.errors import InputError
from hnn_dist.evaluation.comparison import by_frequency, paired_tests, precision_with_intervals
from hnn_dist.evaluation.hubness import PAPER_K, worst_hubs
from hnn_dist.evaluation.precision import CUTOFFS, Gold
from hnn_dist.evaluation.tally import Tally, sample_translations
from hnn_dist.options import POSITIVE, option
from hnn_dist.report import html
from hnn_dist.report.hubness import tail_chart
from hnn_dist.report.retrieval import comparison_page
from hnn_dist.settings import METHODS

log = logging.getLogger("hnn_dist")


@dataclass(frozen=True, kw_only=True)
class Options(InductionOptions):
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
    print_page(compare(options), comparison_page)


def compare(options: Options) -> dict[str, Any]:
    """Do the whole job, and return its report."""
    with Job("compare", options, options.out) as job:
        with job.stage("load"):
            inputs = load_inputs(options)
        space = open_space(job, options, inputs, job.work / "space.h5", rivals=METHODS[:-1])
        gold, words = inputs.gold, (inputs.source.words, inputs.target.words)
        shape = len(words[0]), len(words[1])
        tallies: dict[str, Tally] = {name: Tally(shape, gold, k=options.hub_k) for name in METHODS}
        methods = _run_methods(job, space, tallies, max(options.hub_k, *CUTOFFS))
        occurrences = {name: tally.occurrences for name, tally in tallies.items()}
        report = {
            "methods": methods,
            **_score(gold, tallies, methods),
            "hubs": worst_hubs(occurrences, "nn", words[1]),
            "samples": sample_translations(tallies, *words, depth=1),
            "sources": shape[0],
            "targets": shape[1],
            "alignment": space.prepared.report,
            "settings": asdict(space.prepared.settings),
        }
        tails = {name.upper(): result["hubness"] for name, result in methods.items()}
        html.write_chart(job.output("hubness.svg"), tail_chart(tails))
        return finish_with_page(job, report, comparison_page)


def _run_methods(job: Job, space: Space, tallies: dict[str, Tally], depth: int) -> dict[str, Any]:
    """Solve and search with each method. They share the placed vectors and ISF's pass."""
    prepared = space.prepared
    shared = open_distances(job, space, prepared.settings, depth)
    methods: dict[str, Any] = {}
    for settings in (*prepared.rivals, prepared.settings):
        log.info("running %s", settings.method.upper())
        tally = tallies[settings.method]
        distances = shared if settings.method == "hnn" else shared.under(settings)
        started = time.perf_counter()
        solution = solve(job, space, distances)
        with job.stage("search"):
            for block in distances.search(solution.bias, min(depth, distances.shape[1])):
                tally.add(block.rows, block.indices)
        methods[settings.method] = {
            **solution.facts(),
            "seconds": time.perf_counter() - started,
            "hubness": tally.occurrences.summary(),
            "settings": asdict(settings),
        }
    return methods


def _score(gold: Gold | None, tallies: dict[str, Tally], methods: dict[str, Any]) -> dict[str, Any]:
    """Add each method's precision to ``methods``, and return what compares them."""
    if gold is None:
        return {"coverage": None, "words_scored": None, "tests": [], "bands": []}
    hits = {name: gold.first_hits(tally.lists(gold.rows)) for name, tally in tallies.items()}
    for name, first_hits in hits.items():
        methods[name] = precision_with_intervals(first_hits) | methods[name]
    return {
        "coverage": gold.coverage,
        "words_scored": len(gold.rows),
        "tests": paired_tests(hits),
        "bands": by_frequency(gold.rows, hits),
    }
