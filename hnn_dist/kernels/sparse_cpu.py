"""Compiled products with C-contiguous float32 panels whose width is a multiple of 16.

Each keeps its sums in eight vector registers, which is enough to hide the latency of a fused
multiply-add, and writes them once.
"""

from typing import Any

import numpy as np

from hnn_dist.kernels.cpu.simd import LANES, fma, kernel, load, splat, store

_TILE = 8
_RUN = 128  # rows whose sum is taken in float32, and which stay in the first-level cache


@kernel
def add_sparse_product(
    out: np.ndarray, starts: np.ndarray, columns: np.ndarray, values: np.ndarray, panel: np.ndarray
) -> None:
    """Add the product of compressed sparse rows and ``panel`` to ``out``."""
    width = panel.shape[1]
    for row in range(len(out)):
        first, stop = starts[row], starts[row + 1]
        if first == stop:
            continue
        row_columns, row_values = columns[first:stop], values[first:stop]
        for lane in range(0, width - LANES, 2 * LANES):
            _add_two_strips(out, row * width + lane, row_columns, row_values, panel, lane)
        if width % (2 * LANES):
            lane = width - LANES
            _add_strip(out, row * width + lane, row_columns, row_values, panel, lane)


@kernel
def _add_two_strips(
    out: np.ndarray, at: int, columns: np.ndarray, values: np.ndarray, panel: np.ndarray, lane: int
) -> None:
    width = panel.shape[1]
    a = b = c = d = splat(0.0)
    for k in range(len(columns) // 2):
        even, odd = columns[2 * k] * width + lane, columns[2 * k + 1] * width + lane
        x, y = splat(values[2 * k]), splat(values[2 * k + 1])
        a, b = fma(x, load(panel, even), a), fma(x, load(panel, even + LANES), b)
        c, d = fma(y, load(panel, odd), c), fma(y, load(panel, odd + LANES), d)
    if len(columns) % 2:
        last, x = columns[-1] * width + lane, splat(values[-1])
        a, b = fma(x, load(panel, last), a), fma(x, load(panel, last + LANES), b)
    _add(out, at, a + c)
    _add(out, at + LANES, b + d)


@kernel
def _add_strip(
    out: np.ndarray, at: int, columns: np.ndarray, values: np.ndarray, panel: np.ndarray, lane: int
) -> None:
    width = panel.shape[1]
    a = b = splat(0.0)
    for k in range(len(columns) // 2):
        a = fma(splat(values[2 * k]), load(panel, columns[2 * k] * width + lane), a)
        b = fma(splat(values[2 * k + 1]), load(panel, columns[2 * k + 1] * width + lane), b)
    if len(columns) % 2:
        a = fma(splat(values[-1]), load(panel, columns[-1] * width + lane), a)
    _add(out, at, a + b)


@kernel
def add_dense_product(out: np.ndarray, panel: np.ndarray, factor: np.ndarray) -> None:
    """Add ``panel @ factor`` to ``out``."""
    depth, width = factor.shape
    whole = len(out) - len(out) % _TILE
    left = panel.reshape(-1)
    for row in range(0, whole, _TILE):
        for lane in range(0, width, LANES):
            sums = _tile(left, row * depth, depth, 1, factor, lane, depth)
            _add_tile(out, row * width + lane, sums)
    for row in range(whole, len(out)):
        for k in range(depth):
            for column in range(width):
                out[row, column] += panel[row, k] * factor[k, column]


@kernel
def inner_products(panel: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return ``panel.T @ other``, in float64."""
    depth, width = panel.shape[1], other.shape[1]
    total = np.zeros(depth * width, np.float64)
    part = np.zeros((depth, width), np.float32)
    left, flat = panel.reshape(-1), part.reshape(-1)
    for first in range(0, len(panel), _RUN):
        rows = min(_RUN, len(panel) - first)
        for column in range(0, depth, _TILE):
            for lane in range(0, width, LANES):
                at = first * width + lane
                sums = _tile(left, first * depth + column, 1, depth, other, at, rows)
                _add_tile(part, column * width + lane, sums)
        for index in range(len(flat)):
            total[index] += flat[index]
            flat[index] = 0
    return total.reshape(depth, width)


@kernel
def _tile(
    left: np.ndarray, start: int, across: int, along: int, right: np.ndarray, at: int, count: int
) -> Any:
    """Return ``sum_k left[start + i * across + k * along] * right[k]`` for i = 0 to 7.

    ``right[k]`` is the vector that starts ``k`` rows after element ``at``.
    """
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = splat(0.0)
    for k in range(count):
        x, i = load(right, at + k * right.shape[1]), start + k * along
        s0 = fma(_lanes(left, i), x, s0)
        s1 = fma(_lanes(left, i + across), x, s1)
        s2 = fma(_lanes(left, i + 2 * across), x, s2)
        s3 = fma(_lanes(left, i + 3 * across), x, s3)
        s4 = fma(_lanes(left, i + 4 * across), x, s4)
        s5 = fma(_lanes(left, i + 5 * across), x, s5)
        s6 = fma(_lanes(left, i + 6 * across), x, s6)
        s7 = fma(_lanes(left, i + 7 * across), x, s7)
    return s0, s1, s2, s3, s4, s5, s6, s7


@kernel
def _lanes(array: np.ndarray, index: int) -> Any:
    return splat(array[np.uint64(index)])  # unsigned, so that Numba adds no test for wrapping


@kernel
def _add_tile(out: np.ndarray, at: int, sums: Any) -> None:
    for row in range(_TILE):
        _add(out, at + row * out.shape[1], sums[row])


@kernel
def _add(out: np.ndarray, at: int, vector: Any) -> None:
    store(out, at, load(out, at) + vector)
