"""What is decided before any task runs: the precision, and the terms in which memory is planned.

The exact and the IVF matrix each turn a :class:`Workload` into a :class:`Layout`, with no cluster.
"""

import logging
import math
from dataclasses import dataclass, replace
from typing import Self

from dask.utils import format_bytes

from hnn_dist.cluster.resources import Resources
from hnn_dist.errors import InputError
from hnn_dist.kernels.geometry import Geometry
from hnn_dist.kernels.select import choose_kernels
from hnn_dist.kernels.tiles import Precision, TileKernels
from hnn_dist.settings import Settings

log = logging.getLogger("hnn_dist")

PAIRS_FOR_HALF = 10**7
"""Below this many pairs a pass takes milliseconds, and half precision would save none of them."""

SKETCH_ENTRIES = 96
"""The largest expected number of entries in a row of a sketch, unless a layout has more."""

WAITING_RESULTS = 16
"""The most results that wait on one worker to be merged."""

_ROW_STEP = 32
_MOST_LOGIT_NOISE = 0.1
_STEP_VECTORS = 40  # of n numbers, on each worker while it iterates on a sketch


@dataclass(frozen=True)
class Layout:
    """How one distance matrix is cut on one cluster, and what the workers keep.

    Attributes
    ----------
    block_rows, chunk_rows : int
        Sources of one task, and targets that it works on at a time.
    holds_sources, holds_targets : bool
        Whether they stay on the workers. If not, each task reads them from the store.
    keeps_tiles, fits_sketch : bool
        Whether all inner products, or a sketch of the plan, have room between passes.
    workspace : int
        Bytes of temporary tiles of one task.
    peak_bytes : int
        The most that a worker is expected to hold.
    shards : int
        Pieces of each side's inverted lists, in an IVF matrix. If they stay on the workers, each
        worker has one.
    default_solver : str
        What ``solver="auto"`` stands for.
    tiles_from : int
        The passes that the sketch solver makes before it keeps the inner products.
    sketch_entries : int
        The largest expected number of entries in a row of the sketch.
    """

    block_rows: int
    chunk_rows: int
    holds_sources: bool
    holds_targets: bool
    keeps_tiles: bool = False
    fits_sketch: bool = False
    workspace: int = 0
    peak_bytes: int = 0
    shards: int = 1
    default_solver: str = "anderson"
    tiles_from: int = 0
    sketch_entries: int = SKETCH_ENTRIES

    @property
    def placement(self) -> tuple[int, int, bool, bool]:
        """What decides which blocks the workers hold."""
        return self.block_rows, self.chunk_rows, self.holds_sources, self.holds_targets


