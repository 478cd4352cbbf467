"""The distance matrix with most pairs skipped.

Each side is clustered into about ``2.5 * sqrt(n)`` inverted lists, and a row probes a fixed number
of the other side's, so the cost grows as ``n ** 1.5``. At large sizes most of a row's mass lies
outside its best few columns, so sums also probe a weighted sample of the other lists.

HNN is solved on one fixed, light set of probes, which settles how groups of targets share the
mass. Then both sides survey the other once, more widely. That removes most of the sampling noise
from each target's own bias, and finds the candidates for the search: a pair is missed only if
neither word probes the other's list.
"""

import logging
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from hnn_dist.cluster.executor import Remote, Runtime
from hnn_dist.kernels.arrays import Rows
from hnn_dist.kernels.inverted_lists import ProbeCounts
from hnn_dist.retrieval.exact import passes
from hnn_dist.retrieval.exact.matrix import DistanceMatrix
from hnn_dist.retrieval.ivf import probing, self_check, surveys
from hnn_dist.retrieval.ivf.index import Index
from hnn_dist.retrieval.ivf.inverted_lists import choose_probes, list_count, probe_counts
from hnn_dist.retrieval.ivf.surveys import SUGGESTIONS
from hnn_dist.retrieval.matches import Candidates, Columns, Forward, Matches, Survey, joined
from hnn_dist.settings import Settings

log = logging.getLogger("hnn_dist")

SPARE_CANDIDATES = 6
_UNRESOLVED = 1e14  # a far source's logits, which float64 rounds by more than a few percent


