"""Inner products of packed vectors, one cache-sized tile at a time.

Vectors are packed in panels of shape (depth, 32): one 32-bit word of 32 vectors a line. In single
precision a word is a float32. In half precision it is two int16 coordinates, on a scale of the
vector's own. Those multiply twice as fast, their int32 sum is exact, and the rounding moves a
cosine by about 1e-5, which is less than float16 would. In int8 a word is four coordinates, which
multiply twice as fast again, and a cosine of d dimensions moves by about ``0.01 / sqrt(d)``.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from hnn_dist.kernels.cpu import dots, simd
from hnn_dist.kernels.cpu.simd import (
    FLOATS,
    INT,
    INTS,
    LANES,
    inlined,
    kernel,
    load,
    nonallocating_kernel,
    splat,
    store,
)

PANEL = 32
CHUNK = 512
"""Columns of a tile."""
STRIDE = CHUNK + LANES
"""Elements between a tile's rows: not a power of two, which would crowd a few cache sets."""

# The block of sums that stays in registers: 16 of AVX-512's or NEON's 32, or 8 of AVX2's 16.
_ROWS, _WIDTH = (8, 2 * LANES) if simd.has_feature("avx512bw") else (4, LANES)

_AHEAD = 2  # words of the next panel that each step asks the memory for
_LINE = 64
_LAST_LANES = np.array([0, 1], np.float32).repeat(LANES)

# The product of two norms stays under 2**31, with room for the rounding of every coordinate.
_LARGEST_NORM = 46000.0
_LARGEST_COORDINATE = 32767.0
_WHOLE = 1.5 * 2**23  # float32 rounds a sum with this to a whole number


