"""Reductions fused with the products: a tile is used up while it is still in the cache.

Logits are in base 2 here. Offsets are padded to whole panels with ``-inf``.
"""

from typing import NamedTuple

import numpy as np

from hnn_dist.kernels.cpu import simd
from hnn_dist.kernels.cpu.products import CHUNK, PANEL, STRIDE, dot, fetch, multiply
from hnn_dist.kernels.cpu.simd import LANES, inlined, kernel, load, splat, store

LOWEST = float(np.finfo(np.float32).min)

SPARES = 8
"""Further places in a list of the best columns, in int8."""

_AHEAD = 4  # pairs between asking the memory for a vector and using it


class Unrounded(NamedTuple):
    """The float32 operands behind int8 panels.

    ``margins`` bound the error of each row's products, and ``scores`` is room for one list.
    """

    rows: np.ndarray
    columns: np.ndarray
    offset: np.ndarray
    margins: np.ndarray
    scores: np.ndarray


@inlined
def write_logits(
    tile: np.ndarray,
    at: int,
    width: int,
    scale: float,
    offset: np.ndarray,
    left: int,
    out: np.ndarray,
) -> float:
    """Write one row's ``scale * product + offset`` to ``out`` and return their largest."""
    factor = splat(scale)
    first = second = splat(LOWEST)
    for j in range(0, width, 2 * LANES):
        a = simd.fma(load(tile, at + j), factor, load(offset, left + j))
        b = simd.fma(load(tile, at + j + LANES), factor, load(offset, left + j + LANES))
        store(out, j, a)
        store(out, j + LANES, b)
        first, second = simd.maximum(a, first), simd.maximum(b, second)
    return simd.largest(simd.maximum(first, second))


@inlined
def write_powers(
    line: np.ndarray, width: int, peak: float, scale: float, out: np.ndarray, at: int
) -> float:
    """Write ``2 ** (scale * (line - peak))`` to ``out`` and return their sum."""
    shift, factor, total = splat(peak), splat(scale), splat(0.0)
    for j in range(0, width, LANES):
        power = simd.exp2((load(line, j) - shift) * factor)
        simd.prefetch(out, at + j + 4 * CHUNK)
        store(out, at + j, power)
        total = total + power
    return simd.total(total)


@inlined
def insert_best(
    line: np.ndarray,
    width: int,
    peak: float,
    left: int,
    exact: Unrounded | None,
    indices: np.ndarray,
    values: np.ndarray,
    i: int,
) -> None:
    """Merge a line, whose largest is ``peak``, into row ``i`` of the sorted lists of best columns.

    With ``exact``, a list has ``SPARES`` more places, for those that rounding may have put too low.
    """
    last = values.shape[1] - 1
    cut, margin = (last, np.float32(0)) if exact is None else (last - SPARES, exact.margins[i])
    if peak <= values[i, cut] - margin:
        return
    for j in range(0, width, LANES):
        lanes = simd.greater(load(line, j), splat(values[i, cut] - margin))
        while lanes:
            column = j + simd.lowest_bit(lanes)
            lanes &= lanes - 1
            value, rank, least = line[column], last, values[i, cut] - margin
            if value > least:
                if exact is not None and values[i, last] > least:
                    _free_spares(exact, indices, values, i)
                while rank > 0 and values[i, rank - 1] < value:
                    values[i, rank], indices[i, rank] = values[i, rank - 1], indices[i, rank - 1]
                    rank -= 1
                values[i, rank], indices[i, rank] = value, left + column


@inlined
def _free_spares(exact: Unrounded, indices: np.ndarray, values: np.ndarray, i: int) -> None:
    """Drop the worst of a full list, as float32 ranks them."""
    count, scores = values.shape[1], exact.scores
    for e in range(count):
        scores[e] = dot(exact.rows, i, exact.columns, indices[i, e]) + exact.offset[indices[i, e]]
    for last in range(count - 1, count - 1 - SPARES, -1):
        worst = last
        for e in range(last):
            tied = scores[e] == scores[worst] and indices[i, e] > indices[i, worst]
            if tied or scores[e] < scores[worst]:
                worst = e
        for e in range(worst, last):
            scores[e] = scores[e + 1]
            values[i, e], indices[i, e] = values[i, e + 1], indices[i, e + 1]
        values[i, last] = -np.inf


