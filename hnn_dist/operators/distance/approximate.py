"""The distance matrix with most pairs skipped.

Each side is clustered into about ``2.5 * sqrt(n)`` cells, and a row visits a fixed number of the
other side's, so the cost grows as ``n ** 1.5``. At large sizes most of a row's mass lies outside
its best few columns, so sums also visit a weighted sample of the other cells.

HNN is solved on one fixed, light set of visits, which settles how groups of targets share the
mass. Then both sides survey the other once, more widely. That removes most of the sampling noise
from each target's own bias, and finds the candidates for the search: a pair is missed only if
neither word visits the other's cell.
"""

import math
import operator
from collections.abc import Iterator
from dataclasses import astuple
from functools import cached_property
from typing import Any

import numpy as np
from dask.utils import format_bytes

from hnn_dist.errors import InputError
from hnn_dist.kernels.arrays import Rows
from hnn_dist.kernels.inverted_lists import CELL_STEP, Itinerary
from hnn_dist.kernels.select import choose_cell_kernels, choose_kernels
from hnn_dist.kernels.tiles import Draw, slices
from hnn_dist.operators.distance import inverted_lists as cells
from hnn_dist.operators.distance import plans
from hnn_dist.operators.distance import probing as visiting
from hnn_dist.operators.distance.layout import SKETCH_ENTRIES, Layout
from hnn_dist.operators.distance.matches import Matches, joined
from hnn_dist.operators.distance.matrix import DistanceMatrix
from hnn_dist.operators.distance.passes import Arithmetic
from hnn_dist.operators.distance.placed import Order, row_numbers
from hnn_dist.operators.distance.probing import Survey
from hnn_dist.runtime.executor import Remote, Runtime
from hnn_dist.settings import Settings

# Cells that a row visits at effort 1.
SOLVE = Itinerary(best=6, sampled=18)
SURVEY = Itinerary(best=72, sampled=80)

SPARE_CANDIDATES = 6
SUGGESTIONS = 4
"""Sources that a target proposes itself to, and proposals that a source considers."""
CHECKED_ROWS = 2000
_OVERHEAD = 1.5  # of clustering and of choosing the visits
_BLOCK_ROWS = {"cpu": 32768, "cuda": 1 << 19}
_WORKSPACE = {"cpu": 64 << 20, "cuda": 2 << 30}


