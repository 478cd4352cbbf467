"""How the distance matrix is cut, and what a worker holds, within its memory budget."""

from dataclasses import dataclass, replace

from dask.utils import format_bytes

from hnn_dist.cluster.resources import Resources
from hnn_dist.errors import InputError
from hnn_dist.kernels.inverted_lists import LIST_STEP
from hnn_dist.kernels.tiles import TileKernels
from hnn_dist.retrieval.ivf.inverted_lists import list_count, probe_counts
from hnn_dist.retrieval.ivf.shards import blocks_abroad
from hnn_dist.settings import Settings

SKETCH_ENTRIES = 96
"""The most entries that a row of a sketch expects to have."""

# A task lasts a few seconds at most, so that little is lost with a worker and progress shows,
# and is not cut so small that Dask's own cost a task would matter.
MOST_PAIRS = {"cpu": 2 * 10**9, "cuda": 25 * 10**10}
_MOST_PROBING_ROWS = {"cpu": 32768, "cuda": 1 << 19}
_LEAST_PAIRS = 10**6
_WORKSPACE = {"cpu": 256 << 20, "cuda": 4 << 30}
_PROBING_WORKSPACE = {"cpu": 64 << 20, "cuda": 2 << 30}
_ROW_STEP = 32
_STREAMED_A_ROW = 4096  # bytes of a streamed shard for each row of a block, which needs more itself
_STEP_VECTORS = 40  # of n numbers, on each worker during a sketch's step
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
    shards : int
        Pieces of each side's inverted lists, in the approximate mode. If they stay on the workers,
        each has one.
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
        needs, unsketched = [], None
        for cut in self._probing_cuts() if approximate else self._cuts():
            if unsketched and unsketched.holds_targets != cut.holds_targets:
                break
            fixed = self._probing_bytes(cut) if approximate else self._bytes(cut)
            running = self._running(cut)
            least = self.kernels.least_workspace(self._widest(cut))
            needs.append(fixed + running * least)
            if needs[-1] > memory:
                continue
            workspace = max(least, min(useful, (memory - fixed) // (2 * running)))
            peak = fixed + running * workspace
            layout = self._with_extras(replace(cut, workspace=workspace, peak_bytes=peak))
            # Among so few pairs, a sketch saves more than taller blocks or fewer shards do.
            if layout.fits_sketch or not approximate:
                return layout
            unsketched = unsketched or layout
        if unsketched:
            return unsketched
        job = f"{self.m:,} x {self.n:,} vectors of {self.dimension} dimensions"
        raise InputError(
            f"--memory {format_bytes(memory)} is too small for "
            f"{'--approximate on ' * approximate}{job}: "
            f"a worker needs at least {format_bytes(min(needs) * 21 // 20)}"
            f"{', or there must be more of them' * approximate}"
        )

    def blocks(self, layout: Layout) -> int:
        """Return the number of blocks of sources that fall to one worker."""
        return _ceil(_ceil(self.m, layout.block_rows), self.cluster.workers)

    def _cuts(self) -> list[Layout]:
        """List the ways to cut and to hold the vectors, the fastest first."""
        m, n, device, slots = self.m, self.n, self.cluster.device, self.cluster.slots
        rows = even_rows(m, max(MOST_PAIRS[device] // n, 1024), slots)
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
        if settings.method == "csls":
            task += chunk * 96 * 16
            result *= min(settings.csls_k, self.m)
        held += blocks * self._packed(rows) * sources
        waiting = (min(blocks, _WAITING_RESULTS) + 2) * result
        return held + max(placing + running * reading, running * (task + 3 * result) + waiting)

    def _probing_cuts(self) -> list[Layout]:
        """The same for the approximate mode, where tall blocks give each list many queries."""
        workers, longest = self.cluster.workers, max(self.m, self.n)
        rows = even_rows(self.m, _MOST_PROBING_ROWS[self.cluster.device], self.cluster.slots)
        sizes, tall = _halvings(rows, 128), len(_halvings(rows, 2048))
        divisors = [count for count in range(1, workers + 1) if workers % count == 0]
        held = [
            Layout(size, _ceil(self.n, count), holds, True, shards=count)
            for some in (sizes[:tall], sizes[tall:])
            for count in divisors
            for size in some
            for holds in (True, False)
        ]
        # Last, every task reads the shards in turn.
        return held + [
            Layout(size, _ceil(self.n, count), False, False, shards=count)
            for size in sizes
            for count in [_ceil(self._packed(longest), _STREAMED_A_ROW * size)]
        ]

    def _probing_bytes(self, cut: Layout) -> int:
        """Return the peak of a worker in the approximate mode, without its tasks' workspace."""
        settings, rows, running = self.settings, cut.block_rows, self._running(cut)
        longest, (solve, survey) = max(self.m, self.n), probe_counts(settings.effort)
        raw, lists = self.dimension * self.kernels.dtype.itemsize, list_count(longest)
        own, listed = self.blocks(cut) * rows, max(self.k, settings.csls_k) + 8
        shards = [self._packed(self._shard_rows(count, cut)) for count in (self.m, self.n)]
        held = sum(shards) * cut.holds_targets + self._packed(own) * cut.holds_sources
        # A source's probes, and later its survey and its result; each target's proposals; and a few
        # vectors of one number a word.
        held += own * max(9 * solve.total, 28 * listed) + 40 * self.n + 48 * longest
        if settings.method == "csls":
            held += 8 * listed * _ceil(self.n, self.cluster.workers)
        block = self._packed(rows) + rows * 9 * min(lists, max(survey.total, listed))
        if cut.holds_targets and cut.shards > 1:
            held += blocks_abroad(cut.shards, self.cluster.threads) * block
        task = block + rows * (raw + 96 * listed + 40 * min(lists, survey.total) + 4096)
        task += 32 * longest + lists * (8 * raw + 2048) + max(shards) * (not cut.holds_targets)
        waiting = (min(self.blocks(cut), _WAITING_RESULTS) + 2) * self.n * 8
        return held + running * task + waiting

    def _shard_rows(self, count: int, cut: Layout) -> int:
        return _stepped(_ceil(count + LIST_STEP * list_count(count), cut.shards))

    def _running(self, cut: Layout) -> int:
        """Return the tasks that a worker runs at once. Shards serve other workers' blocks too."""
        blocks = _ceil(self.m, cut.block_rows) if self.settings.approximate else self.blocks(cut)
        return min(self.cluster.threads, blocks)

    def _widest(self, cut: Layout) -> int:
        """Return the most columns of one call of a kernel."""
        if self.settings.approximate:
            return self._shard_rows(max(self.m, self.n), cut)
        return max(cut.block_rows, cut.chunk_rows)

    def _with_extras(self, layout: Layout) -> Layout:
        """Spend what is left on a sketch, and then on keeping the tiles."""
        settings, blocks, memory = self.settings, self.blocks(layout), self.cluster.memory
        # Each block's sample is held while its pieces are joined.
        sketch = (blocks + self.cluster.threads) * layout.block_rows * (SKETCH_ENTRIES + 8) * 8
        sketch *= 3 if self.cluster.device == "cuda" else 1  # with its transpose, and to sort it
        sketch += (blocks + self.cluster.threads + _STEP_VECTORS) * self.n * 8
        if not settings.approximate:  # the last pass searches too
            sketch += blocks * layout.block_rows * self.k * 16
        peak = layout.peak_bytes + sketch
        if (layout.holds_targets or settings.approximate) and peak <= memory:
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
