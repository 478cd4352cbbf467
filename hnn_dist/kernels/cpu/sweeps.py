"""Reductions fused with the products: a tile is used up while it is still in the cache.

Logits are in base 2 here. Offsets are padded to whole panels with ``-inf``.
"""

import numpy as np

from hnn_dist.kernels.cpu import simd
from hnn_dist.kernels.cpu.products import CHUNK, PANEL, STRIDE, multiply
from hnn_dist.kernels.cpu.simd import LANES, inlined, kernel, load, splat, store

LOWEST = float(np.finfo(np.float32).min)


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
        store(out, at + j, power)
        total = total + power
    return simd.total(total)


@inlined
def insert_best(
    line: np.ndarray, width: int, left: int, indices: np.ndarray, values: np.ndarray, i: int
) -> None:
    """Merge a line into row ``i`` of the sorted lists of best columns."""
    last = values.shape[1] - 1
    for j in range(0, width, LANES):
        lanes = simd.greater(load(line, j), splat(values[i, last]))
        while lanes:
            column = j + simd.lowest_bit(lanes)
            lanes &= lanes - 1
            value, rank = line[column], last
            if value > values[i, last]:
                while rank > 0 and values[i, rank - 1] < value:
                    values[i, rank], indices[i, rank] = values[i, rank - 1], indices[i, rank - 1]
                    rank -= 1
                values[i, rank], indices[i, rank] = value, left + column


@inlined
def draw_line(
    powers: np.ndarray,
    at: int,
    width: int,
    left: int,
    factor: float,
    threshold: float,
    row_key: int,
    column_keys: np.ndarray,
    i: int,
    counts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
) -> None:
    """Append the drawn entries of ``factor * powers`` to row ``i`` of the sample."""
    level = splat(threshold / factor / 2.0**31)
    for j in range(0, width, LANES):
        uniform = simd.wrapped_product(column_keys, left + j, row_key | 1)
        lanes = simd.greater(load(powers, at + j), uniform * level)
        while lanes and counts[i] < columns.shape[1]:
            column = j + simd.lowest_bit(lanes)
            lanes &= lanes - 1
            columns[i, counts[i]] = left + column
            values[i, counts[i]] = max(powers.flat[at + column] * factor, threshold)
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
                if values.size and peak > values[top + r, -1]:
                    insert_best(line, width, left, indices, values, top + r)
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
            if values.size and peak > values[top + r, -1]:
                insert_best(line, width, left, indices, values, top + r)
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
                if factor == 0.0:
                    continue
                weight = splat(factor * weights[r])
                for j in range(0, width, LANES):
                    store(line, j, simd.fma(load(powers, at + j), weight, load(line, j)))
                if threshold:
                    draw_line(
                        powers, at, width, left, factor, threshold, row_keys[r], column_keys,
                        r, counts, drawn_columns, drawn_values,
                    )  # fmt: skip
            for j in range(width):
                mass[left + j] += line[j]


@kernel
def pair_products(
    rows: np.ndarray, columns: np.ndarray, indices: np.ndarray, out: np.ndarray
) -> None:
    """Write ``rows[i] . columns[indices[i, r]]`` for float32 vectors."""
    depth = rows.shape[1]
    whole = depth - depth % LANES
    for i in range(len(indices)):
        for r in range(indices.shape[1]):
            j, sums = indices[i, r], splat(0.0)
            for k in range(0, whole, LANES):
                sums = simd.fma(load(rows, i * depth + k), load(columns, j * depth + k), sums)
            product = simd.total(sums)
            for k in range(whole, depth):
                product += rows[i, k] * columns[j, k]
            out[i, r] = product