class ApproximateMatrix(DistanceMatrix):
    """Estimates of the reductions of :class:`DistanceMatrix`, as close as ``settings.effort``.

    ``sweeps`` counts a probe as one list's share of a row. The self-check is not counted.
    """

    def under(self, settings: Settings) -> Self:
        other = super().under(settings)
        if other.__dict__.get("_targets") is self._targets:
            other._sources = self._sources
        return other

    def compile(self) -> None:
        tiny = [self.operands.order(self.sources, slice(0, 1))] * self.runtime.workers
        self.runtime.wait(self.runtime.map(probing.warm_up, tiny, self._how))

    def place(self) -> None:
        """Nothing is placed before it is clustered, which is part of solving."""

    def column_log_sums(self, epsilon: float) -> Columns:
        if self.settings.method == "hnn":
            return Columns(self._starting_sums(epsilon))
        reverse = self._survey_sources(np.zeros(self.shape[0]), SUGGESTIONS, epsilon)
        return Columns(self._collect(surveys.log_sums, reverse), Candidates(reverse))

    def column_nearest(self, k: int) -> Columns:
        reverse = self._survey_sources(np.zeros(self.shape[0]), k, None)
        kept = Candidates(self.runtime.map(surveys.proposals, reverse))
        return Columns(self._collect(surveys.mean_distances, reverse), kept)

    def log_preference(self, bias: np.ndarray, epsilon: float) -> np.ndarray:
        parts = self.runtime.map(operator.attrgetter("mass"), self._probe(bias, epsilon))
        return passes.log_of_mass(self.runtime.reduce(operator.add, parts, "pass"), self.shape[0])

    def finer_log_preference(self, bias: np.ndarray, epsilon: float) -> Columns:
        self.__dict__.pop("_kept", None)  # the surveys need the room
        seen = self._survey_targets(None, bias, self._k, epsilon)
        row_sums = self._collect(surveys.log_sums, seen)
        if self.dustbin_cost is not None:
            row_sums = np.logaddexp(row_sums, -self.dustbin_cost / epsilon)
        weights = 1 / self.shape[0] if self._weights is None else self._weights
        source_bias = epsilon * (np.log(weights) - row_sums)
        source_bias[np.abs(row_sums) > _UNRESOLVED] = 0.0  # it then adds to no column
        reverse = self._survey_sources(source_bias, SUGGESTIONS, epsilon)
        log_sums = self._collect(surveys.log_sums, reverse)
        log_mass = log_sums + bias / epsilon
        if self.dustbin_cost is None:
            log_mass -= np.logaddexp.reduce(log_mass)
        return Columns(log_mass, Candidates(reverse, Forward(seen, bias, source_bias, log_sums)))

    def search(
        self,
        bias: np.ndarray,
        k: int,
        *,
        rows: np.ndarray | None = None,
        candidates: Candidates | None = None,
    ) -> Iterator[Matches]:
        blocks = self._ranked(bias, k, rows, candidates)
        return self.runtime.in_order(iter(blocks), len(blocks), "search")

    def search_on_workers(self, bias: np.ndarray, k: int) -> list[Remote]:
        return self._ranked(bias, k, None, None)

    def check(self, bias: np.ndarray, candidates: Candidates | None = None) -> dict[str, Any]:
        """Estimate the share of sources whose first choice is that of an exact run."""
        (m, n), sweeps = self.shape, self.sweeps
        rows = np.sort(np.random.default_rng(1).choice(m, min(m, self_check.SOURCES), False))
        found = joined(self.runtime.gather(self._ranked(bias, self._k, rows, candidates)))
        self.sweeps = sweeps
        best = self._exactly(self._queries(rows)[1], self._targets, bias, self_check.DEPTH, None)
        choices = self_check.Choices(
            np.hstack([found.indices[:, :1], best.indices]),
            np.hstack([found.scores[:, :1], best.scores]),
        )
        change = self._better_bias(bias, choices.contenders(), candidates) - bias
        count, (solve, survey) = list_count(n), probe_counts(self.settings.effort)
        return {
            "agreement": choices.agreement(change, 1e-6 * self.spread),
            "search_agreement": choices.agreement(None, 1e-6 * self.spread),
            "checked": len(rows),
            "cells": count,
            "visited_a_pass": min(count, solve.total),
            "visited_a_survey": min(count, survey.total),
        }

    def _better_bias(
        self, bias: np.ndarray, targets: np.ndarray, candidates: Candidates | None
    ) -> np.ndarray:
        """Return the bias that follows once ``targets`` have met every source."""
        if candidates is None:
            return bias
        settings, forward, better = self.settings, candidates.forward, bias.copy()
        exact = self._exactly(
            self._targets.blocks(targets),
            self._sources,
            forward.source_bias if forward else np.zeros(self.shape[0]),
            settings.csls_k if settings.method == "csls" else 1,
            settings.temperature,
        )
        if forward:
            log_sums, uniform = forward.column_log_sums.copy(), 1 / self.shape[0]
            log_sums[targets] = exact.log_sums
            if self.dustbin_cost is not None:  # few biases depend on one another: take one step
                both = np.logaddexp([forward.column_log_sums, log_sums], np.log(uniform))
                return bias + settings.balance * settings.epsilon * (both[0] - both[1])
            weights = [uniform if self._weights is None else self._weights[s] for s in self._spans]
            return self_check.rebalanced(self.runtime, forward, weights, bias, log_sums, settings)
        if settings.method == "csls":
            better[targets] = surveys.mean_distances(exact) / 2
        else:
            better[targets] = -settings.epsilon * exact.log_sums
        return better

    def _ranked(
        self, bias: np.ndarray, k: int, rows: np.ndarray | None, candidates: Candidates | None
    ) -> list[Remote]:
        """Start the search, and return each block's :class:`Matches`."""
        runtime, (m, n), epsilon = self.runtime, self.shape, self.settings.temperature
        spans, blocks = self._queries(rows)
        seen: Sequence[Remote]
        if candidates and candidates.forward and k <= self._k:
            seen = candidates.forward.surveys
            seen = seen if rows is None else [self._rows_of(seen, span) for span in spans]
        else:
            seen = self._survey_targets(rows, bias, k, epsilon)
        reverse = list(candidates.reverse) if candidates else []
        suggested = runtime.map(surveys.suggestions, spans, reverse, runtime.share(bias), m)
        calls = zip(blocks, seen, suggested, strict=True)
        arguments = runtime.share(self._targets.offset(bias)), self._how, min(k, n), epsilon
        return self._targets.shards.starmap(probing.rank, calls, *arguments)

    def _rows_of(self, seen: Sequence[Remote], rows: np.ndarray) -> Remote:
        """Take some rows of the sources' survey, each where its block lies."""
        homes, places = np.divmod(rows, self.layout.block_rows)
        parts = [
            self.runtime.submit(surveys.take, seen[home], places[homes == home], home=home)
            for home in np.unique(homes).tolist()
        ]
        return self.runtime.submit(surveys.join, parts, homes.argsort(kind="stable").argsort())

    def _survey(
        self, blocks: list[Any], index: Index, bias: np.ndarray, k: int, epsilon: float | None
    ) -> tuple[list[Remote], float]:
        """Probe widely for ``k`` columns, or with ``k = 0`` lightly, for the sums alone.

        Returns each block's :class:`Survey`, and the share of the lists that a row probes.
        """
        solve, survey = probe_counts(self.settings.effort)
        nprobe = survey if k else solve
        # No list is empty, so k lists hold k columns. Without sums, sampling would waste probes.
        best, sampled = (nprobe.best, nprobe.sampled) if epsilon else (nprobe.total, 0)
        nprobe, offset = ProbeCounts(max(best, k), sampled), index.offset(bias)
        guide, k = index.guide(offset, nprobe), min(k, len(bias))
        arguments = guide, self.runtime.share(offset), self._how, k, epsilon
        found = index.shards.starmap(probing.survey, zip(blocks), *arguments)
        return found, index.share_probed(nprobe)

    def _survey_targets(
        self, rows: np.ndarray | None, bias: np.ndarray, k: int, epsilon: float | None
    ) -> list[Remote]:
        blocks = self._queries(rows)[1]
        found, share = self._survey(blocks, self._targets, bias, k + SPARE_CANDIDATES, epsilon)
        self.sweeps += share if rows is None else share * len(rows) / self.shape[0]
        return found

    def _survey_sources(self, bias: np.ndarray, k: int, epsilon: float | None) -> list[Remote]:
        found, share = self._survey(self._targets.blocks(), self._sources, bias, k, epsilon)
        self.sweeps += share
        return found

    def _exactly(
        self, blocks: list[Any], index: Index, bias: np.ndarray, k: int, epsilon: float | None
    ) -> Survey:
        """Return the survey of a few rows that meet every column."""
        arguments = self.runtime.share(index.offset(bias)), self._how, min(k, len(bias)), epsilon
        parts = index.shards.starmap(probing.survey, zip(blocks), None, *arguments)
        return surveys.join(self.runtime.gather(parts, "self-check"))

    def _collect(self, value: Callable[[Survey], np.ndarray], parts: list[Remote]) -> np.ndarray:
        """Fetch one number for each row of a survey."""
        values = self.runtime.map(value, parts)
        self.runtime.wait(parts, "survey")  # Dask may run them all first, so they show the progress
        return np.concatenate(self.runtime.gather(values))

    def _starting_sums(self, epsilon: float) -> np.ndarray:
        if epsilon not in self._column_sums:
            m = self.shape[0]
            bias = np.zeros(m) if self._weights is None else epsilon * np.log(m * self._weights)
            reverse = self._survey_sources(bias, 0, epsilon)
            self._column_sums[epsilon] = self._collect(surveys.log_sums, reverse)
        return self._column_sums[epsilon]

    def _shares(self, bias: Remote, epsilon: float, ask: passes.Ask) -> list[Remote]:
        draw = None if ask.draw is None else self.runtime.share(ask.draw)
        return self._probe(self.runtime.gather([bias])[0], epsilon, draw)

    def _probe(self, bias: np.ndarray, epsilon: float, draw: Remote | None = None) -> list[Remote]:
        """Start a pass of the solver, and return each block's ``Share``."""
        offset = self._targets.offset(bias)
        shift, how = float(offset.max()), self._how
        offset -= shift  # the plan is the same, and float32 holds small numbers best
        if how.dustbin_cost is not None:
            how = replace(how, dustbin_cost=how.dustbin_cost + how.gain * shift)
        # The products are made twice: for the rows' sums, and then for the columns'.
        self.sweeps += 2 * self._targets.share_probed(probe_counts(self.settings.effort)[0])
        calls = zip(self._blocks, self._kept, strict=True)
        arguments = self.runtime.share(offset), how, epsilon, self.shape[1], draw
        return self._targets.shards.starmap(probing.column_mass, calls, *arguments)

    @cached_property
    def _targets(self) -> Index:  # type: ignore[override]
        if not self.layout.holds_targets:
            log.warning(
                "the inverted lists do not fit in --memory, so every task reads them again: with "
                "more memory or more workers, this would be several times faster"
            )
        return Index(self.operands, self.targets)

    @cached_property
    def _sources(self) -> Index:
        return Index(self.operands, self.sources)

    @cached_property
    def _kept(self) -> list[Remote]:
        """The probes that every pass of the solver repeats."""
        # ISF's bias steers them away from the hubs' lists, as HNN's own will steer the mass.
        bias = -self.settings.epsilon * self._starting_sums(self.settings.epsilon)
        nprobe = probe_counts(self.settings.effort)[0]
        guide = self._targets.guide(self._targets.offset(bias), nprobe)
        return self.runtime.map(choose_probes, self._blocks, guide, self._how.kernels)


def open_matrix(
    runtime: Runtime, sources: Rows, targets: Rows, settings: Settings, **options: Any
) -> DistanceMatrix:
    """Return the exact or the approximate matrix. The options are those of the class."""
    kind = ApproximateMatrix if settings.approximate else DistanceMatrix
    return kind(runtime, sources, targets, settings, **options)
