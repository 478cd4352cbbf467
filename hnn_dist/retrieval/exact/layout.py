"""The memory plan of the exact matrix: how tall its blocks are, and what stays on the workers."""

import math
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
    int8_logit_noise,
    round_up_rows,
)
from hnn_dist.retrieval.solvers.hnn import solver_for

# A task lasts a few seconds at most, so that little is lost with a worker and progress shows,
# and is not cut so small that Dask's overhead would matter.
MOST_PAIRS = {"cpu": 2 * 10**9, "cuda": 25 * 10**10}
_LEAST_PAIRS = 10**6
_WORKSPACE = {"cpu": 256 << 20, "cuda": 4 << 30}
# Below this many pairs, a pass is quicker than setting up the collectives for a sketch.
_PAIRS_FOR_SKETCH = 10**6
# Packing the targets again in a lower precision costs a task as much as a few hundred of its rows.
_ROWS_FOR_ROUGH = 1024
_PAIRS_FOR_INT8 = 10**8  # a smaller job would take longer to compile a second precision
# A target's rounding errs alike for all its near sources, so their sum does not cancel it. Each
# block therefore rounds the targets in its own way, and there are many blocks.
_INT8_BLOCKS, _INT8_ROWS = 24, 5120
_INT8_ERROR = 0.03  # of the marginal, for each unit of noise in the logits, on word vectors
# Computing an entry again takes as long as so many pairs, which a coarse pass need not spend.
_PAIRS_AN_ENTRY, _COARSE = 200, 0.02
_PASSES_FOR_TILES = 6  # in int8, which cost about as much more than kept tiles as keeping them does
_DIMENSION_FOR_TILES = 400  # in half precision, above which they pay within three passes
# A larger sketch saves passes, and an iteration on it should still cost little beside a pass.
_TARGETS_AN_ENTRY, _MOST_ENTRIES = 60, 320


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
    """Return kernels in a lower precision than the solve's, for a pass that is not its last.

    None unless they resolve a marginal error of ``resolution``, fit in memory and save time.
    """
    cluster, settings = work.cluster, work.settings
    if settings.precision != "auto" or layout.block_rows < _ROWS_FOR_ROUGH or not resolution:
        return None
    early = replace(settings, epsilon=epsilon, tol=resolution)
    half_resolves = work.geometry.resolves(early, "half", cluster.device, work.dimension)
    # The next pass should be ten times as near, or else within tol.
    if _int8_error(work, epsilon) <= max(resolution / 10, 0.6 * settings.tol):
        rough = choose_kernels(cluster.device, "int8", layout.workspace)
        if resolution > _COARSE:
            rough = replace(rough, large_entry=max(rough.large_entry, _PAIRS_AN_ENTRY / work.n))
    elif work.kernels.precision == "single" and half_resolves:
        rough = choose_kernels(cluster.device, "half", layout.workspace)
    else:
        return None
    rows = work.n + layout.block_rows
    copy = rough.packed_bytes(rows, work.dimension) - rows * work.row_bytes
    fits = layout.holds_targets and layout.peak_bytes + cluster.threads * copy <= cluster.memory
    return rough if fits else None


def _int8_error(work: Workload, epsilon: float) -> float:
    """Return about how far a pass in int8 errs in the marginal, or infinity if it saves nothing."""
    settings = replace(work.settings, epsilon=epsilon)
    wider = settings.precision == "auto" and work.kernels.precision != "int8"
    if not (wider and settings.has_plan and work.m * work.n >= _PAIRS_FOR_INT8):
        return math.inf
    noise = int8_logit_noise(work.geometry, settings, work.cluster.device, work.dimension)
    return _INT8_ERROR * noise


def _options(work: Workload) -> list[Layout]:
    """List the ways to cut and to hold the vectors, the fastest first."""
    m, n, cluster = work.m, work.n, work.cluster
    most = max(MOST_PAIRS[cluster.device] // n, 1024)
    if _int8_error(work, work.settings.epsilon) < math.inf:
        most = min(most, max(m // _INT8_BLOCKS, _INT8_ROWS))
    rows = even_rows(m, most, cluster.slots)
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
    if not layout.holds_targets:
        return layout
    solver = "sketch" if work.m * work.n >= _PAIRS_FOR_SKETCH else "anderson"
    options, entries = [layout], min(work.n // _TARGETS_AN_ENTRY, _MOST_ENTRIES)
    if work.cluster.device == "cpu" and entries > layout.sketch_entries:
        options.insert(0, replace(layout, sketch_entries=entries))
    for option in options:
        peak = layout.peak_bytes + work.sketch_bytes(option) + matches
        if peak <= work.cluster.memory:
            return replace(option, fits_sketch=True, peak_bytes=peak, default_solver=solver)
    return layout


def _with_tiles(work: Workload, layout: Layout) -> Layout:
    """Keep the inner products between passes, if they are used again and there is room.

    Where products are cheap the sketch solver is usually done before they would pay, so it waits.
    """
    settings, tiles = work.settings, work.kernels.kept_bytes(layout.block_rows, work.n)
    reused = settings.method == "hnn" and settings.solver != "primal"
    if not (reused and settings.keep_tiles == "auto" and layout.holds_sources) or tiles is None:
        return layout
    peak = layout.peak_bytes + work.blocks_per_worker(layout) * tiles
    if peak > work.cluster.memory:
        return layout
    last = rough_kernels(work, layout, settings.epsilon, settings.tol)
    waits = "int8" in (work.kernels.precision, last and last.precision)
    waits |= work.kernels.precision == "half" and work.dimension <= _DIMENSION_FOR_TILES
    waits &= solver_for(settings, layout.default_solver) == "sketch"
    return replace(layout, keeps_tiles=True, tiles_from=waits * _PASSES_FOR_TILES, peak_bytes=peak)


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
