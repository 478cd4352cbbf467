"""Search a fitted method as a stream, and report precision and hubs: ``translate``, ``compare``."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hnn_dist.cluster.context import Context
from hnn_dist.io.stored.model_file import write_solution
from hnn_dist.metrics.comparison import compare_rankings
from hnn_dist.metrics.hubness import worst_hubs
from hnn_dist.metrics.precision import CUTOFFS
from hnn_dist.metrics.tally import Tally, sample_translations
from hnn_dist.retrieval.inputs import FitOptions, Inputs
from hnn_dist.retrieval.job import fit_methods
from hnn_dist.retrieval.matches import Matches, joined, row_levels
from hnn_dist.retrieval.postprocess.listing import ListingOptions
from hnn_dist.retrieval.search import listed
from hnn_dist.settings import METHODS

_MATCHES_A_BATCH = 1 << 19


@dataclass
class Extent:
    """How much a lexicon holds, and its last source, by which one that was cut short is known."""

    sources: int = 0
    rows: int = 0
    last: str | None = None

    def add(self, block: Matches, words: Sequence[str]) -> None:
        filled = block.indices >= 0
        with_rows = block.rows[filled.any(axis=1)]
        self.sources, self.rows = self.sources + len(with_rows), self.rows + int(filled.sum())
        self.last = words[with_rows[-1]] if len(with_rows) else self.last


def translate(
    context: Context,
    inputs: Inputs,
    options: FitOptions,
    rules: ListingOptions,
    *,
    k: int,
    wanted: np.ndarray | None,
    file: Path,
    on_block: Callable[[Matches], None],
) -> dict[str, Any]:
    """Fit a model into ``file``, pass on the best ``k`` targets of each source, and report.

    With ``wanted``, only those sources are passed on, in that order. Test words are searched too.
    """
    gold, (m, n) = inputs.gold, inputs.shape
    (fitted,) = fit_methods(context, inputs, options, k=max(k, *CUTOFFS), file=file, rules=rules)
    rows = wanted
    count = left = m if wanted is None else len(wanted)
    if gold and wanted is not None:
        rows = np.concatenate([wanted, np.setdiff1d(gold.rows, wanted)])
    tally, depth = Tally((m, n), gold, wanted), min(max(k, *CUTOFFS) if gold else k, n)
    listing, log_normalizers, extent = fitted.listing, np.full(m, np.nan), Extent()

    def searched() -> Iterator[Matches]:
        for block in fitted.search(listing.depth(depth), rows):
            if listing.epsilon:
                log_normalizers[block.rows] = row_levels(block, listing.epsilon)
            yield block

    with context.stage("search"):
        asking, runtime = listing.asking(inputs.source.words), fitted.distances.runtime
        for block in batched(listed(runtime, searched(), listing, asking, depth, True)):
            tally.add(block.rows, block.indices[:, :depth], block.confidences)
            shown = listing.cut(block.head(left, block.indices.shape[1]), asking, k, True)
            left -= len(shown.rows)
            extent.add(shown, inputs.source.words)
            with context.stage("write"):
                on_block(shown)
    if np.isfinite(log_normalizers).all():
        fitted.plan["levels"] = log_normalizers
    model = fitted.checked(context)
    with context.stage("write"):
        write_solution(file, model.bias, model.settings, model.solution, model.parts)
    described = tally.describe(options.retrieval.method, *inputs.words)
    if described["calibration"] and not listing.rater:
        described["calibration"]["expected"] = None
    return {
        "precision": gold.precision(tally.lists(gold.rows)) if gold else None,
        **_sizes(inputs),
        "listed": count,
        "lexicon": asdict(extent),
        **model.solution,
        "sweeps": _sweeps(fitted.distances.sweeps),
        "alignment": fitted.alignment,
        "matrix": fitted.distances.describe(),
        **fitted.facts,
        **described,
        "settings": model.settings,
    }


def compare(context: Context, inputs: Inputs, options: FitOptions, hub_k: int) -> dict[str, Any]:
    """Run all four methods in one shared space, and report how they differ."""
    depth = max(hub_k, *CUTOFFS)
    tallies: dict[str, Tally] = {}
    methods: dict[str, Any] = {}
    for fitted in fit_methods(context, inputs, options, rivals=METHODS[:-1], k=depth):
        distances, started = fitted.distances, time.perf_counter()
        tally = tallies[distances.settings.method] = Tally(inputs.shape, inputs.gold, k=hub_k)
        with context.stage("search"):
            for block in fitted.search(min(depth, inputs.shape[1])):
                tally.add(block.rows, block.indices)
        methods[distances.settings.method] = {
            **fitted.solution.facts(),
            "sweeps": _sweeps(distances.sweeps),
            "seconds": fitted.seconds + time.perf_counter() - started,
            "hubness": tally.occurrences.summary(),
            "settings": asdict(distances.settings),
        }
    scores: dict[str, Any] = {"tests": [], "bands": []}
    if gold := inputs.gold:
        hits = {name: gold.first_hits(tally.lists(gold.rows)) for name, tally in tallies.items()}
        scores = compare_rankings(gold, hits)
        methods = {name: each | methods[name] for name, each in scores.pop("methods").items()}
    occurrences = {name: tally.occurrences for name, tally in tallies.items()}
    return {
        "methods": methods,
        "sweeps": _sweeps(sum(each["sweeps"] for each in methods.values())),
        **scores,
        "hubs": worst_hubs(occurrences, "nn", inputs.target.words),
        "samples": sample_translations(tallies, *inputs.words, depth=1),
        **_sizes(inputs),
        "alignment": fitted.alignment,
        "settings": methods["hnn"]["settings"],
    }


def batched(blocks: Iterable[Matches]) -> Iterator[Matches]:
    """Join small blocks, so that several threads can write each."""
    batch, size = [], 0
    for block in blocks:
        batch.append(block)
        size += block.indices.size
        if size >= _MATCHES_A_BATCH:
            yield joined(batch)
            batch, size = [], 0
    if batch:
        yield joined(batch)


def _sweeps(count: float) -> float:
    """A search of some sources is part of a sweep."""
    return int(count) if count == int(count) else round(count, 3)


def _sizes(inputs: Inputs) -> dict[str, Any]:
    gold = inputs.gold
    return {
        "coverage": gold.coverage if gold else None,
        "words_scored": len(gold.rows) if gold else None,
        "sources": inputs.shape[0],
        "targets": inputs.shape[1],
    }
