"""The distance matrix, never whole: every pass is a map-reduce over blocks of source rows."""

import logging
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import cached_property, partial
from typing import Any

import numpy as np
from dask.utils import format_bytes

from hnn_dist.errors import InputError
from hnn_dist.kernels.arrays import Rows
from hnn_dist.kernels.select import choose_kernels
from hnn_dist.kernels.tiles import Draw, Precision, slices
from hnn_dist.operators.distance import passes, placed, plans
from hnn_dist.operators.distance.geometry import Geometry, narrowest_precision
from hnn_dist.operators.distance.layout import SKETCH_ENTRIES, Demand, Layout, plan_layout
from hnn_dist.operators.distance.matches import Matches
from hnn_dist.operators.distance.passes import Arithmetic
from hnn_dist.runtime.executor import Remote, Runtime
from hnn_dist.settings import Settings

log = logging.getLogger("hnn_dist")

# Below this many pairs a pass takes milliseconds, and half precision would save none of them.
_PAIRS_FOR_HALF = 10**7
# A pass over this many pairs a core costs as much as a sketch's rounds.
_PAIRS_FOR_SKETCH = 2 * 10**7


class DistanceMatrix:
    """Exact reductions over the distances between ``sources`` (m, d) and ``targets`` (n, d).

    Implements :class:`hnn_dist.retrieval.contract.Distances`. Nothing is placed on the workers
    until the first pass, and all of it is released with this object.

    Parameters
    ----------
    source_weights : (m,) array, optional
        The sources' marginal, of any scale. Uniform by default.
    k : int
        The longest list that :meth:`search` will be asked for, to plan the memory.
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
        self.runtime, self.sources, self.targets, self.settings = (
            runtime,
            sources,
            targets,
            settings,
        )
        self.shape = sources.shape[0], targets.shape[0]
        self.geometry = Geometry.of(settings.metric, sources, targets)
        self.spread = self.geometry.spread
        self._weights = None if source_weights is None else source_weights / source_weights.sum()
        self.precision = self._choose_precision()
        self._k = k
        self.layout = self._plan(k)
        kernels = choose_kernels(runtime.device, self.precision, self.layout.workspace)
        self.arithmetic = Arithmetic(kernels, self.geometry.gain, self._noise(self.precision))
        self._column_sums: dict[float, np.ndarray] = {}
        if settings.method == "hnn":
            self._require_room_for_solver()

    def under(self, settings: Settings) -> "DistanceMatrix":
        """Return the same matrix for another method, sharing what is placed and computed."""
        weights = self._weights if settings.method == "hnn" else None  # only HNN has marginals
        other = type(self)(
            self.runtime,
            self.sources,
            self.targets,
            settings,
            source_weights=weights,
            k=self._k,
        )
        if (other.precision, other.layout.cut) == (self.precision, self.layout.cut):
            other._targets = self._targets
            if weights is self._weights:
                other._blocks, other._column_sums = self._blocks, self._column_sums
        return other

    def describe(self) -> dict[str, Any]:
        """Summarise the arithmetic and the layout for a report."""
        return {"precision": self.precision, "blocks": len(self._spans), **asdict(self.layout)}

    @property
    def favours_sketch(self) -> bool:
        pairs = math.prod(self.shape) / self.runtime.slots
        # On a GPU a pass is so short that the driver's share of a sketch's rounds would rival it.
        on_cpu = self.runtime.device == "cpu"
        return on_cpu and self.layout.fits_sketch and pairs >= _PAIRS_FOR_SKETCH

    def sweeps(self, passes: int) -> float:
        """Return the cost of so many passes and a search, in sweeps over all pairs."""
        return passes + 1

    def compile(self) -> None:
        """Have every worker compile its kernels, or load them from its cache."""
        tiny = self._order(np.ones((1, self.sources.shape[1]), np.float32), slice(0, 1), 1.0)
        tasks = self.runtime.map(
            _exercise, [tiny] * self.runtime.workers, self.arithmetic, self.settings
        )
        self.runtime.wait(tasks)

    def place(self) -> None:
        """Load the vectors that the workers hold."""
        held = [part for part in (self._targets, *self._blocks) if isinstance(part, Remote)]
        self.runtime.wait(held, "loading vectors")

    def column_log_sums(self, epsilon: float) -> np.ndarray:
        if epsilon not in self._column_sums:  # ISF's bias is also HNN's start
            parts = self._map(passes.column_log_sums, epsilon)
            self._column_sums[epsilon] = self.runtime.reduce(np.logaddexp, parts, "column sums")
        return self._column_sums[epsilon] + math.log(self.shape[0])

    def column_nearest(self, k: int) -> np.ndarray:
        parts = self._map(passes.column_nearest, k)
        nearest = self.runtime.reduce(partial(passes.merge_nearest, k), parts, "nearest sources")
        return nearest.mean(axis=1, dtype=np.float64)

    def log_preference(self, bias: np.ndarray, epsilon: float) -> np.ndarray:
        parts = self._map_tiles(_mass, self.runtime.share(bias), epsilon)
        return plans.log_of_mass(self.runtime.reduce(operator.add, parts, "pass"), self.shape[0])

    def finer_log_preference(self, bias: np.ndarray, epsilon: float) -> np.ndarray | None:
        return None

    def sketch(
        self, bias: np.ndarray, epsilon: float, seed: int
    ) -> tuple[np.ndarray, plans.Sketch]:
        rng = np.random.default_rng(seed)
        keys = [rng.integers(2**31, size=count, dtype=np.int32) for count in self.shape]
        draw = self.runtime.share(Draw(1 / SKETCH_ENTRIES, *keys))
        samples = self._draw(self.runtime.share(bias), epsilon, draw)
        sketch = plans.Sketch(self.runtime, samples, bias, self.shape[0], "pass")
        return sketch.anchor, sketch

    def dense_plan(self) -> plans.DensePlan:
        return plans.DensePlan(
            self.runtime, self._blocks, self._targets, self.arithmetic, self.shape[0]
        )

    def search(
        self, bias: np.ndarray, k: int, *, rows: np.ndarray | None = None
    ) -> Iterator[Matches]:
        arguments = self._targets, self.arithmetic, self.runtime.share(bias), k, self._epsilon
        return self.runtime.stream(passes.search, self._queries(rows), *arguments, label="search")

    def check(self, bias: np.ndarray) -> dict[str, Any] | None:
        """Report how far the search agrees with an exact one, if it is not exact itself."""
        return None

    @property
    def _epsilon(self) -> float | None:
        return self.settings.epsilon if self.settings.has_plan else None

    def _draw(self, bias: Remote, epsilon: float, draw: Remote) -> list[Remote]:
        return self._map_tiles(plans.draw_sample, bias, epsilon, draw)

    def _queries(self, rows: np.ndarray | None) -> list[Any]:
        if rows is None:
            return self._blocks
        return [self._order(self.sources, span, 1.0) for span in self._query_spans(rows)]

    def _query_spans(self, rows: np.ndarray | None) -> list[Any]:
        if rows is None:
            return self._spans
        size = min(self.layout.block_rows, max(256, math.ceil(len(rows) / self.runtime.slots)))
        return [rows[part] for part in slices(len(rows), size)]

    def _map(self, task: Callable[..., Any], *args: Any) -> list[Remote]:
        return self.runtime.map(task, self._blocks, self._targets, self.arithmetic, *args)

    def _map_tiles(self, task: Callable[..., Any], *args: Any) -> list[Remote]:
        """Like :meth:`_map`, for a task that takes its block's kept tiles as well."""
        parts = list(zip(self._blocks, self._kept, strict=True))
        return self.runtime.starmap(task, parts, self._targets, self.arithmetic, *args)

    @cached_property
    def _spans(self) -> list[slice]:
        return slices(self.shape[0], self.layout.block_rows)

    @cached_property
    def _blocks(self) -> list[Any]:
        weights, uniform = self._weights, 1 / self.shape[0]
        orders = [
            self._order(self.sources, span, uniform if weights is None else weights[span])
            for span in self._spans
        ]
        return self.runtime.map(placed.load, orders) if self.layout.holds_sources else orders

    @cached_property
    def _targets(self) -> Remote:
        if self.layout.holds_targets:
            whole = self._order(self.targets, slice(0, self.shape[1]), 0.0)
            return self.runtime.submit(placed.load, whole)
        kernels = self.arithmetic.kernels
        return self.runtime.share(
            placed.Streamed(self.targets, self.layout.chunk_rows, self.geometry, kernels)
        )

    @cached_property
    def _kept(self) -> list[Remote | None]:
        return (
            [*self._map(passes.products)] if self.layout.keeps_tiles else [None] * len(self._spans)
        )

    def _order(self, rows: Rows, span: Any, weights: np.ndarray | float) -> placed.Order:
        return placed.order(rows, span, weights, self.geometry, self.arithmetic.kernels)

    def _plan(self, k: int) -> Layout:
        runtime, settings = self.runtime, self.settings
        demand = Demand(
            *self.shape,
            dimension=self.sources.shape[1],
            k=min(k, self.shape[1]),
            column_k=min(settings.csls_k, self.shape[0]) if settings.method == "csls" else 0,
            workers=runtime.workers,
            threads=runtime.threads,
            kernels=choose_kernels(runtime.device, self.precision, 0),
        )
        reused = (
            settings.method == "hnn" and settings.solver != "primal" and not settings.approximate
        )
        return plan_layout(
            demand, runtime.memory, keep_tiles=reused and settings.keep_tiles == "auto"
        )

    def _require_room_for_solver(self) -> None:
        layout, (m, n) = self.layout, self.shape
        if self.settings.solver == "sketch" and not layout.fits_sketch:
            raise InputError("--solver sketch needs more --memory; --solver anderson does not")
        held = math.ceil(len(self._spans) / self.runtime.workers)
        needed = layout.peak_bytes + 2 * 8 * min(held * layout.block_rows, m) * n
        fits = needed <= self.runtime.memory and layout.holds_sources
        if self.settings.solver == "primal" and not fits:
            raise InputError(
                f"--solver primal holds the whole {m:,} x {n:,} plan, about {format_bytes(needed)} "
                "a worker: raise --memory, lower --max-words or use --solver auto"
            )

    def _noise(self, precision: Precision) -> float:
        return self.geometry.noise(precision, self.runtime.device, self.sources.shape[1])

    def _choose_precision(self) -> Precision:
        settings = self.settings
        # Noise in the logits adds about half its size to the marginal error, in quadrature.
        # Without a plan, precision only picks candidates, which are then scored in float32.
        allowed = 0.6 * settings.tol * settings.epsilon if settings.has_plan else math.inf
        if settings.precision != "auto":
            if self._noise(settings.precision) > allowed:
                log.warning(
                    "--precision %s does not resolve --tol %g at --epsilon %g: the true marginal "
                    "error may be larger than the reported one",
                    *(settings.precision, settings.tol, settings.epsilon),
                )
            return settings.precision
        large = math.prod(self.shape) >= _PAIRS_FOR_HALF and settings.solver != "primal"
        candidates: list[Precision] = ["half", "single"] if large else ["single"]
        return narrowest_precision({p: self._noise(p) for p in candidates}, allowed)


def _mass(*arguments: Any) -> np.ndarray:
    return passes.column_mass(*arguments)[0]


def _exercise(order: placed.Order, how: Arithmetic, settings: Settings) -> None:
    block, bias = order.load(), np.zeros(1)
    passes.search(block, block, how, bias, 1, 1.0)
    if settings.method == "hnn":
        passes.column_mass(block, None, block, how, bias, 1.0)
        if how.kernels.device == "cpu":
            draw = Draw(0.5, *np.zeros((2, 1), np.int32))
            kept = passes.products(block, block, how)
            plans.sampled_mass(
                plans.draw_sample(block, kept, block, how, bias, 1.0, draw), bias + 1
            )