class ApproximateMatrix(DistanceMatrix):
    """Estimates of the reductions of :class:`DistanceMatrix`, as close as ``settings.effort``."""

    # What the sources met among the targets, and the reverse, kept for the search.
    _forward: Survey | None = None
    _reverse: Survey | None = None

    @property
    def favours_sketch(self) -> bool:
        return self.runtime.device == "cpu" and self.layout.fits_sketch

    def sweeps(self, passes: int) -> float:
        count = cells.cell_count(self.shape[1])
        light, wide = (min(self._scaled(visits).total / count, 1) for visits in (SOLVE, SURVEY))
        solving = 2 * max(passes - 2, 0) * light  # a pass makes its visits twice
        return _OVERHEAD * (solving + min(passes + 1, 2) * wide)

    def compile(self) -> None:
        tiny = self._order(np.ones((1, self.sources.shape[1]), np.float32), slice(0, 1), 1.0)
        self.runtime.wait(
            self.runtime.map(_exercise, [tiny] * self.runtime.workers, self.arithmetic)
        )

    def place(self) -> None:
        """Nothing is placed before it is clustered, which is part of solving."""

    def column_log_sums(self, epsilon: float) -> np.ndarray:
        if self.settings.method == "hnn":
            return self._starting_sums(epsilon)
        return self._survey_sources(np.zeros(self.shape[0]), SUGGESTIONS, epsilon).log_sums

    def column_nearest(self, k: int) -> np.ndarray:
        nearest = self._survey_sources(np.zeros(self.shape[0]), k, None).scores
        return -nearest.mean(axis=1, dtype=np.float64)

    def log_preference(self, bias: np.ndarray, epsilon: float) -> np.ndarray:
        parts = self._map_visits(visiting.column_mass, self.runtime.share(bias), epsilon)
        return plans.log_of_mass(self.runtime.reduce(operator.add, parts, "pass"), self.shape[0])

    def finer_log_preference(self, bias: np.ndarray, epsilon: float) -> np.ndarray:
        self.__dict__.pop("_visits", None)
        self._forward = self._survey_targets(self._blocks, bias, self._k, epsilon)
        weights = 1 / self.shape[0] if self._weights is None else self._weights
        rows = epsilon * (np.log(weights) - self._forward.log_sums)
        log_mass = self._survey_sources(rows, SUGGESTIONS, epsilon).log_sums + bias / epsilon
        return log_mass - np.logaddexp.reduce(log_mass)

    def search(
        self, bias: np.ndarray, k: int, *, rows: np.ndarray | None = None
    ) -> Iterator[Matches]:
        blocks, spans = self._queries(rows), self._query_spans(rows)
        seen, places = self._forward, spans
        if seen is None or k > self._k:
            seen = self._survey_targets(blocks, bias, k, self._epsilon)
            places = slices(len(seen.scores), len(row_numbers(spans[0])))
        suggested = self._suggestions(bias)
        parts = [
            (block, Survey(*(column[place] for column in seen)), suggested[span])
            for block, span, place in zip(blocks, spans, places, strict=True)
        ]
        arguments = self._targets, self.arithmetic, self.runtime.share(bias), min(k, self.shape[1])
        return self.runtime.stream(_rank, parts, *arguments, self._epsilon)

    def check(self, bias: np.ndarray) -> dict[str, Any]:
        """Compare the search with an exact one under the same bias, on a sample of the sources."""
        m, count = self.shape[0], cells.cell_count(self.shape[1])
        rows = np.sort(np.random.default_rng(1).choice(m, min(m, CHECKED_ROWS), replace=False))
        arguments = self._targets, self.arithmetic, self.runtime.share(bias)
        parts = self.runtime.map(visiting.exact_best, self._queries(rows), *arguments)
        exact = np.concatenate(self.runtime.gather(parts, "self-check"))
        found = joined(self.search(bias, self._k, rows=rows)).scores[:, 0]
        return {
            "agreement": float(np.mean(found >= exact - 1e-6 * self.spread)),
            "checked": len(rows),
            "cells": count,
            "visited_a_pass": min(count, self._scaled(SOLVE).total),
            "visited_a_survey": min(count, self._scaled(SURVEY).total),
        }

    def _draw(self, bias: Remote, epsilon: float, draw: Remote) -> list[Remote]:
        return self._map_visits(visiting.draw_sample, bias, epsilon, draw)

    def _map_visits(self, task: Any, *args: Any) -> list[Remote]:
        parts = list(zip(self._blocks, self._visits, strict=True))
        return self.runtime.starmap(task, parts, self._targets, self.arithmetic, *args)

    def _survey(
        self,
        blocks: list[Any],
        others: Remote,
        bias: np.ndarray,
        k: int,
        epsilon: float | None,
        visits: Itinerary,
    ) -> Survey:
        # No cell is empty, so k cells hold k columns. Without sums, sampling would waste visits.
        visits = self._scaled(visits)
        visits = (
            Itinerary(max(visits.best, k), visits.sampled)
            if epsilon
            else Itinerary(max(visits.total, k))
        )
        arguments = self.arithmetic, self.runtime.share(bias), min(k, len(bias)), epsilon, visits
        parts = self.runtime.gather(
            self.runtime.map(visiting.survey, blocks, others, *arguments), "survey"
        )
        return Survey(*map(np.concatenate, zip(*parts, strict=True)))

    def _survey_targets(
        self, blocks: list[Any], bias: np.ndarray, k: int, epsilon: float | None
    ) -> Survey:
        return self._survey(blocks, self._targets, bias, k + SPARE_CANDIDATES, epsilon, SURVEY)

    def _survey_sources(self, bias: np.ndarray, k: int, epsilon: float | None) -> Survey:
        found = self._survey(self._orders(self.targets), self._sources, bias, k, epsilon, SURVEY)
        self._reverse = found._replace(scores=found.scores - bias[found.indices])
        return found

    def _starting_sums(self, epsilon: float) -> np.ndarray:
        if epsilon not in self._column_sums:
            _ = self._targets  # started now, so that both sides are clustered at once
            m = self.shape[0]
            bias = np.zeros(m) if self._weights is None else epsilon * np.log(m * self._weights)
            found = self._survey(self._orders(self.targets), self._sources, bias, 0, epsilon, SOLVE)
            self._column_sums[epsilon] = found.log_sums
        return self._column_sums[epsilon]

    def _suggestions(self, bias: np.ndarray) -> np.ndarray:
        """Return, for each source, the best targets that listed it, padded with -1."""
        suggested = np.full((self.shape[0], SUGGESTIONS), -1, np.int32)
        if self._reverse is not None:
            sources = self._reverse.indices[:, :SUGGESTIONS]
            scores = self._reverse.scores[:, :SUGGESTIONS] + bias[:, None]
            order = np.lexsort((-scores.ravel(), sources.ravel()))
            owners = sources.ravel()[order]
            places = np.arange(len(order)) - np.searchsorted(owners, owners)
            kept = places < SUGGESTIONS
            suggested[owners[kept], places[kept]] = order[kept] // sources.shape[1]
        return suggested

    @cached_property
    def _targets(self) -> Remote:
        return self._cluster(self.targets)

    @cached_property
    def _sources(self) -> Remote:
        return self._cluster(self.sources)

    @cached_property
    def _visits(self) -> list[Remote]:
        # ISF's bias steers the visits away from the hubs' cells, as HNN's own will steer the mass.
        epsilon, targets = self.settings.epsilon, self._targets
        bias = self.runtime.share(-epsilon * self._starting_sums(epsilon))
        return self.runtime.map(
            visiting.choose, self._blocks, targets, self.arithmetic, bias, self._scaled(SOLVE)
        )

    def _cluster(self, rows: Rows) -> Remote:
        runtime, count = self.runtime, rows.shape[0]
        sample = self._order(rows, cells.sample_rows(count), 0.0)
        centres = runtime.submit(cells.fit_centres, sample, cells.cell_count(count))
        labels = runtime.map(cells.assign, self._orders(rows), centres)
        whole = self._order(rows, slice(0, count), 0.0)
        return runtime.submit(cells.sort_into_cells, whole, centres, labels)

    def _orders(self, rows: Rows) -> list[Any]:
        count = rows.shape[0]
        size = min(self.layout.block_rows, _even_blocks(count, self.runtime))
        return [self._order(rows, span, 0.0) for span in slices(count, size)]

    def _scaled(self, visits: Itinerary) -> Itinerary:
        return Itinerary(*(math.ceil(self.settings.effort * count) for count in astuple(visits)))

    def _plan(self, k: int) -> Layout:
        runtime, (m, n), dimension = self.runtime, self.shape, self.sources.shape[1]
        kernels = choose_kernels(runtime.device, self.precision, 0)
        workspace = _WORKSPACE[runtime.device]
        longest, share = max(m, n), math.ceil(m / runtime.workers)
        padded = longest + CELL_STEP * cells.cell_count(longest)
        light, wide = (self._scaled(visits).total for visits in (SOLVE, SURVEY))
        a_row = 2 * kernels.packed_bytes(1024, dimension) // 1024 + 64 * wide + 128 * k + 4096
        held = 2 * (kernels.packed_bytes(padded, dimension) + 48 * padded)
        held += 8 * share * (light + k + SPARE_CANDIDATES)
        held += 3 * kernels.packed_bytes(len(cells.sample_rows(longest)), dimension)
        rows = _even_blocks(m, runtime)
        while True:
            vectors = (math.ceil(share / rows) + 8 * runtime.threads) * 8 * n
            peak = held + runtime.threads * (rows * a_row + workspace) + vectors
            if peak <= runtime.memory or rows <= 2048:
                break
            rows //= 2
        if peak > runtime.memory:
            raise InputError(
                f"--memory {format_bytes(runtime.memory)} is too small for --approximate, where a "
                f"worker holds both sides whole: it needs {format_bytes(peak)}"
            )
        extras = [8 * share * SKETCH_ENTRIES, kernels.packed_bytes(share, dimension)]
        fits_sketch = peak + extras[0] <= runtime.memory
        holds = peak + sum(extras) <= runtime.memory
        peak += extras[0] * fits_sketch + extras[1] * holds
        return Layout(rows, n, holds, True, False, fits_sketch, workspace, peak)


