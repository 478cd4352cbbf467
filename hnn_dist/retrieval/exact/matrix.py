"""The exact distance matrix: every pass is a map-reduce over blocks of source rows."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from hnn_dist.cluster.runtime import Remote, Runtime
from hnn_dist.kernels.tiles import TileKernels
from hnn_dist.retrieval.distances.blocks import (
    BlockSpec,
    KernelConfig,
    log_of_marginal,
    row_numbers,
)
from hnn_dist.retrieval.distances.layout import SKETCH_ENTRIES, Layout, Workload
from hnn_dist.retrieval.distances.matrix import DistanceMatrix
from hnn_dist.retrieval.distances.sketch import sample_spec, step_on_workers
from hnn_dist.retrieval.exact import tasks
from hnn_dist.retrieval.exact.layout import choose_layout, rough_kernels
from hnn_dist.retrieval.matches import Matches
from hnn_dist.retrieval.solvers.acceleration import SketchStep
from hnn_dist.retrieval.solvers.contract import SolverHints


class _Carried(NamedTuple):
    """A by-product of one pass, which is valid only for one bias and epsilon."""

    bias: np.ndarray
    epsilon: float
    value: Any

    def is_for(self, bias: np.ndarray, epsilon: float | None) -> bool:
        return epsilon == self.epsilon and np.array_equal(bias, self.bias)


class ExactMatrix(DistanceMatrix):
    """Reductions and searches over all pairs."""

    _dense_plan: "_DensePlan | None"
    _predicted: _Carried | None  # the rows' log-normalisers, for kernels that hold no whole row
    _searched: _Carried | None  # each block's Matches, on the workers

    @staticmethod
    def choose_layout(work: Workload) -> Layout:
        return choose_layout(work)

    @property
    def hints(self) -> SolverHints:
        # Without a centre the vectors are of unit length, so none is an outlier.
        from_zero, noise = self.geometry.centre is None, SKETCH_ENTRIES / self.layout.sketch_entries
        return SolverHints(self.spread, self.layout.default_solver, from_zero, noise)

    def compile(self) -> None:
        rows = self._one_row_per_worker()
        arguments = self._config, self.settings, self._rough_kernels(self.settings.epsilon, 1.0)
        self.runtime.wait(self.runtime.map(tasks.warm_up, rows, *arguments))

    def place(self) -> None:
        held = [part for part in (self._targets, *self._blocks) if isinstance(part, Remote)]
        self.runtime.wait(held, "loading vectors")

    def column_log_sums(self, epsilon: float) -> np.ndarray:
        if epsilon not in self._column_sums:
            parts = self._map(tasks.column_log_sums, epsilon)
            self._column_sums[epsilon] = self.runtime.reduce(np.logaddexp, parts, "column sums")
            self.sweeps += 1
        return self._column_sums[epsilon] + math.log(self.shape[0])

    def column_nearest(self, k: int) -> np.ndarray:
        parts = self._map(tasks.column_nearest, k)
        nearest = self.runtime.reduce(partial(tasks.merge_nearest, k), parts, "nearest sources")
        self.sweeps += 1
        return nearest.mean(axis=1, dtype=np.float64)

    def log_marginal(self, bias: np.ndarray, epsilon: float) -> np.ndarray:
        if self.settings.solver == "primal":
            if self._dense_plan is None:
                sides = self._blocks, self._targets
                self._dense_plan = _DensePlan(self.runtime, *sides, self._config)
                self.sweeps += 1
            return log_of_marginal(self._dense_plan.marginal(bias, epsilon), self.shape[0])
        parts = self._map_with_tiles(tasks.column_sums, True, self.runtime.share(bias), epsilon)
        self.sweeps += 1 if self._config.kernels.normalises and self.layout.holds_targets else 2
        return log_of_marginal(self.runtime.reduce(operator.add, parts, "pass"), self.shape[0])

    def rough_log_marginal(
        self, bias: np.ndarray, epsilon: float, resolution: float
    ) -> np.ndarray | None:
        rough = self._rough_kernels(epsilon, resolution)
        if rough is None or self.settings.solver == "primal":
            return None
        self.sweeps += 1 if rough.normalises else 2
        return self._summed(self._blocks, bias, epsilon, rough)

    def sampled_log_marginal(
        self, bias: np.ndarray, epsilon: float, rows: np.ndarray
    ) -> np.ndarray:
        weights = np.ones(self.shape[0]) if self._weights is None else self._weights
        spans, total = self._queries(rows)[0], weights[rows].sum()
        blocks = [self.operands.spec(self.sources, span, weights[span] / total) for span in spans]
        layout = replace(self.layout, block_rows=len(row_numbers(spans[0])))
        self.sweeps += len(rows) / self.shape[0] * (1 if self._config.kernels.normalises else 2)
        return self._summed(
            blocks, bias, epsilon, rough_kernels(self._workload, layout, epsilon, 1)
        )

    def refined_log_marginal(self, bias: np.ndarray, epsilon: float) -> None:
        return None

    def sketch_pass(self, bias: np.ndarray, step: SketchStep) -> tuple[float, np.ndarray | None]:
        runtime, epsilon = self.runtime, step.constraint.epsilon
        options = self._pass_options(bias, step)
        self._forget_solve()
        shared = runtime.share(bias)
        arguments = step.seed >= self.layout.tiles_from, shared, epsilon, runtime.share(options)
        results = self._map_with_tiles(tasks.block_pass, *arguments)
        predict = not self._config.kernels.normalises
        taken = step_on_workers(runtime, results, step, shared, self.shape[0], predict=predict)
        self.sweeps += taken.sweeps
        if taken.bias is None and options.k:
            self._searched = _Carried(bias.copy(), epsilon, runtime.map(tasks.matches_of, results))
        elif taken.bias is not None and predict:
            self._predicted = _Carried(taken.bias, epsilon, taken.log_normalizers)
        return taken.error, taken.bias

    def conclude(self, bias: np.ndarray) -> None:
        self._dense_plan = None

    def search(
        self, bias: np.ndarray, k: int, *, rows: np.ndarray | None = None
    ) -> Iterator[Matches]:
        searched, epsilon = self._searched, self.settings.temperature
        if searched and rows is None and k <= self._k and searched.is_for(bias, epsilon):
            blocks = self.runtime.in_order(iter(searched.value), len(searched.value))
            return (block.head(len(block.rows), k) for block in blocks)
        self.sweeps += 1 if rows is None else len(rows) / self.shape[0]
        arguments = self._targets, self._config, self.runtime.share(bias), k, epsilon
        return self.runtime.stream(tasks.search, self._queries(rows)[1], *arguments, label="search")

    def search_on_workers(self, bias: np.ndarray, k: int) -> list[Remote]:
        self.sweeps += 1
        return self._map(tasks.search, self.runtime.share(bias), k, self.settings.temperature)

    def check(self, bias: np.ndarray) -> None:
        return None

    def _share_sides(self, other: Self) -> None:
        self._targets = other._targets

    def _forget_solve(self) -> None:
        self._dense_plan = self._predicted = self._searched = None

    def _pass_options(self, bias: np.ndarray, step: SketchStep) -> tasks.PassOptions:
        """Decide what a pass of the sketch solver does besides sampling."""
        epsilon, predicted = step.constraint.epsilon, self._predicted
        options = tasks.PassOptions(sample_spec(self.shape, self.layout.sketch_entries, step.seed))
        # Predicted normalisers only bound the error, and an unconverged solve reports the true one.
        if predicted and predicted.is_for(bias, epsilon) and step.stop_at < np.inf:
            options = replace(options, log_normalizers=predicted.value)
        rough = self._rough_kernels(epsilon, step.resolution, step.seed)
        if not step.may_be_last:
            return replace(options, rough_kernels=rough)
        # A rounding that the bias has not met adds to the measured error, and so hides none of it.
        anew = replace(rough, seed=1) if rough and rough.precision == "int8" else None
        return replace(options, k=self._k, rough_kernels=anew)

    def _rough_kernels(
        self, epsilon: float, resolution: float, passes: int = 0
    ) -> TileKernels | None:
        """Return any kernels that are faster than the matrix's own, after so many passes."""
        if self.layout.keeps_tiles and passes >= self.layout.tiles_from:
            return None
        return rough_kernels(self._workload, self.layout, epsilon, resolution)

    def _summed(
        self, blocks: Sequence[Any], bias: np.ndarray, epsilon: float, rough: TileKernels | None
    ) -> np.ndarray:
        arguments = self._targets, self._config, self.runtime.share(bias), epsilon, rough
        parts = self.runtime.map(tasks.rough_column_sums, blocks, *arguments)
        return log_of_marginal(self.runtime.reduce(operator.add, parts, "pass"), self.shape[0])

    def _map(self, task: Callable[..., Any], *args: Any) -> list[Remote]:
        """Start ``task(block, targets, config, *args)`` for each block of sources."""
        return self.runtime.map(task, self._blocks, self._targets, self._config, *args)

    def _map_with_tiles(self, task: Callable[..., Any], keep: bool, *args: Any) -> list[Remote]:
        """Start ``task(block, tiles, targets, config, *args)`` for each block of sources."""
        tiles = self._tiles if keep and self.layout.keeps_tiles else [None] * len(self._blocks)
        parts = list(zip(self._blocks, tiles, strict=True))
        return self.runtime.starmap(task, parts, self._targets, self._config, *args)

    @cached_property
    def _targets(self) -> Remote:
        """All targets, which each worker loads for itself, or the place to stream them from."""
        spec = partial(self.operands.spec, self.targets, slice(0, self.shape[1]))
        chunk_rows = self.layout.chunk_rows
        if self.layout.holds_targets:
            return self.runtime.on_each(BlockSpec.load, lambda: [spec()])
        return self.runtime.on_each(tasks.StreamedTargets, lambda: [spec(), chunk_rows])

    @cached_property
    def _tiles(self) -> Sequence[Remote | None]:
        """Each block's inner products, to keep between passes."""
        return self._map(tasks.products)


