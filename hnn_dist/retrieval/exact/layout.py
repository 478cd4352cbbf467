"""The memory plan of the exact matrix: how tall its blocks are, and what stays on the workers."""

from dataclasses import replace

from dask.utils import format_bytes

from hnn_dist.errors import InputError
from hnn_dist.kernels.select import choose_kernels
from hnn_dist.kernels.tiles import TileKernels
from hnn_dist.retrieval.distances.layout import (
    WAITING_RESULTS,
    Layout,
    Workload,
    even_rows,
    halvings,
    round_up_rows,
)

# A task lasts a few seconds at most, so that little is lost with a worker and progress shows,
# and is not cut so small that Dask's overhead would matter.
MOST_PAIRS = {"cpu": 2 * 10**9, "cuda": 25 * 10**10}
_LEAST_PAIRS = 10**6
_WORKSPACE = {"cpu": 256 << 20, "cuda": 4 << 30}
# Below this many pairs, a pass is quicker than setting up the collectives for a sketch.
_PAIRS_FOR_SKETCH = 10**6
# Packing the targets again in half precision costs a task as much as this many of its rows.
_ROWS_FOR_ROUGH = 1024


def choose_layout(work: Workload) -> Layout:
    """Return the fastest layout within a worker's memory, or raise ``InputError``."""
    needs = []
    for option in _options(work):
        tasks = min(work.cluster.threads, work.blocks_per_worker(option))
        layout = work.with_workspace(
            option,
            fixed=_fixed_bytes(work, option, tasks),
            tasks=tasks,
            columns=max(option.block_rows, option.chunk_rows),
            most=_WORKSPACE[work.cluster.device],
        )
        if layout.peak_bytes <= work.cluster.memory:
            layout = _with_tiles(work, _with_sketch(work, layout))
            work.require_room_for_solver(layout)
            _require_room_for_primal(work, layout)
            return layout
        needs.append(layout.peak_bytes)
    raise InputError(work.describe_shortage(min(needs)))


def rough_kernels(
    work: Workload, layout: Layout, epsilon: float, resolution: float
) -> TileKernels | None:
    """Return kernels in half precision for an early pass of a solve in single precision.

    None unless they resolve a marginal error of ``resolution``, fit in memory and save time.
    """
    cluster = work.cluster
    if (work.settings.precision, work.kernels.precision) != ("auto", "single"):
        return None
    if layout.keeps_tiles or layout.block_rows < _ROWS_FOR_ROUGH:
        return None
    half = choose_kernels(cluster.device, "half", layout.workspace)
    copies = cluster.threads * half.packed_bytes(work.n + layout.block_rows, work.dimension)
    early = replace(work.settings, epsilon=epsilon, tol=resolution)
    resolves = work.geometry.resolves(early, "half", cluster.device, work.dimension)
    return half if resolves and layout.peak_bytes + copies <= cluster.memory else None


def _options(work: Workload) -> list[Layout]:
    """List the ways to cut and to hold the vectors, the fastest first."""
    m, n, cluster = work.m, work.n, work.cluster
    rows = even_rows(m, max(MOST_PAIRS[cluster.device] // n, 1024), cluster.slots)
    rows = round_up_rows(max(rows, min(_LEAST_PAIRS // n, m)))
    # Holding saves only the reading, which is not worth blocks too short for the kernels.
    heights = halvings(rows, 512)
    held = [Layout(height, n, holds, True) for holds in (True, False) for height in heights]
    streamed = [Layout(min(rows, s), min(n, s), False, False) for s in halvings(8192, 32)]
    return held + streamed


def _fixed_bytes(work: Workload, layout: Layout, tasks: int) -> int:
    """Return the peak of a worker that runs so many tasks at once, without their workspace."""
    n, rows, chunk = work.n, layout.block_rows, layout.chunk_rows
    blocks = work.blocks_per_worker(layout)
    # Packing holds the raw and the packed vectors at once.
    held, placing, reading = 0, 0, rows * work.row_bytes
    if layout.holds_sources:
        held += blocks * work.packed_bytes(rows)
    else:
        reading += work.packed_bytes(rows)
    if layout.holds_targets:
        held += work.packed_bytes(n)
        placing = n * work.row_bytes
    else:
        reading += work.packed_bytes(chunk) + chunk * work.row_bytes
    task, result = reading + rows * (work.k + 8) * 96 + 4 * n * 8, n * 8
    if work.settings.method == "csls":
        task += chunk * 96 * 16
        result *= min(work.settings.csls_k, work.m)
    waiting = (min(blocks, WAITING_RESULTS) + 2) * result
    return held + max(placing + tasks * reading, tasks * (task + 3 * result) + waiting)


def _with_sketch(work: Workload, layout: Layout) -> Layout:
    """Reserve room for a sketch, and for the matches of the last pass, if there is any."""
    matches = work.blocks_per_worker(layout) * layout.block_rows * work.k * 16
    peak = layout.peak_bytes + work.sketch_bytes(layout) + matches
    if not layout.holds_targets or peak > work.cluster.memory:
        return layout
    solver = "sketch" if work.m * work.n >= _PAIRS_FOR_SKETCH else "anderson"
    return replace(layout, fits_sketch=True, peak_bytes=peak, default_solver=solver)


def _with_tiles(work: Workload, layout: Layout) -> Layout:
    """Keep the inner products between passes, if they are used again and there is room."""
    settings, tiles = work.settings, work.kernels.kept_bytes(layout.block_rows, work.n)
    reused = settings.method == "hnn" and settings.solver != "primal"
    if not (reused and settings.keep_tiles == "auto" and layout.holds_sources) or tiles is None:
        return layout
    peak = layout.peak_bytes + work.blocks_per_worker(layout) * tiles
    fits = peak <= work.cluster.memory
    return replace(layout, keeps_tiles=True, peak_bytes=peak) if fits else layout


def _require_room_for_primal(work: Workload, layout: Layout) -> None:
    if work.settings.method != "hnn" or work.settings.solver != "primal":
        return
    rows = min(work.blocks_per_worker(layout) * layout.block_rows, work.m)
    needed = layout.peak_bytes + 2 * 8 * rows * work.n
    if needed > work.cluster.memory or not layout.holds_sources:
        raise InputError(
            f"--solver primal holds the whole {work.m:,} x {work.n:,} plan, about "
            f"{format_bytes(needed)} a worker: raise --memory, lower --max-words or use "
            "--solver auto"
        )
