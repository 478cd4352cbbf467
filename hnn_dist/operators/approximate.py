"""The distance matrix with most pairs skipped.

The targets are clustered into about ``2.5 * sqrt(n)`` cells, and a source visits a fixed number
of them, so a pass costs ``m * sqrt(n)``. At large sizes most of a row's mass lies outside its
best few targets, so sums also visit a weighted sample of the other cells. The visits are chosen
once: the solvers then see one fixed matrix, and converge on it as they do on the exact one.
"""

import math
import operator
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from dask.utils import format_bytes

from hnn_dist.errors import InputError
from hnn_dist.kernels.cells import CELL_STEP
from hnn_dist.kernels.select import choose_kernels
from hnn_dist.kernels.tiles import Draw, slices
from hnn_dist.operators import cells, plans, visiting
from hnn_dist.operators.cells import Itinerary
from hnn_dist.operators.distance import DistanceMatrix
from hnn_dist.operators.geometry import Rows
from hnn_dist.operators.layout import SKETCH_ENTRIES, Layout
from hnn_dist.operators.matches import Matches
from hnn_dist.retrieval.settings import Settings
from hnn_dist.runtime.executor import Remote, Runtime

# Cells that a row visits at effort 1.
SUM_VISITS = Itinerary(best=24, near=72, far=6)
SEARCH_VISITS = Itinerary(best=128, far=6)

CHECKED_ROWS = 2000
_BLOCK_ROWS = {"cpu": 32768, "cuda": 1 << 19}
_WORKSPACE = {"cpu": 64 << 20, "cuda": 2 << 30}