@dataclass(frozen=True)
class Workload:
    """``m`` sources against ``n`` targets on a cluster, with searches for up to ``k`` targets.

    ``kernels`` have the chosen precision, and no workspace yet.
    """

    m: int
    n: int
    dimension: int
    k: int
    settings: Settings
    cluster: Resources
    geometry: Geometry
    kernels: TileKernels

    @classmethod
    def of(
        cls,
        cluster: Resources,
        size: tuple[int, int, int],
        geometry: Geometry,
        settings: Settings,
        k: int = 10,
    ) -> Self:
        """Choose the precision for ``size``, which is ``(m, n, dimension)``."""
        if geometry.is_sparse and settings.precision == "half":
            settings = replace(settings, precision="single")
        precision = _choose_precision(geometry, settings, cluster.device, size)
        kernels = choose_kernels(cluster.device, precision, 0, geometry.is_sparse)
        return cls(*size, min(k, size[1]), settings, cluster, geometry, kernels)

    @property
    def row_bytes(self) -> int:
        """The size of one vector before it is packed."""
        # A sparse entry has an index, and is copied as it is prepared.
        return (4 * self.geometry.entries or self.dimension) * self.kernels.dtype.itemsize

    def packed_bytes(self, rows: int) -> int:
        """Return the size of a block, with its costs and weights."""
        return self.kernels.packed_bytes(rows, self.geometry.entries or self.dimension) + 16 * rows

    def blocks(self, layout: Layout) -> int:
        """Return the number of blocks of sources."""
        return ceil_div(self.m, layout.block_rows)

    def blocks_per_worker(self, layout: Layout) -> int:
        return ceil_div(self.blocks(layout), self.cluster.workers)

    def sketch_bytes(self, layout: Layout) -> int:
        """Return what a sketch adds to the peak of a worker."""
        # Each running task holds its block's sample twice while it joins the pieces.
        blocks = self.blocks_per_worker(layout) + self.cluster.threads
        samples = blocks * layout.block_rows * (layout.sketch_entries + 8) * 8
        copies = 3 if self.cluster.device == "cuda" else 1  # with its transpose, and to sort it
        return copies * samples + (blocks + _STEP_VECTORS) * self.n * 8

    def with_workspace(
        self, layout: Layout, *, fixed: int, tasks: int, columns: int, most: int
    ) -> Layout:
        """Give a worker's running ``tasks`` half the memory that ``fixed`` bytes leave.

        Each gets up to ``most`` bytes, and at least what a kernel needs for so many ``columns``.
        So the peak exceeds the worker's memory only if the layout cannot fit.
        """
        spare = (self.cluster.memory - fixed) // (2 * tasks)
        workspace = max(self.kernels.least_workspace(columns), min(most, spare))
        return replace(layout, workspace=workspace, peak_bytes=fixed + tasks * workspace)

    def require_room_for_solver(self, layout: Layout) -> None:
        """Refuse the sketch solver if the layout has no room for a sketch."""
        settings = self.settings
        if settings.method == "hnn" and settings.solver == "sketch" and not layout.fits_sketch:
            raise InputError("--solver sketch needs more --memory; --solver anderson does not")

    def describe_shortage(self, needed: int, mode: str = "") -> str:
        """Say that a worker needs more memory, for the job in some ``mode``."""
        return (
            f"--memory {format_bytes(self.cluster.memory)} is too small for {mode}{self.m:,} x "
            f"{self.n:,} vectors of {self.dimension} dimensions: a worker needs at least "
            f"{format_bytes(needed * 21 // 20)}"
        )


def _choose_precision(
    geometry: Geometry, settings: Settings, device: str, size: tuple[int, int, int]
) -> Precision:
    m, n, dimension = size
    if settings.precision == "auto":
        large = m * n >= PAIRS_FOR_HALF and settings.solver != "primal"
        if large and int8_logit_noise(geometry, settings, device, dimension) <= settings.tol / 2:
            return "int8"
        narrow: list[Precision] = ["half", "single"] if large else ["single"]
        enough = (each for each in narrow if geometry.resolves(settings, each, device, dimension))
        return next(enough, "double")
    if not geometry.resolves(settings, settings.precision, device, dimension):
        log.warning(
            "--precision %s does not resolve these distances: near targets may swap places, and "
            "a plan may be further from --tol than is reported",
            settings.precision,
        )
    return settings.precision


def int8_logit_noise(geometry: Geometry, settings: Settings, device: str, dimension: int) -> float:
    """Return the error of a logit in int8: 0 with no plan, and infinity where int8 cannot serve."""
    if device != "cpu" or not geometry.resolves(replace(settings, tol=1.0), "half"):
        return math.inf
    from hnn_dist.kernels.cpu.dots import int8_noise

    reach = geometry.gain * geometry.sources.farthest * geometry.targets.farthest
    noise = int8_noise(dimension, reach, geometry.gap)
    if not settings.has_plan:
        return 0.0 if noise < math.inf else noise
    return noise / settings.epsilon if noise <= _MOST_LOGIT_NOISE * settings.epsilon else math.inf


def even_rows(count: int, most: int, slots: int) -> int:
    """Return a block height of at most ``most`` rows that gives all slots equal work."""
    return ceil_div(count, slots * ceil_div(count, slots * most))


def halvings(rows: int, least: int) -> list[int]:
    """Return a block height and its successive halves, until one is at most ``least``."""
    heights = [rows]
    while heights[-1] > least:
        heights.append(round_up_rows(heights[-1] // 2))
    return heights


def round_up_rows(rows: int) -> int:
    """Round up to a number of rows that the kernels pack without padding."""
    return ceil_div(rows, _ROW_STEP) * _ROW_STEP


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