def open_matrix(
    runtime: Runtime,
    sources: Rows,
    targets: Rows,
    settings: Settings,
    *,
    source_weights: np.ndarray | None = None,
    k: int = 10,
) -> DistanceMatrix:
    """Return the exact or the approximate matrix, as the settings ask."""
    kind = ApproximateMatrix if settings.approximate else DistanceMatrix
    return kind(runtime, sources, targets, settings, source_weights=source_weights, k=k)


def _even_blocks(count: int, runtime: Runtime) -> int:
    """Return a height that fills the slots evenly. Tall blocks give each cell many visitors."""
    blocks = runtime.slots * math.ceil(count / (runtime.slots * _BLOCK_ROWS[runtime.device]))
    return math.ceil(count / blocks)


def _rank(part: tuple[Any, Survey, np.ndarray], *arguments: Any) -> Matches:
    return visiting.rank(*part, *arguments)


def _exercise(order: Order, how: Arithmetic) -> None:
    """Call every kernel once, on one vector."""
    bias, itinerary = np.zeros(1), Itinerary(1)
    centres = cells.fit_centres(order, 1)
    sorted_ = cells.sort_into_cells(order, centres, [cells.assign(order, centres)])
    visiting.exact_best(order, sorted_, how, bias)
    visits = visiting.choose(order, sorted_, how, bias, itinerary)
    keys = np.zeros(2, np.int32)
    if how.kernels.device == "cpu":  # with only one cell there was nothing to choose
        kernels, two = choose_cell_kernels(how.kernels), np.repeat(centres, 2, axis=0)
        list(kernels.choose(order.load().packed, two, two[:, 0], itinerary, keys[:1], keys))
    draw = Draw(0.5, *np.zeros((2, 1), np.int32))
    plans.sampled_mass(visiting.draw_sample(order, visits, sorted_, how, bias, 1.0, draw), bias + 1)