@inlined
def add_line(
    powers: np.ndarray,
    at: int,
    width: int,
    left: int,
    factor: float,
    weight: float,
    sums: np.ndarray,
    threshold: float,
    row_key: int,
    column_keys: np.ndarray,
    i: int,
    counts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
) -> None:
    """Add ``weight`` times the entries ``factor * powers`` to ``sums``.

    With a ``threshold``, append those that are drawn to row ``i`` of the sample.
    """
    level, share = splat(threshold / factor / 2.0**31), splat(factor * weight)
    for j in range(0, width, LANES):
        simd.prefetch(powers, at + j + 2 * CHUNK)
        power = load(powers, at + j)
        store(sums, j, simd.fma(power, share, load(sums, j)))
        if not threshold:
            continue
        uniform = simd.wrapped_product(column_keys, left + j, row_key | 1)
        lanes = simd.greater(power, uniform * level)
        while lanes and counts[i] < columns.shape[1]:
            column = j + simd.lowest_bit(lanes)
            lanes &= lanes - 1
            columns[i, counts[i]] = left + column
            values[i, counts[i]] = max(simd.load_one(powers, at + column) * factor, threshold)
            counts[i] += 1


@kernel
def scan(
    rows: np.ndarray,
    row_scales: np.ndarray,
    columns: np.ndarray,
    column_scales: np.ndarray,
    offset: np.ndarray,
    scale: float,
    sharpness: float,
    tile: np.ndarray,
    line: np.ndarray,
    exact: Unrounded | None,
    indices: np.ndarray,
    values: np.ndarray,
    log_sums: np.ndarray,
) -> None:
    """Find each row's best columns, and ``log2 sum 2 ** (sharpness * L)``.

    Either is skipped when its output is empty. ``values`` must start at ``-inf``.
    """
    count, band = len(values), len(tile)
    peaks, sums = np.empty(band), np.empty(band)
    for top in range(0, count, band):
        height = min(band, count - top)
        peaks[:], sums[:] = LOWEST, 0.0
        for left in range(0, len(offset), CHUNK):
            width = min(CHUNK, len(offset) - left)
            multiply(rows, row_scales, None, top, height, columns, column_scales, left, width, tile)
            for r in range(height):
                peak = write_logits(tile, r * STRIDE, width, scale, offset, left, line)
                if values.size:
                    insert_best(line, width, peak, left, exact, indices, values, top + r)
                if log_sums.size:
                    # Rounded as in softmax_band, so that a search gives the same from either.
                    total = write_powers(line, width, peak, sharpness, line, 0)
                    if peak > peaks[r]:
                        sums[r] *= np.exp2(sharpness * (peaks[r] - peak))
                        peaks[r] = peak
                    sums[r] += total * np.exp2(sharpness * (peak - peaks[r]))
        if log_sums.size:
            for r in range(height):
                log_sums[top + r] = sharpness * peaks[r] + np.log2(sums[r])


@kernel
def keep(
    rows: np.ndarray,
    row_scales: np.ndarray,
    columns: np.ndarray,
    column_scales: np.ndarray,
    band: int,
    kept: np.ndarray,
) -> None:
    """Write every product to ``kept``, of shape (chunks, padded rows, ``STRIDE``)."""
    for top in range(0, len(row_scales), band):
        height = min(band, len(row_scales) - top)
        for chunk in range(len(kept)):
            left = chunk * CHUNK
            width = min(CHUNK, len(column_scales) - left)
            tile = kept[chunk, top:]
            multiply(rows, row_scales, None, top, height, columns, column_scales, left, width, tile)


@kernel
def softmax_band(
    rows: np.ndarray,
    row_scales: np.ndarray,
    top: int,
    height: int,
    columns: np.ndarray,
    column_scales: np.ndarray,
    kept: np.ndarray,
    offset: np.ndarray,
    sharpness: float,
    tile: np.ndarray,
    line: np.ndarray,
    powers: np.ndarray,
    factors: np.ndarray,
    exact: Unrounded | None,
    indices: np.ndarray,
    values: np.ndarray,
    log_sums: np.ndarray,
) -> None:
    """Compute some rows of the plan as ``powers[chunk, r, :] * factors[chunk, r]``.

    Each tile is exponentiated against its own peak, before the row's sum is known, so that the
    products are needed only once. The last three outputs are those of :func:`scan`.
    """
    chunks, band = factors.shape
    peaks, sums = np.full(height, LOWEST), np.empty((chunks, height))
    for chunk in range(chunks):
        left = chunk * CHUNK
        width = min(CHUNK, len(offset) - left)
        if kept.size:
            tile = kept[chunk, top:]
        else:
            multiply(rows, row_scales, None, top, height, columns, column_scales, left, width, tile)
        for r in range(height):
            peak = write_logits(tile, r * STRIDE, width, 1.0, offset, left, line)
            if values.size:
                insert_best(line, width, peak, left, exact, indices, values, top + r)
            sums[chunk, r] = write_powers(
                line, width, peak, sharpness, powers, (chunk * band + r) * CHUNK
            )
            factors[chunk, r] = peak
            peaks[r] = max(peaks[r], peak)
    totals = np.zeros(height)
    for chunk in range(chunks):
        for r in range(height):
            below = sharpness * (factors[chunk, r] - peaks[r])
            factors[chunk, r] = np.exp2(below) if below > simd.EXP2_FLOOR else 0.0
            totals[r] += factors[chunk, r] * sums[chunk, r]
    for r in range(height):
        log_sums[top + r] = sharpness * peaks[r] + np.log2(totals[r])
    for chunk in range(chunks):
        for r in range(height):
            factors[chunk, r] /= totals[r]


