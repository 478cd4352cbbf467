"""The distance matrix with most pairs skipped.

Each side is clustered into about ``2.5 * sqrt(n)`` inverted lists, and a row probes a fixed number
of the other side's, so the cost grows as ``n ** 1.5``. At large sizes most of a row's mass lies
outside its best few columns, so sums also probe a weighted sample of the other lists.

HNN is solved on one fixed, light set of probes, which settles how groups of targets share the
mass. Then both sides survey the other once, more widely. That removes most of the sampling noise
from each target's own bias, and finds the candidates for the search: a pair is missed only if
neither word probes the other's list.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from hnn_dist.kernels.arrays import Rows
from hnn_dist.kernels.inverted_lists import ProbeCounts
from hnn_dist.kernels.tiles import slices
from hnn_dist.operators.distance import inverted_lists, probing
from hnn_dist.operators.distance.inverted_lists import list_count, probe_counts
from hnn_dist.operators.distance.layout import even_rows
from hnn_dist.operators.distance.matches import Candidates, Columns, Matches, Survey, joined
from hnn_dist.operators.distance.matrix import DistanceMatrix
from hnn_dist.operators.distance.placed import row_numbers
from hnn_dist.runtime.executor import Remote, Runtime
from hnn_dist.settings import Settings

SPARE_CANDIDATES = 6
SUGGESTIONS = 4
"""Sources that a target proposes itself to, and proposals that a source considers."""
CHECKED_ROWS = 2000
_UNRESOLVED = 1e14  # a far source's logits, which float64 rounds by more than a few percent


class ApproximateMatrix(DistanceMatrix):
    """Estimates of the reductions of :class:`DistanceMatrix`, as close as ``settings.effort``."""

    _tasks = probing

    def place(self) -> None:
        """Nothing is placed before it is clustered, which is part of solving."""

    def column_log_sums(self, epsilon: float) -> Columns:
        if self.settings.method == "hnn":
            return Columns(self._starting_sums(epsilon))
        found = self._survey_sources(np.zeros(self.shape[0]), SUGGESTIONS, epsilon)
        return Columns(found.log_sums, Candidates(found))

    def column_nearest(self, k: int) -> Columns:
        found = self._survey_sources(np.zeros(self.shape[0]), k, None)
        return Columns(-found.scores.mean(axis=1, dtype=np.float64), Candidates(found))

    def finer_log_preference(self, bias: np.ndarray, epsilon: float) -> Columns:
        self.__dict__.pop("_kept", None)  # the surveys need the room
        forward = self._survey_targets(self._blocks, bias, self._k, epsilon)
        weights = 1 / self.shape[0] if self._weights is None else self._weights
        row_bias = epsilon * (np.log(weights) - forward.log_sums)
        row_bias[np.abs(forward.log_sums) > _UNRESOLVED] = 0.0  # it then adds to no column
        reverse = self._survey_sources(row_bias, SUGGESTIONS, epsilon)
        log_mass = reverse.log_sums + bias / epsilon
        reverse = reverse._replace(scores=reverse.scores - row_bias[reverse.indices])
        return Columns(log_mass - np.logaddexp.reduce(log_mass), Candidates(reverse, forward))

    def search(
        self,
        bias: np.ndarray,
        k: int,
        *,
        rows: np.ndarray | None = None,
        candidates: Candidates | None = None,
    ) -> Iterator[Matches]:
        spans, blocks = self._queries(rows)
        seen, places = candidates.forward if candidates else None, spans
        if seen is None or k > self._k:
            seen = self._survey_targets(blocks, bias, k, self.settings.temperature)
            places = slices(len(seen.scores), len(row_numbers(spans[0])))
        suggested = _suggestions(candidates, bias, self.shape[0])
        parts = [
            (block, Survey(*(column[place] for column in seen)), suggested[span])
            for block, span, place in zip(blocks, spans, places, strict=True)
        ]
        arguments = self._targets, self._how, self.runtime.share(bias), min(k, self.shape[1])
        return self.runtime.stream(probing.rank, parts, *arguments, self.settings.temperature)

    def check(self, bias: np.ndarray, candidates: Candidates | None = None) -> dict[str, Any]:
        """Compare the search with an exact one under the same bias, on a sample of the sources."""
        m, count = self.shape[0], list_count(self.shape[1])
        rows = np.sort(np.random.default_rng(1).choice(m, min(m, CHECKED_ROWS), replace=False))
        arguments = self._queries(rows)[1], self._targets, self._how, self.runtime.share(bias)
        exact = self.runtime.gather(self.runtime.map(probing.exact_best, *arguments), "self-check")
        found = joined(self.search(bias, self._k, rows=rows, candidates=candidates)).scores[:, 0]
        solve, survey = probe_counts(self.settings.effort)
        return {
            "agreement": float(np.mean(found >= np.concatenate(exact) - 1e-6 * self.spread)),
            "checked": len(rows),
            "cells": count,
            "visited_a_pass": min(count, solve.total),
            "visited_a_survey": min(count, survey.total),
        }

    def _survey(
        self, blocks: list[Any], lists: Remote, bias: np.ndarray, k: int, epsilon: float | None
    ) -> Survey:
        """Probe widely for ``k`` columns, or with ``k = 0`` lightly, for the sums alone."""
        solve, survey = probe_counts(self.settings.effort)
        nprobe = survey if k else solve
        # No list is empty, so k lists hold k columns. Without sums, sampling would waste probes.
        best, sampled = (nprobe.best, nprobe.sampled) if epsilon else (nprobe.total, 0)
        arguments = self._how, self.runtime.share(bias), min(k, len(bias)), epsilon
        nprobe = ProbeCounts(max(best, k), sampled)
        parts = self.runtime.map(probing.survey, blocks, lists, *arguments, nprobe)
        return Survey(*map(np.concatenate, zip(*self.runtime.gather(parts, "survey"), strict=True)))

    def _survey_targets(
        self, blocks: list[Any], bias: np.ndarray, k: int, epsilon: float | None
    ) -> Survey:
        return self._survey(blocks, self._targets, bias, k + SPARE_CANDIDATES, epsilon)

    def _survey_sources(self, bias: np.ndarray, k: int, epsilon: float | None) -> Survey:
        return self._survey(self._orders(self.targets), self._sources, bias, k, epsilon)

    def _starting_sums(self, epsilon: float) -> np.ndarray:
        if epsilon not in self._column_sums:
            _ = self._targets  # started now, so that both sides are clustered at once
            m = self.shape[0]
            bias = np.zeros(m) if self._weights is None else epsilon * np.log(m * self._weights)
            self._column_sums[epsilon] = self._survey_sources(bias, 0, epsilon).log_sums
        return self._column_sums[epsilon]

    @cached_property
    def _targets(self) -> Remote:
        return self._cluster(self.targets)

    @cached_property
    def _sources(self) -> Remote:
        return self._cluster(self.sources)

    @cached_property
    def _kept(self) -> list[Remote]:
        """The probes that every pass of the solver repeats."""
        # ISF's bias steers them away from the hubs' lists, as HNN's own will steer the mass.
        bias = -self.settings.epsilon * self._starting_sums(self.settings.epsilon)
        nprobe = probe_counts(self.settings.effort)[0]
        return self._map(probing.choose, self.runtime.share(bias), nprobe)

    def _cluster(self, rows: Rows) -> Remote:
        runtime, count = self.runtime, rows.shape[0]
        sample = self.operands.order(rows, inverted_lists.sample_rows(count))
        centres = runtime.submit(inverted_lists.fit_centres, sample, list_count(count))
        labels = runtime.map(inverted_lists.assign, self._orders(rows), centres)
        whole = self.operands.order(rows, slice(0, count))
        return runtime.submit(inverted_lists.sort_into_lists, whole, centres, labels)

    def _orders(self, rows: Rows) -> list[Any]:
        size = even_rows(rows.shape[0], self.layout.block_rows, self.runtime.slots)
        return [self.operands.order(rows, span) for span in slices(rows.shape[0], size)]


def open_matrix(
    runtime: Runtime, sources: Rows, targets: Rows, settings: Settings, **options: Any
) -> DistanceMatrix:
    """Return the exact or the approximate matrix. The options are those of the class."""
    kind = ApproximateMatrix if settings.approximate else DistanceMatrix
    return kind(runtime, sources, targets, settings, **options)


def _suggestions(candidates: Candidates | None, bias: np.ndarray, count: int) -> np.ndarray:
    """Return, for each source, the best targets that listed it, padded with -1."""
    suggested = np.full((count, SUGGESTIONS), -1, np.int32)
    if candidates:
        sources = candidates.reverse.indices[:, :SUGGESTIONS]
        scores = candidates.reverse.scores[:, :SUGGESTIONS] + bias[:, None]
        order = np.lexsort((-scores.ravel(), sources.ravel()))
        owners = sources.ravel()[order]
        places = np.arange(len(order)) - np.searchsorted(owners, owners)
        kept = places < SUGGESTIONS
        suggested[owners[kept], places[kept]] = order[kept] // sources.shape[1]
    return suggested