@kernel
def pack_single(vectors: np.ndarray, panels: np.ndarray, scales: np.ndarray) -> None:
    """Fill zeroed float32 ``panels`` of shape (count, depth, 32)."""
    for i in range(len(vectors)):
        scales[i] = 1.0
        for k in range(vectors.shape[1]):
            panels[i // PANEL, k, i % PANEL] = vectors[i, k]


@kernel
def pack_half(vectors: np.ndarray, panels: np.ndarray, scales: np.ndarray) -> None:
    """Fill zeroed int16 ``panels`` of shape (count, depth, 32, 2)."""
    for i in range(len(vectors)):
        square, peak = 0.0, 0.0
        for k in range(vectors.shape[1]):
            value = np.float64(vectors[i, k])
            square += value * value
            peak = max(peak, abs(value))
        scales[i] = max(np.sqrt(square) / _LARGEST_NORM, peak / _LARGEST_COORDINATE, 1e-30)
        inverse = 1.0 / scales[i]
        for k in range(vectors.shape[1]):
            panels[i // PANEL, k // 2, i % PANEL, k % 2] = np.rint(vectors[i, k] * inverse)


@kernel
def pack_int8(
    vectors: np.ndarray, signs: np.ndarray, panels: np.ndarray, scales: np.ndarray
) -> None:
    """Fill uint32 ``panels`` of shape (count, depth, 32). The last word undoes ``dots.EXCESS``.

    All vectors are turned alike, by random ``signs`` and Hadamard transforms, so that no coordinate
    is much larger than the others. Each one's scale leaves its rounding error at right angles to
    it, and so small in just the products that are large.
    """
    width = 4 * (panels.shape[1] - 1)
    lanes, sums = np.empty((width, LANES), np.float32), np.empty(LANES, np.float32)
    for first in range(0, len(vectors), LANES):
        lanes[:] = 0.0
        for i in range(min(LANES, len(vectors) - first)):
            for k in range(vectors.shape[1]):
                lanes[k, i] = vectors[first + i, k]
        for turn in range(len(signs)):
            _hadamard(lanes, signs[turn], turn % 2 * (width - signs.shape[1]))
        peak, square, along, total = splat(1e-30), splat(1e-30), splat(1e-30), splat(0.0)
        for at in range(0, lanes.size, LANES):
            peak = simd.maximum(simd.maximum(load(lanes, at), splat(0.0) - load(lanes, at)), peak)
        inverse = splat(127.0) / peak
        for at in range(0, lanes.size, LANES):
            value = load(lanes, at) * inverse
            code = value + splat(_WHOLE) - splat(_WHOLE)
            square, along, total = square + value * value, along + value * code, total + code
            store(lanes, at, code)
        store(scales, first, square / along / inverse)
        store(sums, 0, total)
        words, lane = panels[first // PANEL], first % PANEL
        for k in range(0, width, 4):
            for i in range(LANES):
                word = np.int64(0)
                for place in range(4):
                    word |= (np.int32(lanes[k + place, i]) & 255) << 8 * place
                words[k // 4, lane + i] = word
        for i in range(LANES):
            words[-1, lane + i] = -dots.EXCESS * np.int32(sums[i])


@inlined
def _hadamard(lanes: np.ndarray, signs: np.ndarray, start: int) -> None:
    """Scale ``lanes[start:]`` by a power of two of ``signs``, and take their Hadamard transform."""
    for k in range(len(signs)):
        store(lanes, (start + k) * LANES, load(lanes, (start + k) * LANES) * splat(signs[k]))
    step = 1
    while step < len(signs):
        for k in range(len(signs) // 2):
            low = (start + k + (k & -step)) * LANES
            a, b = load(lanes, low), load(lanes, low + step * LANES)
            store(lanes, low, a + b)
            store(lanes, low + step * LANES, a - b)
        step *= 2


@inlined
def fetch(vectors: np.ndarray, row: int) -> None:
    """Start bringing a row into the cache."""
    for k in range(0, vectors.shape[1], _LINE // vectors.itemsize):
        simd.prefetch(vectors, row * vectors.shape[1] + k)


@inlined
def dot(rows: np.ndarray, i: int, columns: np.ndarray, j: int) -> np.float32:
    """Return ``rows[i] . columns[j]``, for float32 vectors that are not packed."""
    depth, total = rows.shape[1], np.float32(0)
    if depth < LANES:
        for k in range(depth):
            total += rows[i, k] * columns[j, k]
        return total
    # The last lanes overlap the others, where a loop over the remainder would take as long again.
    a, b, rest = i * depth, j * depth, depth % LANES
    last = load(rows, a + depth - LANES) * load(_LAST_LANES, rest)
    even, odd = last * load(columns, b + depth - LANES), splat(0.0)
    for k in range(0, depth - rest, LANES):
        even, odd = odd, simd.fma(load(rows, a + k), load(columns, b + k), even)
    return simd.total(even + odd)


@nonallocating_kernel
def multiply(
    rows: np.ndarray,
    row_scales: np.ndarray,
    chosen: np.ndarray | None,
    top: int,
    height: int,
    columns: np.ndarray,
    column_scales: np.ndarray,
    left: int,
    width: int,
    tile: np.ndarray,
) -> None:
    """Write the products of ``height`` rows from ``top`` and ``width`` columns from ``left``.

    With ``chosen``, the rows are ``rows[chosen[top:]]`` of a plain (count, depth) array of words,
    and ``chosen`` must stay valid for a panel beyond the last of them. The tile has ``STRIDE``
    elements a row, and room for whole panels.
    """
    depth = columns.shape[1]
    for j in range(left, left + width, _WIDTH):  # these columns stay in the first-level cache
        ahead = (j // PANEL + 1) * depth * PANEL
        for i in range(top, top + height, _ROWS):
            at = (i - top) * STRIDE + j - left
            _block(rows, row_scales, chosen, i, columns, column_scales, j, depth, ahead, tile, at)
            ahead += depth * _AHEAD


@intrinsic
def _block(
    typing: Any,
    rows: Any,
    row_scales: Any,
    chosen: Any,
    i: Any,
    columns: Any,
    column_scales: Any,
    j: Any,
    depth: Any,
    ahead: Any,
    tile: Any,
    at: Any,
) -> Any:
    """Multiply ``_ROWS`` rows by ``_WIDTH`` columns, with every sum in a register."""
    int8, gathered = rows.dtype == types.uint32, chosen is not types.none
    kind, accumulate = {
        types.float32: (FLOATS, simd.multiply_add),
        types.int32: (INTS, dots.add_int16_products),
        types.uint32: (INTS, dots.add_int8_products),
    }[rows.dtype]
    cells = [(r, c) for r in range(_ROWS) for c in range(0, _WIDTH, LANES)]

    def emit(builder: Any, *args: Any) -> None:
        rows, row_scales, chosen, i, columns, column_scales, j, depth, ahead, tile, at = args
        number = depth.type

        def moved(pointer: Any, step: Any, times: int = 1) -> Any:
            step = number(step) if isinstance(step, int) else step
            return builder.gep(pointer, [builder.mul(step, number(times))])

        def in_panel(panels: Any, index: Any) -> Any:
            lane = builder.and_(index, number(PANEL - 1))
            return moved(moved(panels, builder.mul(builder.sub(index, lane), depth)), lane)

        def repeated(pointer: Any) -> Any:
            return simd.broadcast(builder, builder.load(pointer))

        def lanes(pointer: Any, at: int, kind: Any) -> Any:
            return builder.load(simd.lanes_at(builder, pointer, number(at), kind), align=4)

        which = [builder.add(i, number(r)) for r in range(_ROWS)]
        if gathered:
            which = [builder.sext(builder.load(moved(chosen, each)), number) for each in which]
            starts = [moved(rows, builder.mul(each, depth)) for each in which]
        else:
            starts = [moved(in_panel(rows, i), r) for r in range(_ROWS)]
        first_line, steps = in_panel(columns, j), builder.sub(depth, number(int(int8)))

        def word(r: int, index: Any) -> Any:
            return repeated(moved(starts[r], index, 1 if gathered else PANEL))

        sums = {
            (r, c): cgutils.alloca_once_value(builder, word(r, steps) if int8 else kind(None))
            for r, c in cells
        }
        with cgutils.for_range(builder, steps) as loop:
            _prefetch(builder, moved(moved(columns, ahead), loop.index, _AHEAD))
            for (r, c), cell in sums.items():
                a, b = word(r, loop.index), lanes(moved(first_line, loop.index, PANEL), c, kind)
                builder.store(accumulate(builder, a, b, builder.load(cell)), cell)
        for (r, c), cell in sums.items():
            value = builder.load(cell)
            if kind is INTS:
                scales = (
                    repeated(moved(row_scales, which[r])),
                    lanes(moved(column_scales, j), c, FLOATS),
                )
                value = builder.fmul(builder.sitofp(value, FLOATS), builder.fmul(*scales))
            place = simd.lanes_at(builder, moved(tile, at), number(r * STRIDE + c))
            builder.store(value, place, align=4)

    n = types.intp
    signature = (rows, row_scales, chosen, n, columns, column_scales, n, n, n, tile, n)
    return simd.emits(types.void, signature, emit)


def _prefetch(builder: Any, pointer: Any) -> None:
    address = builder.bitcast(pointer, cgutils.voidptr_t)
    simd.call(builder, "llvm.prefetch.p0", ir.VoidType(), address, INT(0), INT(2), INT(1))