class _DensePlan:
    """The paper's Algorithm 1: the whole plan in float64 on the workers, rescaled at each step."""

    def __init__(
        self, runtime: Runtime, blocks: Sequence[Any], targets: Remote, config: KernelConfig
    ) -> None:
        self._runtime, self._blocks, self._targets, self._config = runtime, blocks, targets, config
        self._plan: list[Remote] = []
        self._bias = self._built_at = np.empty(0)
        self._epsilon = 0.0

    def marginal(self, bias: np.ndarray, epsilon: float) -> np.ndarray:
        """Bring the plan to this bias, and return its column marginal."""
        runtime = self._runtime
        # Rescaling cannot restore an entry that underflowed, so rebuild after a large change.
        if epsilon != self._epsilon or np.ptp(bias - self._built_at) > 100 * epsilon:
            self._plan = []  # frees the old one first
            arguments = self._targets, self._config, runtime.share(bias), epsilon
            self._plan = runtime.map(tasks.dense_plan, self._blocks, *arguments)
            self._built_at, self._epsilon = bias, epsilon
        else:
            change = (bias - self._bias) / epsilon
            factors = runtime.share(np.exp(change - change.max()))
            self._plan = runtime.map(tasks.rescale_plan, self._plan, factors)
        self._bias = bias
        return runtime.reduce(operator.add, runtime.map(tasks.plan_column_sums, self._plan))
