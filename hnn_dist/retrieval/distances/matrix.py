"""The interface of a distance matrix on a cluster, and how its two sides get to the workers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from hnn_dist.cluster.rows import Rows, Span, for_task, holds_sparse, read, scan
from hnn_dist.cluster.runtime import Remote, Runtime
from hnn_dist.kernels.geometry import Geometry
from hnn_dist.kernels.select import choose_kernels
from hnn_dist.kernels.tiles import TileKernels, slices
from hnn_dist.retrieval.distances.blocks import BlockSpec, KernelConfig
from hnn_dist.retrieval.distances.layout import Layout, Workload
from hnn_dist.retrieval.matches import Matches
from hnn_dist.retrieval.solvers.contract import Reductions
from hnn_dist.settings import Settings


@dataclass(frozen=True)
class Operands:
    """Describes blocks of either side for tasks. It keeps nothing on the workers itself."""

    runtime: Runtime
    sources: Rows
    targets: Rows
    geometry: Geometry
    kernels: TileKernels
    layout: Layout

    @property
    def spans(self) -> list[slice]:
        """The rows of each block of sources."""
        return slices(self.sources.shape[0], self.layout.block_rows)

    def spec(self, side: Rows, span: Span, weights: np.ndarray | float = 1.0) -> BlockSpec:
        """Return ``side[span]`` as an argument for a task."""
        rows = for_task(self.runtime, side, span)
        return BlockSpec(rows, span, weights, self.geometry, self.kernels)


class DistanceMatrix(Reductions, ABC):
    """The distances between ``sources`` (m, d) and ``targets`` (n, d), which are never stored.

    It gives the solvers their :class:`Reductions`, and searches under a bias. Nothing is placed on
    the workers before it is needed, and all is released with this object. A job that does not fit
    in the workers' memory is refused at once.

    Parameters
    ----------
    source_weights : (m,) array, optional
        The sources' marginal, of any scale. Uniform by default.
    k : int
        The most targets that :meth:`search` will be asked for, which need room.

    Attributes
    ----------
    sweeps : float
        The pairs that the kernels have evaluated so far, in units of ``m * n``.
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
        if holds_sparse(sources) or holds_sparse(targets):
            runtime = runtime.on_cores()
        self.runtime, self.sources, self.targets = runtime, sources, targets
        self.settings, self._k = settings, k
        self.geometry = Geometry.of(settings.metric, sources, targets, partial(scan, runtime), read)
        self.spread, dimension = self.geometry.spread, sources.shape[1]
        self._workload = Workload.of(runtime, (*self.shape, dimension), self.geometry, settings, k)
        self.precision = self._workload.kernels.precision
        self.layout = self.choose_layout(self._workload)
        ranked_in = "single" if self.precision == "int8" else self.precision
        self.geometry.require_solvable(settings, ranked_in)
        workspace, sparse = self.layout.workspace, self.geometry.is_sparse
        kernels = choose_kernels(runtime.device, self.precision, workspace, sparse)
        noise = self.geometry.noise(ranked_in, runtime.device, dimension)
        self._config = KernelConfig(kernels, self.geometry.gain, noise)
        self.operands = Operands(runtime, sources, targets, self.geometry, kernels, self.layout)
        self.sweeps: float = 0
        self._weights = None if source_weights is None else source_weights / source_weights.sum()
        self._column_sums: dict[float, np.ndarray] = {}  # by epsilon: ISF's bias is HNN's start
        self._forget_solve()

    @property
    def shape(self) -> tuple[int, int]:
        return self.sources.shape[0], self.targets.shape[0]

    @property
    def has_source_weights(self) -> bool:
        return self._weights is not None

    def under(self, settings: Settings) -> Self:
        """Return the matrix for another method, sharing all that it can."""
        weights = self._weights if settings.method == "hnn" else None  # only HNN has marginals
        sides = self.sources, self.targets
        other = type(self)(self.runtime, *sides, settings, source_weights=weights, k=self._k)
        if (other.precision, other.layout.placement) == (self.precision, self.layout.placement):
            other._share_sides(self)
            if weights is self._weights:
                other._blocks, other._column_sums = self._blocks, self._column_sums
        return other

    def describe(self) -> dict[str, Any]:
        """Summarise the precision and the layout for a report."""
        blocks = len(self.operands.spans)
        return {"precision": self.precision, "blocks": blocks, **asdict(self.layout)}

    def prepare_search(self, bias: np.ndarray) -> None:
        """Before a search under a stored bias, find the candidates that its solve had found."""

    @staticmethod
    @abstractmethod
    def choose_layout(work: Workload) -> Layout:
        """Return the fastest layout within a worker's memory, or raise ``InputError``."""

    @abstractmethod
    def compile(self) -> None:
        """Have every worker compile its kernels, or load them from its cache."""

    @abstractmethod
    def place(self) -> None:
        """Load the vectors that the workers keep, and wait for that."""

    @abstractmethod
    def search(
        self, bias: np.ndarray, k: int, *, rows: np.ndarray | None = None
    ) -> Iterator[Matches]:
        """Yield the best ``k`` targets by ``bias - D`` of every source, or of ``rows``, in order.

        Under the bias of this matrix's last solve it reuses the neighbours found there, which
        makes an exact search faster and an approximate one better too.
        """

    @abstractmethod
    def search_on_workers(self, bias: np.ndarray, k: int) -> list[Remote]:
        """Start a search that leaves the :class:`Matches` of each block on the workers."""

    @abstractmethod
    def check(self, bias: np.ndarray) -> dict[str, Any] | None:
        """Estimate how far the results agree with exact ones. None if they are exact."""

    @abstractmethod
    def _share_sides(self, other: Self) -> None:
        """Use what ``other`` places on the workers, apart from its weighted blocks of sources."""

    @abstractmethod
    def _forget_solve(self) -> None:
        """Drop whatever depends on a bias."""

    def _queries(self, rows: np.ndarray | None) -> tuple[Sequence[Span], Sequence[Any]]:
        """Return the spans and the blocks of all sources, or of some, with work for every slot."""
        if rows is None:
            return self.operands.spans, self._blocks
        size = min(self.layout.block_rows, max(256, math.ceil(len(rows) / self.runtime.slots)))
        spans = [rows[part] for part in slices(len(rows), size)]
        return spans, [self.operands.spec(self.sources, span) for span in spans]

    def _block_weights(self) -> list[np.ndarray | float]:
        """Return the marginal of each block of sources."""
        weights, uniform = self._weights, 1 / self.shape[0]
        return [uniform if weights is None else weights[span] for span in self.operands.spans]

    def _one_row_per_worker(self) -> list[BlockSpec]:
        return [self.operands.spec(self.sources, slice(0, 1))] * self.runtime.workers

    @cached_property
    def _blocks(self) -> Sequence[Remote | BlockSpec]:
        """The blocks of sources: loaded on the workers if they stay there, and else their specs."""
        parts = zip(self.operands.spans, self._block_weights(), strict=True)
        specs = [self.operands.spec(self.sources, span, weights) for span, weights in parts]
        return self.runtime.map(BlockSpec.load, specs) if self.layout.holds_sources else specs
