"""The approximate distance matrix, which skips most pairs by an inverted-file index of each side.

Each side is clustered into about ``2.5 * sqrt(n)`` inverted lists, and a row probes a fixed number
of the other side's, so the cost grows as ``n ** 1.5``. At large sizes most of a row's mass lies
outside its best few columns, so sums also probe an importance sample of the other lists.

HNN is solved on one fixed, small set of probes, which settles how groups of targets share the
mass. Then each side searches the other once, with a larger ``nprobe``. That removes most of the
sampling noise from each target's own bias, and finds the candidates for the final search: a pair is
missed only if neither row probes the other's list.
"""

import logging
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from hnn_dist.cluster.rows import Span
from hnn_dist.cluster.runtime import Remote
from hnn_dist.kernels.inverted_lists import ProbeCounts
from hnn_dist.retrieval.distances.blocks import log_of_marginal, row_numbers
from hnn_dist.retrieval.distances.layout import Layout, Workload
from hnn_dist.retrieval.distances.matrix import DistanceMatrix
from hnn_dist.retrieval.distances.sketch import sample_spec, step_on_workers
from hnn_dist.retrieval.ivf import self_check, tasks
from hnn_dist.retrieval.ivf.index import Index, choose_probes
from hnn_dist.retrieval.ivf.layout import choose_layout, list_count, search_nprobe, solver_nprobe
from hnn_dist.retrieval.ivf.plan_model import PlanModel, Refinement
from hnn_dist.retrieval.ivf.tasks import REVERSE_NEIGHBORS, ProbeResult
from hnn_dist.retrieval.matches import Matches, joined
from hnn_dist.retrieval.solvers.acceleration import SketchStep
from hnn_dist.retrieval.solvers.contract import SolverHints

log = logging.getLogger("hnn_dist")

_SPARE_CANDIDATES = 6
_LEAST_CANDIDATES = 10  # int8 has spares of its own, but the bias moves after the search
# A list of hubs has a low bias, but also the highest products. Under the whole of the bias, which
# suits sums, it would be left out where it has the best target.
_BIAS_SHARE = 0.5
_UNRESOLVED = 1e14  # an outlier's logits, which float64 rounds by more than a few percent

_log_sums = operator.attrgetter("log_sums")


class _Candidates(NamedTuple):
    """The neighbours that a solve's last reduction found, which stay on the workers.

    ``reverse`` has the :class:`ProbeResult` of each block of targets. Only HNN has a
    ``refinement``. ``bias`` is the result of the solve, once it has ended.
    """

    reverse: list[Remote]
    refinement: Refinement | None = None
    bias: np.ndarray | None = None


