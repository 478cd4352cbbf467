"""Compiled products with C-contiguous float32 panels whose width is a multiple of 16.

Each keeps its sums in vector registers, and writes them once. The sparse product is bound by
fetching rows of the panel, which are whole cache lines, and the dense ones by arithmetic.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import carray

from hnn_dist.kernels.cpu.simd import LANES, floats_at, fma, kernel, load, prefetch, splat, store

_TILE = 8
_RUN = 128  # rows that meet every panel in turn, and so stay in the first-level cache
_RUNS_IN_SINGLE = 16  # runs whose inner products are summed in float32
_AHEAD = 4  # floats that a step of a tile uses up, at 32 columns


@kernel
def add_sparse_product(
    out: np.ndarray, starts: np.ndarray, columns: np.ndarray, values: np.ndarray, panel: np.ndarray
) -> None:
    """Add the product of compressed sparse rows and ``panel`` to ``out``.

    No array is sliced for a row: counting its references would cost as much as 30 entries.
    """
    width = panel.shape[1]
    for row in range(len(out)):
        entries = range(np.uint64(starts[row]), np.uint64(starts[row + 1]))
        if starts[row] == starts[row + 1]:
            continue
        for lane in range(0, width - LANES, 2 * LANES):
            a = b = splat(0.0)
            for entry in entries:
                at, x = columns[entry] * width + lane, splat(values[entry])
                a, b = fma(x, load(panel, at), a), fma(x, load(panel, at + LANES), b)
            _add(out, row * width + lane, a)
            _add(out, row * width + lane + LANES, b)
        if width % (2 * LANES):
            a, lane = splat(0.0), width - LANES
            for entry in entries:
                a = fma(splat(values[entry]), load(panel, columns[entry] * width + lane), a)
            _add(out, row * width + lane, a)


@kernel
def add_sparse_product_of_any_panel(
    out: np.ndarray, starts: np.ndarray, columns: np.ndarray, values: np.ndarray, panel: np.ndarray
) -> None:
    """Do the same for a panel of any type and width, with the sums in the first-level cache."""
    sums = np.empty(panel.shape[1], panel.dtype)
    for row in range(len(out)):
        sums[:] = 0
        for entry in range(starts[row], starts[row + 1]):
            value, column = values[entry], np.uint64(columns[entry])
            for lane in range(len(sums)):
                sums[lane] += value * panel[column, lane]
        for lane in range(len(sums)):
            out[row, lane] += sums[lane]


def add_combination(out: np.ndarray, panels: Sequence[np.ndarray], factors: np.ndarray) -> None:
    """Add ``hstack(panels) @ factors`` to ``out``."""
    _add_combination(out, _locate(panels), factors)


def inner_products(panels: Sequence[np.ndarray], other: np.ndarray) -> np.ndarray:
    """Return ``hstack(panels).T @ other``, in float64."""
    return _inner_products(_locate([*panels, other]), len(other))


def _locate(panels: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([(panel.ctypes.data, panel.shape[1]) for panel in panels], np.intp)


@kernel
def _add_combination(out: np.ndarray, panels: np.ndarray, factors: np.ndarray) -> None:
    width, whole = out.shape[1], len(out) - len(out) % _TILE
    for first in range(0, len(out), _RUN):
        stop, done = min(first + _RUN, len(out)), 0
        for index in range(len(panels)):
            left, depth = floats_at(panels[index, 0]), panels[index, 1]
            ahead = _next_run(panels, index, first)
            for row in range(first, min(stop, whole), _TILE):
                for lane in range(0, width, LANES):
                    sums = _tile(
                        left, row * depth, depth, 1, factors, done * width + lane, depth, ahead
                    )
                    _add_tile(out, row * width + lane, sums)
                    ahead = _later(ahead, depth)
            for row in range(max(first, whole), stop):
                for k in range(depth):
                    for column in range(width):
                        out[row, column] += left[row * depth + k] * factors[done + k, column]
            done += depth


@kernel
def _inner_products(panels: np.ndarray, height: int) -> np.ndarray:
    """The last panel is the one that all the others multiply."""
    width = panels[-1, 1]
    other = carray(floats_at(panels[-1, 0]), (height, width))
    total = np.zeros((panels[:-1, 1].sum(), width), np.float64)
    part = np.zeros(total.shape, np.float32)
    for first in range(0, height, _RUN):
        rows, done = min(_RUN, height - first), 0
        for index in range(len(panels) - 1):
            left, depth = floats_at(panels[index, 0]), panels[index, 1]
            ahead = _next_run(panels[:-1], index, first)
            for column in range(0, depth, _TILE):
                for lane in range(0, width, LANES):
                    start, at = first * depth + column, first * width + lane
                    sums = _tile(left, start, 1, depth, other, at, rows, ahead)
                    _add_tile(part, (done + column) * width + lane, sums)
                    ahead = _later(ahead, rows)
            done += depth
        if first % (_RUNS_IN_SINGLE * _RUN) == 0 or first + rows == height:
            total += part
            part[:] = 0
    return total


@kernel
def _next_run(panels: np.ndarray, index: int, first: int) -> int:
    """Return the address of the rows that are read after those of panel ``index`` at ``first``."""
    if index + 1 == len(panels):
        index, first = -1, first + _RUN
    return panels[index + 1, 0] + 4 * first * panels[index + 1, 1]


@kernel
def _later(address: int, steps: int) -> int:
    return address + 4 * _AHEAD * steps


@kernel
def _tile(
    left: Any,
    start: int,
    across: int,
    along: int,
    right: np.ndarray,
    at: int,
    count: int,
    ahead: int,
) -> Any:
    """Return ``sum_k left[start + i * across + k * along] * right[k]`` for i = 0 to 7.

    ``right[k]`` is the vector that starts ``k`` rows after element ``at``. Meanwhile the memory
    at the address ``ahead`` is fetched, since the hardware cannot foresee a jump to another panel.
    """
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = splat(0.0)
    for k in range(count):
        prefetch(floats_at(ahead), _AHEAD * k)
        x, i = load(right, at + k * right.shape[1]), start + k * along
        s0 = fma(splat(left[i]), x, s0)
        s1 = fma(splat(left[i + across]), x, s1)
        s2 = fma(splat(left[i + 2 * across]), x, s2)
        s3 = fma(splat(left[i + 3 * across]), x, s3)
        s4 = fma(splat(left[i + 4 * across]), x, s4)
        s5 = fma(splat(left[i + 5 * across]), x, s5)
        s6 = fma(splat(left[i + 6 * across]), x, s6)
        s7 = fma(splat(left[i + 7 * across]), x, s7)
    return s0, s1, s2, s3, s4, s5, s6, s7


@kernel
def _add_tile(out: np.ndarray, at: int, sums: Any) -> None:
    for row in range(_TILE):
        _add(out, at + row * out.shape[1], sums[row])


@kernel
def _add(out: np.ndarray, at: int, vector: Any) -> None:
    store(out, at, load(out, at) + vector)
