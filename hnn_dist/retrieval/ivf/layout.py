"""The sizes of an IVF index, and its memory plan: how many shards, and how tall the blocks are."""

import math
from dataclasses import replace

from hnn_dist.errors import InputError
from hnn_dist.kernels.inverted_lists import LIST_STEP, ProbeCounts
from hnn_dist.retrieval.distances.layout import (
    WAITING_RESULTS,
    Layout,
    Workload,
    ceil_div,
    even_rows,
    halvings,
    round_up_rows,
)
from hnn_dist.retrieval.ivf.shards import blocks_in_flight

_MOST_ROWS = {"cpu": 32768, "cuda": 1 << 19}
_WORKSPACE = {"cpu": 64 << 20, "cuda": 2 << 30}
_STREAMED_A_ROW = 4096  # bytes of a streamed shard for each row of a block, which needs more itself


def list_count(vectors: int) -> int:
    """Return ``nlist``. More lists give a higher recall per pair, but a probe has a fixed cost."""
    return max(1, min(round(2.5 * math.sqrt(vectors)), vectors // (2 * LIST_STEP)))


def solver_nprobe(multiplier: float) -> ProbeCounts:
    """Return the best and the sampled lists that a row probes in a pass of the solver."""
    return ProbeCounts(math.ceil(multiplier * 3), math.ceil(multiplier * 29))


def search_nprobe(multiplier: float) -> ProbeCounts:
    """Return the best and the sampled lists that a row probes in a search."""
    return ProbeCounts(math.ceil(multiplier * 72), math.ceil(multiplier * 80))


def choose_layout(work: Workload) -> Layout:
    """Return the fastest layout within a worker's memory, or raise ``InputError``.

    With so few pairs, room for a sketch saves more than taller blocks or fewer shards do.
    """
    memory, needs = work.cluster.memory, []
    fallback: Layout | None = None
    for option in _options(work):
        if fallback and fallback.holds_targets != option.holds_targets:
            break
        # A worker's shard serves the blocks of other workers too.
        tasks = min(work.cluster.threads, work.blocks(option))
        layout = work.with_workspace(
            option,
            fixed=_fixed_bytes(work, option, tasks),
            tasks=tasks,
            columns=_shard_rows(max(work.m, work.n), option),
            most=_WORKSPACE[work.cluster.device],
        )
        peak = layout.peak_bytes + work.sketch_bytes(layout)
        if peak <= memory:
            return replace(layout, fits_sketch=True, peak_bytes=peak, default_solver="sketch")
        if layout.peak_bytes <= memory:
            fallback = fallback or layout
        needs.append(layout.peak_bytes)
    if fallback is None:
        shortage = work.describe_shortage(min(needs), "--approximate on ")
        raise InputError(f"{shortage}, or there must be more of them")
    work.require_room_for_solver(fallback)
    return fallback


def _options(work: Workload) -> list[Layout]:
    """List the ways to cut and to hold the vectors, the fastest first.

    Tall blocks are faster, since they give each list many queries at a time.
    """
    cluster, n = work.cluster, work.n
    rows = even_rows(work.m, _MOST_ROWS[cluster.device], cluster.slots)
    heights, tall = halvings(rows, 128), len(halvings(rows, 2048))
    divisors = [count for count in range(1, cluster.workers + 1) if cluster.workers % count == 0]
    options = [
        Layout(height, ceil_div(n, shards), holds, True, shards=shards)
        for some in (heights[:tall], heights[tall:])
        for shards in divisors
        for height in some
        for holds in (True, False)
    ]
    for height in heights:  # last, every task reads the shards in turn
        shards = ceil_div(work.packed_bytes(max(work.m, n)), _STREAMED_A_ROW * height)
        options.append(Layout(height, ceil_div(n, shards), False, False, shards=shards))
    return options


def _fixed_bytes(work: Workload, layout: Layout, tasks: int) -> int:
    """Return the peak of a worker that runs so many tasks at once, without their workspace."""
    settings, rows, n, longest = work.settings, layout.block_rows, work.n, max(work.m, work.n)
    narrow, wide = solver_nprobe(settings.effort).total, search_nprobe(settings.effort).total
    lists, blocks = list_count(longest), work.blocks_per_worker(layout)
    listed = max(work.k, settings.csls_k) + 12
    shards = [work.packed_bytes(_shard_rows(count, layout)) for count in (work.m, n)]
    block = work.packed_bytes(rows) + rows * 9 * min(lists, max(wide, listed))

    # Each source's probes, and later its neighbours and matches; each target's neighbours; and a
    # few vectors of one number a row.
    held = blocks * rows * max(9 * narrow, 28 * listed) + 72 * n + 48 * longest
    if settings.method == "csls":
        held += 8 * listed * ceil_div(n, work.cluster.workers)
    if layout.holds_sources:
        held += work.packed_bytes(blocks * rows)
    task = block + rows * (work.row_bytes + 96 * listed + 40 * min(lists, wide) + 4096)
    task += 32 * longest + lists * (8 * work.row_bytes + 2048)
    if layout.holds_targets:
        held += sum(shards)
        if layout.shards > 1:
            held += blocks_in_flight(layout.shards, work.cluster.threads) * block
    else:
        task += max(shards)
    waiting = (min(blocks, WAITING_RESULTS) + 2) * n * 8
    return held + tasks * task + waiting


def _shard_rows(count: int, layout: Layout) -> int:
    """Return the most rows, with padding, in one shard of a side of ``count`` rows."""
    return round_up_rows(ceil_div(count + LIST_STEP * list_count(count), layout.shards))
