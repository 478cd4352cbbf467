"""Inner products of packed vectors, one cache-sized tile at a time.

Vectors are packed in panels of shape (depth, 32): one 32-bit word of 32 vectors a line. In single
precision a word is a float32. In half precision it is two int16 coordinates, on a scale of the
vector's own. Those multiply twice as fast, their int32 sum is exact, and the rounding moves a
cosine by about 1e-5, which is less than float16 would.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from hnn_dist.kernels.cpu import simd
from hnn_dist.kernels.cpu.simd import FLOATS, INT, INTS, LANES, kernel

PANEL = 32
CHUNK = 512
"""Columns of a tile."""
STRIDE = CHUNK + LANES
"""Elements between a tile's rows: not a power of two, which would crowd a few cache sets."""

_AVX512 = simd.has_feature("avx512bw")
# The block of sums that stays in registers: 16 of AVX-512's 32, or 8 of AVX2's 16.
_ROWS, _WIDTH = (8, 2 * LANES) if _AVX512 else (4, LANES)

_AHEAD = 2  # words of the next panel that each step asks the memory for

# The product of two norms stays under 2**31, with room for the rounding of every coordinate.
_LARGEST_NORM = 46000.0
_LARGEST_COORDINATE = 32767.0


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
    half, gathered = rows.dtype == types.int32, chosen is not types.none
    kind, accumulate = (INTS, _add_pair_products) if half else (FLOATS, simd.multiply_add)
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
        first_line = in_panel(columns, j)
        sums = {cell: cgutils.alloca_once_value(builder, kind(None)) for cell in cells}
        with cgutils.for_range(builder, depth) as loop:
            _prefetch(builder, moved(moved(columns, ahead), loop.index, _AHEAD))
            for (r, c), cell in sums.items():
                a = repeated(moved(starts[r], loop.index, 1 if gathered else PANEL))
                b = lanes(moved(first_line, loop.index, PANEL), c, kind)
                builder.store(accumulate(builder, a, b, builder.load(cell)), cell)
        for (r, c), cell in sums.items():
            value = builder.load(cell)
            if half:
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


def _add_pair_products(builder: Any, a: Any, b: Any, sums: Any) -> Any:
    """Emit ``sums + a.low * b.low + a.high * b.high``, for lanes that hold two int16 each."""

    def instruction(name: str, a: Any, b: Any) -> Any:
        shorts = ir.VectorType(ir.IntType(16), 2 * a.type.count)
        return simd.call(builder, name, a.type, *(builder.bitcast(v, shorts) for v in (a, b)))

    def part(vector: Any, start: int) -> Any:
        return builder.shuffle_vector(
            vector, vector, ir.VectorType(INT, 8)([*range(start, 16)][:8])
        )

    if _AVX512:  # with VNNI, LLVM fuses this and the addition into one instruction
        products = instruction("llvm.x86.avx512.pmaddw.d.512", a, b)
    elif simd.has_feature("avx2"):
        halves = [instruction("llvm.x86.avx2.pmadd.wd", part(a, s), part(b, s)) for s in (0, 8)]
        products = builder.shuffle_vector(*halves, INTS(list(range(LANES))))
    else:
        bits = INTS([16] * LANES)
        low = builder.mul(*(builder.ashr(builder.shl(v, bits), bits) for v in (a, b)))
        products = builder.add(low, builder.mul(*(builder.ashr(v, bits) for v in (a, b))))
    return builder.add(sums, products)