class ApproximateMatrix(DistanceMatrix):
    """Estimates of the reductions of :class:`DistanceMatrix`, by ``settings.effort``."""

    @property
    def favours_sketch(self) -> bool:
        return self.runtime.device == "cpu" and self.layout.fits_sketch

    def compile(self) -> None:
        tiny = self._order(np.ones((1, self.sources.shape[1]), np.float32), slice(0, 1), 1.0)
        self.runtime.wait(
            self.runtime.map(_exercise, [tiny] * self.runtime.workers, self.arithmetic)
        )

    def place(self) -> None:
        """Nothing is placed before it is clustered, which is part of solving."""

    def column_log_sums(self, epsilon: float) -> np.ndarray:
        if epsilon not in self._column_sums:
            m = self.shape[0]
            bias = np.zeros(m) if self._weights is None else epsilon * np.log(m * self._weights)
            arguments = self.runtime.share(bias), epsilon, self._scaled(SUM_VISITS)
            self._column_sums[epsilon] = self._over_targets(
                visiting.log_sums, "column sums", *arguments
            )
        return self._column_sums[epsilon]

    def column_nearest(self, k: int) -> np.ndarray:
        itinerary = Itinerary(self._for_search(k).best)
        return self._over_targets(visiting.mean_nearest, "nearest sources", k, itinerary)

    def log_preference(self, bias: np.ndarray, epsilon: float) -> np.ndarray:
        parts = self._map_visits(visiting.column_mass, self.runtime.share(bias), epsilon)
        return plans.log_of_mass(self.runtime.reduce(operator.add, parts, "pass"), self.shape[0])

    def search(
        self, bias: np.ndarray, k: int, *, rows: np.ndarray | None = None
    ) -> Iterator[Matches]:
        shared = self.runtime.share(bias)
        arguments = self._targets, self.arithmetic, shared, k, self._epsilon, self._for_search(k)
        return self.runtime.stream(visiting.search, self._queries(rows), *arguments, label="search")

    def check(self, bias: np.ndarray) -> dict[str, Any]:
        """Compare the search with an exact one under the same bias, on a sample of the sources."""
        m, count = self.shape[0], cells.cell_count(self.shape[1])
        rows = np.sort(np.random.default_rng(1).choice(m, min(m, CHECKED_ROWS), replace=False))
        itinerary = self._for_search(self._k)
        arguments = self._targets, self.arithmetic, self.runtime.share(bias), itinerary
        parts = self.runtime.map(visiting.agreements, self._queries(rows), *arguments)
        return {
            "agreement": self.runtime.reduce(operator.add, parts, "self-check") / len(rows),
            "checked": len(rows),
            "cells": count,
            "visited_a_pass": min(count, self._scaled(SUM_VISITS).visits),
            "visited_a_search": min(count, itinerary.visits),
        }

    def _draw(self, bias: Remote, epsilon: float, draw: Remote) -> list[Remote]:
        return self._map_visits(visiting.draw_sample, bias, epsilon, draw)

    def _map_visits(self, task: Any, *args: Any) -> list[Remote]:
        parts = list(zip(self._blocks, self._visits, strict=True))
        return self.runtime.starmap(task, parts, self._targets, self.arithmetic, *args)

    def _over_targets(self, task: Any, label: str, *args: Any) -> np.ndarray:
        """Run a pass the other way round: the targets visit cells of sources, held only for now."""
        orders = self._orders(self.targets)
        parts = self.runtime.map(task, orders, self._cluster(self.sources), self.arithmetic, *args)
        return np.concatenate(self.runtime.gather(parts, label))

    @cached_property
    def _targets(self) -> Remote:
        return self._cluster(self.targets)

    @cached_property
    def _visits(self) -> list[Remote]:
        # ISF's bias steers the visits away from the hubs' cells, as HNN's own will steer the mass.
        epsilon = self.settings.epsilon
        bias = self.runtime.share(-epsilon * self.column_log_sums(epsilon))
        return self._map(visiting.choose, bias, self._scaled(SUM_VISITS))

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
        counts = visits.best, visits.near, visits.far
        return Itinerary(*(math.ceil(self.settings.effort * count) for count in counts))

    def _for_search(self, k: int) -> Itinerary:
        """No cell is empty, so ``k`` cells hold ``k`` results. Only probabilities need far ones."""
        visits = self._scaled(SEARCH_VISITS)
        return Itinerary(max(visits.best, k), far=visits.far * self.settings.has_plan)

    def _plan(self, k: int) -> Layout:
        runtime, (m, n), dimension = self.runtime, self.shape, self.sources.shape[1]
        kernels, workspace = (
            choose_kernels(runtime.device, self.precision, 0),
            _WORKSPACE[runtime.device],
        )
        longest, share = max(m, n), math.ceil(m / runtime.workers)
        padded = longest + CELL_STEP * cells.cell_count(longest)
        sums, lists = self._scaled(SUM_VISITS), self._for_search(max(k, self.settings.csls_k))
        ranked = min(max(sums.best + sums.near, lists.best), cells.cell_count(longest))
        a_row = 2 * kernels.packed_bytes(1024, dimension) // 1024 + 80 * ranked + 96 * k + 4096
        held = kernels.packed_bytes(padded, dimension) + 48 * padded + 8 * share * sums.visits
        held += 2 * kernels.packed_bytes(len(cells.sample_rows(longest)), dimension)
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
                f"worker holds one whole side: it needs {format_bytes(peak)}"
            )
        sketch = 8 * share * SKETCH_ENTRIES
        fits_sketch = peak + sketch <= runtime.memory
        # Source blocks are read again for each pass: that costs a fiftieth of visiting with them.
        return Layout(
            rows, n, False, True, False, fits_sketch, workspace, peak + sketch * fits_sketch
        )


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
    """Return a block height that fills the slots evenly. Tall blocks give each cell many visitors."""
    blocks = runtime.slots * math.ceil(count / (runtime.slots * _BLOCK_ROWS[runtime.device]))
    return math.ceil(count / blocks)


def _exercise(order: Any, how: Any) -> None:
    bias, itinerary = np.zeros(1), Itinerary(1)
    centres = cells.fit_centres(order, 1)
    sorted_ = cells.sort_into_cells(order, centres, [cells.assign(order, centres)])
    visiting.agreements(order, sorted_, how, bias, itinerary)
    visits = visiting.choose(order, sorted_, how, bias, itinerary)
    draw = Draw(0.5, *np.zeros((2, 1), np.int32))
    plans.sampled_mass(visiting.draw_sample(order, visits, sorted_, how, bias, 1.0, draw), bias + 1)
