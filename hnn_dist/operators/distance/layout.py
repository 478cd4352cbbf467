"""How the distance matrix is cut, and what a worker holds, within its memory budget."""

from dataclasses import dataclass, replace

from dask.utils import format_bytes

from hnn_dist.errors import InputError
from hnn_dist.kernels.tiles import TileKernels

SKETCH_ENTRIES = 96
"""The most entries that a row of a sketch expects to have."""

# A task lasts a few seconds at most, so that little is lost with a worker and progress shows,
# and is not cut so small that Dask's own cost a task would matter.
_MOST_PAIRS = {"cpu": 2 * 10**9, "cuda": 25 * 10**10}
_LEAST_PAIRS = 10**6
_WORKSPACE = {"cpu": 256 << 20, "cuda": 4 << 30}
_ROW_STEP = 32
_WAITING_RESULTS = 16  # a worker's share of the reduction tree


@dataclass(frozen=True)
class Layout:
    """A plan for one distance matrix on one cluster.

    Attributes
    ----------
    block_rows, chunk_rows : int
        Sources of one task, and targets that it works on at a time.
    holds_sources, holds_targets : bool
        Whether they stay on the workers. If not, each task reads them from the store.
    keeps_tiles, fits_sketch : bool
        Whether all products, or a sketch of the plan, have room between passes.
    workspace : int
        Bytes of temporary tiles of one task.
    peak_bytes : int
        The most that a worker is expected to hold.
    """

    block_rows: int
    chunk_rows: int
    holds_sources: bool
    holds_targets: bool
    keeps_tiles: bool
    fits_sketch: bool
    workspace: int
    peak_bytes: int

    @property
    def cut(self) -> tuple[int, int, bool, bool]:
        """What decides which blocks the workers hold."""
        return self.block_rows, self.chunk_rows, self.holds_sources, self.holds_targets


@dataclass(frozen=True)
class Demand:
    """The sizes that decide a layout. ``k`` is the longest list of neighbours asked for."""

    sources: int
    targets: int
    dimension: int
    k: int
    column_k: int
    workers: int
    threads: int
    kernels: TileKernels

    def blocks_a_worker(self, block_rows: int) -> int:
        return _ceil(_ceil(self.sources, block_rows), self.workers)

    def bytes_for(self, block_rows: int, chunk_rows: int, *, sources: bool, targets: bool) -> int:
        """Return the peak of a worker that holds those sides, without its tasks' workspace."""
        blocks = self.blocks_a_worker(block_rows)
        running = min(self.threads, blocks)
        block, chunk = self._packed(block_rows), self._packed(chunk_rows)
        held = blocks * block * sources + self._packed(self.targets) * targets
        # Packing holds the raw and the prepared vectors at once.
        raw = self.dimension * self.kernels.dtype.itemsize
        reading = block_rows * raw + block * (not sources)
        reading += (chunk + chunk_rows * raw) * (not targets)
        lists = block_rows * (self.k + 8) * 96 + chunk_rows * (self.column_k > 0) * 96 * 16
        result = self.targets * 8 * max(self.column_k, 1)
        task = reading + lists + 3 * result + 4 * self.targets * 8
        waiting = (min(blocks, _WAITING_RESULTS) + 2) * result
        placing = self.targets * raw * targets
        return held + max(placing + running * reading, running * task + waiting)

    def _packed(self, count: int) -> int:
        return self.kernels.packed_bytes(count, self.dimension) + 16 * count


def plan_layout(demand: Demand, memory: int, *, keep_tiles: bool) -> Layout:
    """Return the fastest layout within ``memory`` bytes a worker."""
    device, n = demand.kernels.device, demand.targets
    slots = demand.workers * demand.threads
    most_rows = max(_MOST_PAIRS[device] // n, 1024)
    blocks = slots * _ceil(demand.sources, slots * most_rows)
    rows = _stepped(max(_ceil(demand.sources, blocks), min(_LEAST_PAIRS // n, demand.sources)))

    # Holding saves only the reading, so blocks stay tall enough to pay for a sweep of the targets.
    attempts = [(size, n, True, True) for size in _halvings(rows, 512)]
    attempts += [(size, n, False, True) for size in _halvings(rows, 512)]
    attempts += [(min(rows, size), min(n, size), False, False) for size in _halvings(8192, 32)]
    for block_rows, chunk_rows, sources, targets in attempts:
        fixed = demand.bytes_for(block_rows, chunk_rows, sources=sources, targets=targets)
        running = min(demand.threads, demand.blocks_a_worker(block_rows))
        least = demand.kernels.least_workspace(max(chunk_rows, block_rows))
        needed = fixed + running * least
        if needed <= memory:
            useful = max(least, _WORKSPACE[device])
            workspace = min(useful, max(least, (memory - fixed) // (2 * running)))
            peak = fixed + running * workspace
            layout = Layout(block_rows, chunk_rows, sources, targets, False, False, workspace, peak)
            return _with_extras(layout, demand, memory, keep_tiles)
    raise InputError(
        f"--memory {format_bytes(memory)} is too small for {demand.sources:,} x {n:,} vectors of "
        f"{demand.dimension} dimensions: a worker needs at least {format_bytes(needed * 21 // 20)}"
    )


def _with_extras(layout: Layout, demand: Demand, memory: int, keep_tiles: bool) -> Layout:
    """Spend what is left on a sketch, and then on keeping the tiles."""
    blocks = demand.blocks_a_worker(layout.block_rows)
    # Each block's sample is held while its pieces are joined.
    sketch = (blocks + demand.threads) * layout.block_rows * (SKETCH_ENTRIES + 8) * 8
    sketch += blocks * demand.targets * 8
    if layout.holds_targets and layout.peak_bytes + sketch <= memory:
        layout = replace(layout, fits_sketch=True, peak_bytes=layout.peak_bytes + sketch)
    tiles = demand.kernels.kept_bytes(layout.block_rows, demand.targets)
    if keep_tiles and tiles is not None and layout.holds_sources:
        peak = layout.peak_bytes + blocks * tiles
        if peak <= memory:
            layout = replace(layout, keeps_tiles=True, peak_bytes=peak)
    return layout


def _halvings(size: int, least: int) -> list[int]:
    sizes = [size]
    while sizes[-1] > least:
        sizes.append(_stepped(sizes[-1] // 2))
    return sizes


def _stepped(rows: int) -> int:
    return _ceil(rows, _ROW_STEP) * _ROW_STEP


def _ceil(a: int, b: int) -> int:
    return -(-a // b)