@kernel
def recompute_large(
    rows: np.ndarray,
    columns: np.ndarray,
    offset: np.ndarray,
    sharpness: float,
    large: float,
    powers: np.ndarray,
    factors: np.ndarray,
    log_sums: np.ndarray,
) -> None:
    """Compute the entries of :func:`softmax_band` above ``large`` in float32; normalise again."""
    chunks, totals = len(factors), np.ones(len(rows))
    found, count = np.empty((len(rows) * int(2 / large), 2), np.int64), 0
    # A factor is the largest entry of its line, so few lines need to be read.
    lines, band = np.flatnonzero(factors[:, : len(rows)] > large), factors.shape[1]
    for place, line in enumerate(lines):
        soon = divmod(lines[min(place + 2, len(lines) - 1)], len(rows))
        fetch(powers[soon[0]], soon[1])
        chunk, r = divmod(int(line), len(rows))
        at, level = (chunk * band + r) * CHUNK, splat(large / factors[chunk, r])
        for j in range(0, min(CHUNK, len(offset) - chunk * CHUNK), LANES):
            lanes = simd.greater(load(powers, at + j), level)
            while lanes:
                found[count, 0] = r
                found[count, 1] = chunk * CHUNK + j + simd.lowest_bit(lanes)
                lanes &= lanes - 1
                count += 1
    for entry in range(count):
        fetch(columns, found[min(entry + _AHEAD, count - 1), 1])
        r, column = found[entry, 0], found[entry, 1]
        chunk = column // CHUNK
        at, factor = (chunk * band + r) * CHUNK + column % CHUNK, factors[chunk, r]
        value = np.exp2(sharpness * (dot(rows, r, columns, column) + offset[column]) - log_sums[r])
        totals[r] += value - simd.load_one(powers, at) * factor
        simd.store_one(powers, at, min(value / factor, 2.0))
    for r in range(len(rows)):
        log_sums[r] += np.log2(totals[r])
    for chunk in range(chunks):
        for r in range(len(rows)):
            factors[chunk, r] /= totals[r]


@kernel
def add_columns(
    powers: np.ndarray,
    factors: np.ndarray,
    weights: np.ndarray,
    line: np.ndarray,
    mass: np.ndarray,
    threshold: float,
    row_keys: np.ndarray,
    column_keys: np.ndarray,
    counts: np.ndarray,
    drawn_columns: np.ndarray,
    drawn_values: np.ndarray,
) -> None:
    """Add the weighted rows of a band of the plan to ``mass``; sample them if ``threshold > 0``."""
    chunks, band = factors.shape
    for chunk in range(chunks):
        left = chunk * CHUNK
        width = min(CHUNK, len(mass) - left)
        # Float32 sums run over one panel whatever the band, so the band cannot change the result.
        for top in range(0, len(weights), PANEL):
            line[:] = 0.0
            for r in range(top, min(top + PANEL, len(weights))):
                at, factor = (chunk * band + r) * CHUNK, factors[chunk, r]
                if factor:
                    add_line(
                        powers, at, width, left, factor, weights[r], line, threshold,
                        row_keys[r] if threshold else 0, column_keys, r, counts, drawn_columns,
                        drawn_values,
                    )  # fmt: skip
            for j in range(width):
                mass[left + j] += line[j]


@kernel
def pair_products(
    rows: np.ndarray, columns: np.ndarray, indices: np.ndarray, out: np.ndarray
) -> None:
    """Write ``rows[i] . columns[indices[i, r]]`` for float32 vectors."""
    for i in range(len(indices)):
        for r in range(indices.shape[1]):
            fetch(columns, indices.flat[min(i * indices.shape[1] + r + _AHEAD, indices.size - 1)])
            out[i, r] = dot(rows, i, columns, indices[i, r])
