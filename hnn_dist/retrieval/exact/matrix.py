"""The distance matrix, never whole: every pass is a map-reduce over blocks of source rows."""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from hnn_dist.cluster.executor import Remote, Runtime
from hnn_dist.kernels.arrays import Rows
from hnn_dist.kernels.geometry import Geometry
from hnn_dist.kernels.tiles import SampleSpec
from hnn_dist.retrieval.exact import passes, plans
from hnn_dist.retrieval.exact.layout import SKETCH_ENTRIES
from hnn_dist.retrieval.exact.operands import Operands
from hnn_dist.retrieval.exact.sketch import Step, Stepped, take_step
from hnn_dist.retrieval.exact.strategy import Strategy
from hnn_dist.retrieval.matches import Candidates, Columns, Matches
from hnn_dist.settings import Settings


class DistanceMatrix:
    """Exact reductions over the distances between ``sources`` (m, d) and ``targets`` (n, d).

    Implements :class:`hnn_dist.retrieval.solvers.contract.Distances` by running a :class:`Strategy`.
    Nothing is placed on the workers until the first pass, and all is released with this object.

    Parameters
    ----------
    source_weights : (m,) array, optional
        The sources' marginal, of any scale. Uniform by default.
    k : int
        The longest list that :meth:`search` will be asked for, which needs room.
    """

    def __init__(
        self,
        runtime: Runtime,
        sources: Rows,
        targets: Rows,
        settings: Settings,
        *,
        source_weights: np.ndarray | None = None,
        k: int = 10,
    ) -> None:
        self.runtime, self.sources, self.targets = runtime, sources, targets
        self.settings, self.shape, self._k = settings, (sources.shape[0], targets.shape[0]), k
        self.geometry = geometry = Geometry.of(
            settings.metric, sources, targets, runtime.supply.scan
        )
        size = *self.shape, sources.shape[1]
        self._strategy = chosen = Strategy(runtime, size, geometry, settings, k)
        geometry.require_solvable(settings, chosen.precision)
        self.precision, self.layout = chosen.precision, chosen.layout
        self.spread, self.favours_sketch = geometry.spread, chosen.favours_sketch
        self.is_even = geometry.centre is None and not settings.approximate
        self.guesses = not (chosen.kernels.normalises or settings.approximate)
        """Whether a sketch's pass divides the rows by a guess at their sums."""
        self._how = passes.Arithmetic(chosen.kernels, geometry.gain, chosen.noise)
        self.operands = Operands(runtime, sources, targets, geometry, chosen.kernels, self.layout)
        self._spans = self.operands.spans
        self.sweeps: float = 0
        """Readings of all pairs so far, whether their products were computed or kept."""
        self._weights = None if source_weights is None else source_weights / source_weights.sum()
        self._column_sums: dict[float, np.ndarray] = {}

    def under(self, settings: Settings) -> Self:
        """Return the same matrix for another method, sharing what is placed and computed."""
        weights = self._weights if settings.method == "hnn" else None  # only HNN has marginals
        sides = self.sources, self.targets
        other = type(self)(self.runtime, *sides, settings, source_weights=weights, k=self._k)
        if (other.precision, other.layout.cut) == (self.precision, self.layout.cut):
            other._targets = self._targets
            if weights is self._weights:
                other._blocks, other._column_sums = self._blocks, self._column_sums
        return other

    @property
    def dustbin_cost(self) -> float | None:
        """The distance at which a source may go to no target in the passes from now on."""
        return self._how.dustbin_cost

    @dustbin_cost.setter
    def dustbin_cost(self, distance: float | None) -> None:
        self._how = replace(self._how, dustbin_cost=distance)

    def describe(self) -> dict[str, Any]:
        """Summarise the arithmetic and the layout for a report."""
        return {"precision": self.precision, "blocks": len(self._spans), **asdict(self.layout)}

    def compile(self) -> None:
        """Have every worker compile its kernels, or load them from its cache."""
        tiny = [self.operands.order(self.sources, slice(0, 1))] * self.runtime.workers
        self.runtime.wait(self.runtime.map(passes.warm_up, tiny, self._how, self.settings))

    def place(self) -> None:
        """Load the vectors that the workers hold."""
        held = [part for part in (self._targets, *self._blocks) if isinstance(part, Remote)]
        self.runtime.wait(held, "loading vectors")

    def column_log_sums(self, epsilon: float) -> Columns:
        if epsilon not in self._column_sums:  # ISF's bias is also HNN's start
            parts = self._map(passes.column_log_sums, epsilon)
            self._column_sums[epsilon] = self.runtime.reduce(np.logaddexp, parts, "column sums")
            self.sweeps += 1
        return Columns(self._column_sums[epsilon] + math.log(self.shape[0]))

    def column_nearest(self, k: int) -> Columns:
        parts = self._map(passes.column_nearest, k)
        nearest = self.runtime.reduce(partial(passes.merge_nearest, k), parts, "nearest sources")
        self.sweeps += 1
        return Columns(nearest.mean(axis=1, dtype=np.float64))

    def log_preference(self, bias: np.ndarray, epsilon: float) -> np.ndarray:
        parts = self._pass(passes.mass_alone, self.runtime.share(bias), epsilon, passes.Ask())
        self.sweeps += 1 if self._how.kernels.normalises and self.layout.holds_targets else 2
        return passes.log_of_mass(self.runtime.reduce(operator.add, parts, "pass"), self.shape[0])

    def finer_log_preference(self, bias: np.ndarray, epsilon: float) -> Columns | None:
        return None

    def sketch(
        self,
        bias: np.ndarray,
        epsilon: float,
        step: Step,
        *,
        seed: int,
        log_normalizers: np.ndarray | None = None,
        aim: float | None = None,
    ) -> tuple[Stepped, Candidates | None]:
        rng, runtime = np.random.default_rng(seed), self.runtime
        exact = not self.settings.approximate
        keys = [rng.integers(2**31, size=count, dtype=np.int32) for count in self.shape]
        ask = passes.Ask(
            SampleSpec(1 / SKETCH_ENTRIES, *keys), self._k * (exact and not aim), log_normalizers
        )
        if exact and aim and (kernels := self._strategy.rough_kernels(epsilon, aim)):
            ask = replace(ask, rough=replace(self._how, kernels=kernels))
        shared = runtime.share(bias)
        shares = self._shares(shared, epsilon, ask)
        stepped, sweeps = take_step(
            runtime, shares, step, shared, epsilon, rows=self.shape[0], predict=self.guesses
        )
        self.sweeps += sweeps * exact
        if not ask.k or stepped.bias is not None:
            return stepped, None
        return stepped, Candidates((), runtime.map(passes.found_by, shares))

    def dense_plan(self) -> plans.DensePlan:
        self.sweeps += 1
        return plans.DensePlan(self.runtime, self._map, self.shape[0], self.dustbin_cost)

    def search(
        self,
        bias: np.ndarray,
        k: int,
        *,
        rows: np.ndarray | None = None,
        candidates: Candidates | None = None,
    ) -> Iterator[Matches]:
        if candidates and rows is None and k <= self._k:  # the last pass has searched
            found = self.runtime.in_order(iter(candidates.forward), len(self._spans))
            return (block.head(len(block.rows), k) for block in found)
        self.sweeps += 1 if rows is None else len(rows) / self.shape[0]
        arguments = self._targets, self._how, self.runtime.share(bias), k, self.settings.temperature
        return self.runtime.stream(
            passes.search, self._queries(rows)[1], *arguments, label="search"
        )

    def search_on_workers(self, bias: np.ndarray, k: int) -> list[Remote]:
        """Start an exact search that leaves the :class:`Matches` of each block on the workers."""
        self.sweeps += 1
        return self._map(passes.search, self.runtime.share(bias), k, self.settings.temperature)

    def check(
        self, bias: np.ndarray, candidates: Candidates | None = None
    ) -> dict[str, Any] | None:
        """Report how far the search agrees with an exact one, if it is not exact itself."""
        return None

    def _queries(self, rows: np.ndarray | None) -> tuple[list[Any], list[Any]]:
        """Return the spans and the blocks of some sources, or of all."""
        return (self._spans, self._blocks) if rows is None else self.operands.queries(rows)

    def _map(self, task: Callable[..., Any], *args: Any) -> list[Remote]:
        return self.runtime.map(task, self._blocks, self._targets, self._how, *args)

    def _shares(self, bias: Remote, epsilon: float, ask: passes.Ask) -> list[Remote]:
        """Start a pass that leaves a :class:`passes.Share` of each block on the workers."""
        return self._pass(passes.column_mass, bias, epsilon, self.runtime.share(ask))

    def _pass(self, task: Callable[..., Any], *args: Any) -> list[Remote]:
        """Like :meth:`_map`, for a task that also takes what its block keeps between passes."""
        parts = list(zip(self._blocks, self._kept, strict=True))
        return self.runtime.starmap(task, parts, self._targets, self._how, *args)

    @cached_property
    def _blocks(self) -> list[Any]:
        return self.operands.load_blocks(self._weights)

    @cached_property
    def _targets(self) -> Remote:
        return self.operands.load_targets()

    @cached_property
    def _kept(self) -> list[Any]:
        return self._map(passes.products) if self.layout.keeps_tiles else [None] * len(self._spans)