class IvfMatrix(DistanceMatrix):
    """Estimated reductions and searches. ``settings.effort`` multiplies every ``nprobe``.

    ``sweeps`` counts a probe as one list's share of a row, and leaves out the self-check.
    """

    _candidates: _Candidates | None

    @staticmethod
    def choose_layout(work: Workload) -> Layout:
        return choose_layout(work)

    @property
    def hints(self) -> SolverHints:
        return SolverHints(self.spread, self.layout.default_solver, can_start_from_zero=False)

    def compile(self) -> None:
        self.runtime.wait(self.runtime.map(tasks.warm_up, self._one_row_per_worker(), self._config))

    def place(self) -> None:
        """Do nothing: the vectors are placed once they are clustered, which is part of solving."""

    def column_log_sums(self, epsilon: float) -> np.ndarray:
        if self.settings.method == "hnn":
            return self._rough_column_sums(epsilon)
        reverse = self._search_sources(np.zeros(self.shape[0]), REVERSE_NEIGHBORS, epsilon)
        self._candidates = _Candidates(reverse)
        return self._collect(_log_sums, reverse)

    def column_nearest(self, k: int) -> np.ndarray:
        reverse = self._search_sources(np.zeros(self.shape[0]), k, None)
        best = self.runtime.map(ProbeResult.best, reverse, REVERSE_NEIGHBORS)
        self._candidates = _Candidates(best)
        return self._collect(ProbeResult.mean_distances, reverse)

    def log_marginal(self, bias: np.ndarray, epsilon: float) -> np.ndarray:
        parts = self.runtime.map(operator.attrgetter("column_sums"), self._pass(bias, epsilon))
        return log_of_marginal(self.runtime.reduce(operator.add, parts, "pass"), self.shape[0])

    def rough_log_marginal(self, bias: np.ndarray, epsilon: float, resolution: float) -> None:
        return None

    def sampled_log_marginal(self, bias: np.ndarray, epsilon: float, rows: np.ndarray) -> None:
        return None

    def sketch_pass(self, bias: np.ndarray, step: SketchStep) -> tuple[float, np.ndarray | None]:
        runtime = self.runtime
        sample = runtime.share(sample_spec(self.shape, self.layout.sketch_entries, step.seed))
        results = self._pass(bias, step.constraint.epsilon, sample)
        taken = step_on_workers(runtime, results, step, runtime.share(bias), self.shape[0])
        return taken.error, taken.bias

    def refined_log_marginal(self, bias: np.ndarray, epsilon: float) -> np.ndarray:
        self.__dict__.pop("_solver_probes", None)  # the searches need their memory
        forward = self._search_targets(None, bias, self._k, epsilon)
        log_normalizers = self._collect(_log_sums, forward)
        weights = 1 / self.shape[0] if self._weights is None else self._weights
        source_bias = epsilon * (np.log(weights) - log_normalizers)
        source_bias[np.abs(log_normalizers) > _UNRESOLVED] = 0.0  # it then adds to no column
        reverse = self._search_sources(source_bias, REVERSE_NEIGHBORS, epsilon)
        log_sums = self._collect(_log_sums, reverse)
        self._candidates = _Candidates(reverse, Refinement(forward, bias, source_bias, log_sums))
        log_marginal = log_sums + bias / epsilon
        return log_marginal - np.logaddexp.reduce(log_marginal)

    def conclude(self, bias: np.ndarray) -> None:
        if self._candidates and self._candidates.bias is None:
            self._candidates = self._candidates._replace(bias=bias.copy())

    def prepare_search(self, bias: np.ndarray) -> None:
        if self.settings.method == "hnn":
            self.refined_log_marginal(bias, self.settings.epsilon)
        elif self.settings.method != "nn":
            self.column_nearest(min(REVERSE_NEIGHBORS, self.shape[0]))
        self.conclude(bias)

    def search(
        self, bias: np.ndarray, k: int, *, rows: np.ndarray | None = None
    ) -> Iterator[Matches]:
        blocks = self._start_search(bias, k, rows)
        return self.runtime.in_order(iter(blocks), len(blocks), "search")

    def search_on_workers(self, bias: np.ndarray, k: int) -> list[Remote]:
        return self._start_search(bias, k, None)

    def check(self, bias: np.ndarray) -> dict[str, Any]:
        """Estimate the share of sources whose first choice is that of an exact run."""
        (m, n), sweeps = self.shape, self.sweeps
        rows = np.sort(np.random.default_rng(1).choice(m, min(m, self_check.SOURCES), False))
        found = joined(self.runtime.gather(self._start_search(bias, self._k, rows)))
        self.sweeps = sweeps
        blocks = self._queries(rows)[1]
        best = self._exhaustive(blocks, self._target_index, bias, self_check.DEPTH, None)
        choices = self_check.Choices(
            np.hstack([found.indices[:, :1], best.indices]),
            np.hstack([found.scores[:, :1], best.scores]),
        )
        change = self._corrected_bias(bias, choices.closest_targets()) - bias
        lists, effort = list_count(n), self.settings.effort
        return {
            "agreement": choices.agreement(change, 1e-6 * self.spread),
            "search_agreement": choices.agreement(None, 1e-6 * self.spread),
            "checked": len(rows),
            "cells": lists,
            "visited_a_pass": min(lists, solver_nprobe(effort).total),
            "visited_a_survey": min(lists, search_nprobe(effort).total),
        }

    def _share_sides(self, other: Self) -> None:
        self._target_index, self._source_index = other._target_index, other._source_index

    def _forget_solve(self) -> None:
        self._candidates = None

    def _candidates_for(self, bias: np.ndarray) -> _Candidates | None:
        """Return the neighbours that the last solve found, if ``bias`` is its result."""
        kept = self._candidates
        return kept if kept and kept.bias is not None and np.array_equal(bias, kept.bias) else None

    def _corrected_bias(self, bias: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the bias that follows from exact reductions for the columns ``targets``."""
        candidates = self._candidates_for(bias)
        if candidates is None:
            return bias
        settings, last, m = self.settings, candidates.refinement, self.shape[0]
        exact = self._exhaustive(
            self._target_index.blocks(targets),
            self._source_index,
            last.source_bias if last else np.zeros(m),
            settings.csls_k if settings.method == "csls" else 1,
            settings.temperature,
        )
        if last is None:
            corrected = bias.copy()
            if settings.method == "csls":
                corrected[targets] = exact.mean_distances() / 2
            else:
                corrected[targets] = -settings.epsilon * exact.log_sums
            return corrected
        blocks = list(zip(self.operands.spans, self._block_weights(), strict=True))
        sides, gain = (self._source_index, self._target_index), self.geometry.gain
        model = PlanModel(self.runtime, last, blocks, sides, gain, settings.epsilon)
        log_sums = model.log_sums.copy()
        log_sums[targets] = exact.log_sums
        stepped = bias + settings.balance * settings.epsilon * (last.column_log_sums - log_sums)
        return model.solve(stepped, settings.balance)

    def _start_search(self, bias: np.ndarray, k: int, rows: np.ndarray | None) -> list[Remote]:
        """Return each block's :class:`Matches`, from the neighbours found in both directions."""
        runtime, (m, n), epsilon = self.runtime, self.shape, self.settings.temperature
        (spans, blocks), candidates = self._queries(rows), self._candidates_for(bias)
        if candidates and candidates.refinement and k <= self._k:
            forward = candidates.refinement.forward
            if rows is not None:
                forward = [self._take_rows(forward, span) for span in spans]
        else:
            forward = self._search_targets(rows, bias, k, epsilon)
        reverse = candidates.reverse if candidates else []
        extra = runtime.map(tasks.reverse_candidates, spans, reverse, runtime.share(bias), m)
        index, calls = self._target_index, zip(blocks, forward, extra, strict=True)
        arguments = runtime.share(index.offset(bias)), self._config, min(k, n), epsilon
        return index.shards.starmap(tasks.rank, calls, *arguments)

    def _take_rows(self, forward: Sequence[Remote], span: Span) -> Remote:
        """Gather some rows of the sources' results, each on the worker that has its block."""
        homes, positions = np.divmod(row_numbers(span), self.layout.block_rows)
        submit = self.runtime.submit
        parts = [
            submit(ProbeResult.take, forward[home], positions[homes == home], home=home)
            for home in np.unique(homes).tolist()
        ]
        return submit(tasks.concatenate, parts, homes.argsort(kind="stable").argsort())

    def _search_targets(
        self, rows: np.ndarray | None, bias: np.ndarray, k: int, epsilon: float | None
    ) -> list[Remote]:
        """Start the forward search, of all sources or of ``rows``."""
        blocks = self._queries(rows)[1]
        k = max(k, _LEAST_CANDIDATES) if self.precision == "int8" else k + _SPARE_CANDIDATES
        found, share = self._probe(blocks, self._target_index, bias, k, epsilon, _BIAS_SHARE)
        self.sweeps += share if rows is None else share * len(rows) / self.shape[0]
        return found

    def _search_sources(self, bias: np.ndarray, k: int, epsilon: float | None) -> list[Remote]:
        """Start the reverse search, of all targets, under a bias of the sources."""
        blocks = self._target_index.blocks()
        found, share = self._probe(blocks, self._source_index, bias, k, epsilon)
        self.sweeps += share
        return found

    def _probe(
        self,
        blocks: Sequence[Any],
        index: Index,
        bias: np.ndarray,
        k: int,
        epsilon: float | None,
        bias_share: float = 1.0,
    ) -> tuple[list[Remote], float]:
        """Search for ``k`` columns; or with ``k = 0`` only sum, with half the solver's ``nprobe``.

        The lists are ranked under ``bias_share`` of the bias. Returns each block's
        :class:`ProbeResult`, and the share of the lists that a row probes.
        """
        effort = self.settings.effort
        nprobe = search_nprobe(effort) if k else solver_nprobe(effort / 2)
        # Without sums, sampling would waste probes. No list is empty, so k lists hold k columns.
        best, sampled = (nprobe.best, nprobe.sampled) if epsilon else (nprobe.total, 0)
        nprobe, offset = ProbeCounts(max(best, k), sampled), index.offset(bias)
        shared = (
            index.quantizer(index.offset(bias_share * bias), nprobe),
            self.runtime.share(offset),
        )
        arguments = *shared, self._config, min(k, len(bias)), epsilon
        found = index.shards.starmap(tasks.probe, zip(blocks), *arguments)
        return found, index.share_probed(nprobe)

    def _exhaustive(
        self, blocks: Sequence[Any], index: Index, bias: np.ndarray, k: int, epsilon: float | None
    ) -> ProbeResult:
        """Search all lists for a few rows, which is exact."""
        arguments = self.runtime.share(index.offset(bias)), self._config, min(k, len(bias)), epsilon
        parts = index.shards.starmap(tasks.probe, zip(blocks), None, *arguments)
        return tasks.concatenate(self.runtime.gather(parts, "self-check"))

    def _collect(
        self, value: Callable[[ProbeResult], np.ndarray], parts: list[Remote]
    ) -> np.ndarray:
        """Fetch one number for each row of a search."""
        values = self.runtime.map(value, parts)
        self.runtime.wait(parts, "probing")  # Dask may run them all first, so they are the progress
        return np.concatenate(self.runtime.gather(values))

    def _rough_column_sums(self, epsilon: float) -> np.ndarray:
        """Estimate :meth:`column_log_sums` with few probes, for HNN's start."""
        if epsilon not in self._column_sums:
            m = self.shape[0]
            bias = np.zeros(m) if self._weights is None else epsilon * np.log(m * self._weights)
            reverse = self._search_sources(bias, 0, epsilon)
            self._column_sums[epsilon] = self._collect(_log_sums, reverse)
        return self._column_sums[epsilon]

    def _pass(self, bias: np.ndarray, epsilon: float, sample: Remote | None = None) -> list[Remote]:
        """Start a pass of the solver, and return each block's ``BlockResult``."""
        index, config = self._target_index, self._config
        offset = index.offset(bias)
        offset -= float(offset.max())  # the plan is the same, and float32 holds small numbers best
        # The products are computed twice: for the rows' sums, and then for the columns'.
        self.sweeps += 2 * index.share_probed(solver_nprobe(self.settings.effort))
        calls = zip(self._blocks, self._solver_probes, strict=True)
        arguments = self.runtime.share(offset), config, epsilon, self.shape[1], sample
        return index.shards.starmap(tasks.block_pass, calls, *arguments)

    @cached_property
    def _target_index(self) -> Index:
        if not self.layout.holds_targets:
            log.warning(
                "the inverted lists do not fit in --memory, so every task reads them again: with "
                "more memory or more workers, this would be several times faster"
            )
        return Index(self.operands, self.targets)

    @cached_property
    def _source_index(self) -> Index:
        return Index(self.operands, self.sources)

    @cached_property
    def _solver_probes(self) -> list[Remote]:
        """Each block's probes, which every pass of the solver repeats."""
        # They are chosen under ISF's bias, which like HNN's ranks the lists of hubs lower.
        bias = -self.settings.epsilon * self._rough_column_sums(self.settings.epsilon)
        index = self._target_index
        quantizer = index.quantizer(index.offset(bias), solver_nprobe(self.settings.effort))
        return self.runtime.map(choose_probes, self._blocks, quantizer, self._config.kernels)
