"""``compare`` and ``demo``: NN, ISF, CSLS and HNN on the user's vectors, or on bundled ones."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from hnn_dist import fit_each_method, precision_at_k
from hnn_dist.cli.commands.job import PAGE, Job, print_results
from hnn_dist.cli.commands.translate import FileOptions, input_sizes, rounded_sweeps
from hnn_dist.cluster.context import CallContext
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.errors import InputError
from hnn_dist.io.vectors.load import ReadOptions
from hnn_dist.metrics.hubness import PAPER_K, worst_hubs
from hnn_dist.metrics.precision import CUTOFFS, Gold, compare_rankings
from hnn_dist.metrics.search import SearchStatistics, sample_translations
from hnn_dist.options import POSITIVE, option
from hnn_dist.report import html
from hnn_dist.report.elements import table
from hnn_dist.report.pages import comparison_page
from hnn_dist.report.sections import hubness_by_method, tail_chart
from hnn_dist.retrieval.inputs import FitOptions, Inputs, load_inputs

_SOLVER_KEYS = "passes", "marginal_error", "converged", "solver", "errors"

DATA = Path(__file__).parents[2] / "data"
_DEMO: dict[str, Any] = {"mapping": "procrustes", "epsilon": 1 / 20, "balance": 0.9, "csls_k": 10}
_SHOWN = 8


@dataclass(frozen=True, kw_only=True)
class CompareCommand(FileOptions):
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

    def run(self) -> None:
        with Job("compare", self, PAGE, "hubness.svg") as job:
            found = self._measure(job)
            chart = tail_chart(hubness_by_method(found["methods"]))
            html.write_chart(job.output("hubness.svg"), chart)
            report = job.finish(found, comparison_page)
        print_results(report, comparison_page(report))

    def forecast(self) -> dict[str, Any]:
        return self.plan(max(self.hub_k, *CUTOFFS))

    def _measure(self, job: Job) -> dict[str, Any]:
        """Fit and search with each method, and report their precision and hubs."""
        inputs, k = self.load(job), max(self.hub_k, *CUTOFFS)
        tallies: dict[str, SearchStatistics] = {}
        methods: dict[str, Any] = {}
        for model in fit_each_method(
            inputs.source, inputs.target, pairs=inputs.seed, k=k, context=job, **self.fit_keywords()
        ):
            name, started = model.settings["method"], time.perf_counter()
            tallies[name] = SearchStatistics(
                inputs.shape, inputs.gold, k=self.hub_k, zero_targets=len(model.zero_targets)
            )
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
            hits = {
                name: gold.first_hits(tally.lists(gold.rows)) for name, tally in tallies.items()
            }
            scores = compare_rankings(gold, hits)
            methods = {name: each | methods[name] for name, each in scores.pop("methods").items()}
        occurrences = {name: tally.occurrences.counts for name, tally in tallies.items()}
        return {
            "methods": methods,
            "sweeps": rounded_sweeps(sum(each["sweeps"] for each in methods.values())),
            **scores,
            "hubs": worst_hubs(occurrences, inputs.target.words),
            "samples": sample_translations(tallies, *inputs.words, depth=1),
            **input_sizes(inputs),
            "alignment": fitted["alignment"],
            "settings": methods["hnn"]["settings"],
        }


@dataclass(frozen=True, kw_only=True)
class DemoCommand:
    """Translate 6,000 English words into German with all four methods. Needs no files or network.

    Example:
      hnn-dist demo
    """

    cluster: ClusterOptions = field(default_factory=ClusterOptions)

    def run(self) -> None:
        inputs, found = _retrieve(self.cluster)
        gold, sources, targets = inputs.gold, inputs.source.words, inputs.target.words
        assert gold is not None
        print(f"English to German, {len(sources):,} words a side (vectors: Explosion's spaCy, CC0)")
        print(f"\nPrecision on {len(gold.rows)} model-labelled test words\n")
        print(table(_precisions(gold, found)))
        print("\nSome test words\n")
        print(table(_translations(gold, sources, targets, found)))
        print("\nNN's worst hubs: how many English words have each among their top 10\n")
        print(table(_hubs(targets, found)))
        print(
            f"\nThe demo's files are in {DATA}; `hnn-dist translate --help` shows how to use yours."
        )


def _retrieve(cluster: ClusterOptions) -> tuple[Inputs, dict[str, np.ndarray]]:
    """Return each method's top 10 of every source word, under one mapping."""
    with CallContext("demo", cluster) as context:
        options = FitOptions(reading=ReadOptions(cache=context.work), cluster=cluster)
        vectors = DATA / "en.vec.xz", DATA / "de.vec.xz"
        train, test = DATA / "en-de.train.txt", DATA / "en-de.test.txt"
        inputs = load_inputs(context, options, *vectors, pairs=train, test=test)
        context.connect(cluster)
        models = fit_each_method(
            inputs.source, inputs.target, pairs=inputs.seed, context=context, **_DEMO
        )
        found = {each.settings["method"]: each.search(context=context).indices for each in models}
    return inputs, found


def _precisions(gold: Gold, found: dict[str, np.ndarray]) -> list[dict[str, str]]:
    return [
        {"method": method.upper()}
        | {f"P@{k}": f"{precision_at_k(lists, gold.pairs, k):.1f}" for k in CUTOFFS}
        for method, lists in found.items()
    ]


def _translations(
    gold: Gold, sources: Sequence[str], targets: Sequence[str], found: dict[str, np.ndarray]
) -> list[dict[str, str]]:
    return [
        {
            "English": sources[row],
            "NN": targets[found["nn"][row, 0]],
            "HNN's top 3": ", ".join(targets[j] for j in found["hnn"][row, :3]),
        }
        for row in gold.rows[np.linspace(0, len(gold.rows) - 1, _SHOWN).astype(int)]
    ]


def _hubs(targets: Sequence[str], found: dict[str, np.ndarray]) -> list[dict[str, object]]:
    nn, hnn = (
        np.bincount(found[method].ravel(), minlength=len(targets)) for method in ("nn", "hnn")
    )
    rows = [{"German": targets[j], "NN": nn[j], "HNN": hnn[j]} for j in np.argsort(-nn)[:_SHOWN]]
    return [*rows, {"German": "(words never retrieved)", "NN": sum(nn == 0), "HNN": sum(hnn == 0)}]
