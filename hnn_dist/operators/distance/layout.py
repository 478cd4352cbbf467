"""How the distance matrix is cut, and what a worker holds, within its memory budget."""

from dataclasses import dataclass, replace

from dask.utils import format_bytes

from hnn_dist.errors import InputError
from hnn_dist.kernels.inverted_lists import LIST_STEP
from hnn_dist.kernels.tiles import TileKernels
from hnn_dist.operators.distance.inverted_lists import list_count, probe_counts, sample_size
from hnn_dist.runtime.resources import Resources
from hnn_dist.settings import Settings

SKETCH_ENTRIES = 96
"""The most entries that a row of a sketch expects to have."""

# A task lasts a few seconds at most, so that little is lost with a worker and progress shows,
# and is not cut so small that Dask's own cost a task would matter.
_MOST_PAIRS = {"cpu": 2 * 10**9, "cuda": 25 * 10**10}
_MOST_PROBING_ROWS = {"cpu": 32768, "cuda": 1 << 19}
_LEAST_PAIRS = 10**6
_WORKSPACE = {"cpu": 256 << 20, "cuda": 4 << 30}
_PROBING_WORKSPACE = {"cpu": 64 << 20, "cuda": 2 << 30}
_ROW_STEP = 32
_WAITING_RESULTS = 16  # a worker's share of the reduction tree


@dataclass(frozen=True)
class Layout:
    """Where the parts of one distance matrix are on one cluster.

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
    keeps_tiles: bool = False
    fits_sketch: bool = False
    workspace: int = 0
    peak_bytes: int = 0

    @property
    def cut(self) -> tuple[int, int, bool, bool]:
        """What decides which blocks the workers hold."""
        return self.block_rows, self.chunk_rows, self.holds_sources, self.holds_targets


@dataclass(frozen=True)
class Demand:
    """What decides a layout: ``m`` sources, ``n`` targets, and lists of up to ``k`` of them."""

    m: int
    n: int
    dimension: int
    k: int
    settings: Settings
    cluster: Resources
    kernels: TileKernels

    def layout(self) -> Layout:
        """Return the fastest layout within a worker's memory."""
        memory, approximate = self.cluster.memory, self.settings.approximate
        useful = (_PROBING_WORKSPACE if approximate else _WORKSPACE)[self.cluster.device]
        for cut in self._cuts():
            fixed, running = self._bytes(cut), min(self.cluster.threads, self.blocks(cut))
            least = self.kernels.least_workspace(max(cut.chunk_rows, cut.block_rows))
            if (needed := fixed + running * least) > memory:
                continue
            workspace = max(least, min(useful, (memory - fixed) // (2 * running)))
            peak = fixed + running * workspace
            layout = self._with_extras(replace(cut, workspace=workspace, peak_bytes=peak))
            # Among so few pairs, a sketch saves more than holding the sources does.
            if layout.fits_sketch or not (approximate and cut.holds_sources):
                return layout
        job = f"{self.m:,} x {self.n:,} vectors of {self.dimension} dimensions"
        raise InputError(
            f"--memory {format_bytes(memory)} is too small for "
            f"{'--approximate, which holds both sides whole' if approximate else job}: "
            f"a worker needs at least {format_bytes(needed * 21 // 20)}"
        )

    def blocks(self, layout: Layout) -> int:
        """Return the number of blocks of sources that fall to one worker."""
        return _ceil(_ceil(self.m, layout.block_rows), self.cluster.workers)

    def _cuts(self) -> list[Layout]:
        """List the ways to cut and to hold the vectors, the fastest first."""
        m, n, device, slots = self.m, self.n, self.cluster.device, self.cluster.slots
        if self.settings.approximate:  # tall blocks give each inverted list many queries
            sizes = _halvings(even_rows(m, _MOST_PROBING_ROWS[device], slots), 2048)
            return [Layout(size, n, holds, True) for size in sizes for holds in (True, False)]
        rows = even_rows(m, max(_MOST_PAIRS[device] // n, 1024), slots)
        rows = _stepped(max(rows, min(_LEAST_PAIRS // n, m)))
        # Holding saves only the reading, so blocks stay tall enough to pay for a sweep.
        sizes = _halvings(rows, 512)
        held = [Layout(size, n, holds, True) for holds in (True, False) for size in sizes]
        return held + [Layout(min(rows, s), min(n, s), False, False) for s in _halvings(8192, 32)]

    def _bytes(self, cut: Layout) -> int:
        """Return the peak of a worker, without its tasks' workspace."""
        settings, blocks, (rows, chunk, sources, targets) = self.settings, self.blocks(cut), cut.cut
        running = min(self.cluster.threads, blocks)
        # Packing holds the raw and the prepared vectors at once.
        raw = self.dimension * self.kernels.dtype.itemsize
        held, placing = self._packed(self.n) * targets, self.n * raw * targets
        reading = rows * raw + self._packed(rows) * (not sources)
        reading += (self._packed(chunk) + chunk * raw) * (not targets)
        task = reading + rows * (self.k + 8) * 96 + 4 * self.n * 8
        result = self.n * 8
        if settings.approximate:
            longest, (solve, survey) = max(self.m, self.n), probe_counts(settings.effort)
            padded = longest + LIST_STEP * list_count(longest)
            held = 2 * (self._packed(padded) + 40 * padded)
            held += 8 * blocks * rows * (solve.total + self.k + 8)
            placing = 3 * self._packed(sample_size(longest))
            task += rows * (64 * survey.total + 4096)
        elif settings.method == "csls":
            task += chunk * 96 * 16
            result *= min(settings.csls_k, self.m)
        held += blocks * self._packed(rows) * sources
        waiting = (min(blocks, _WAITING_RESULTS) + 2) * result
        return held + max(placing + running * reading, running * (task + 3 * result) + waiting)

    def _with_extras(self, layout: Layout) -> Layout:
        """Spend what is left on a sketch, and then on keeping the tiles."""
        settings, blocks, memory = self.settings, self.blocks(layout), self.cluster.memory
        # Each block's sample is held while its pieces are joined.
        sketch = (blocks + self.cluster.threads) * layout.block_rows * (SKETCH_ENTRIES + 8) * 8
        peak = layout.peak_bytes + sketch + blocks * self.n * 8
        if layout.holds_targets and peak <= memory:
            layout = replace(layout, fits_sketch=True, peak_bytes=peak)
        reused = settings.method == "hnn" and settings.solver != "primal"
        wanted = reused and settings.keep_tiles == "auto" and not settings.approximate
        tiles = self.kernels.kept_bytes(layout.block_rows, self.n)
        if wanted and tiles is not None and layout.holds_sources:
            peak = layout.peak_bytes + blocks * tiles
            if peak <= memory:
                layout = replace(layout, keeps_tiles=True, peak_bytes=peak)
        return layout

    def _packed(self, count: int) -> int:
        return self.kernels.packed_bytes(count, self.dimension) + 16 * count


def even_rows(count: int, most: int, slots: int) -> int:
    """Return a height of at most ``most`` rows whose blocks fill the slots evenly."""
    return _ceil(count, slots * _ceil(count, slots * most))


def _halvings(size: int, least: int) -> list[int]:
    sizes = [size]
    while sizes[-1] > least:
        sizes.append(_stepped(sizes[-1] // 2))
    return sizes


def _stepped(rows: int) -> int:
    return _ceil(rows, _ROW_STEP) * _ROW_STEP


def _ceil(a: int, b: int) -> int:
    return -(-a // b)
