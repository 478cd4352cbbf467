"""Compiled products with C-contiguous float32 panels whose width is a multiple of 16.

Each keeps its sums in vector registers, 32 columns at a time, and writes them once. A last 16
columns are computed twice over and written once. The sparse product is bound by the bandwidth of
the second-level cache, from which it fetches rows of the panel, and the dense ones by arithmetic.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray
from numba.core import types
from numba.extending import intrinsic

from hnn_dist.kernels.cpu import simd
from hnn_dist.kernels.cpu.simd import (
    LANES,
    floats_at,
    fma,
    inlined,
    kernel,
    load,
    prefetch,
    splat,
    store,
)

_TILE = 8
_RUN = 128  # rows that meet every panel in turn, and so stay in the first-level cache
_RUNS_IN_SINGLE = 16  # runs whose inner products are summed in float32
_AHEAD = 8  # floats that a step of a tile uses up, at 32 columns
_ENTRIES_AHEAD = 48  # between asking for a row of the panel and reading it

_HALVES = ir.VectorType(ir.HalfType(), LANES)


@intrinsic
def _load_floats(typing: Any, array: Any, at: Any) -> Any:
    """Return 16 elements of a float32 array, or of a float16 one that is viewed as uint16."""

    def emit(builder: Any, pointer: Any, at: Any) -> Any:
        if array.dtype == types.float32:
            return builder.load(simd.lanes_at(builder, pointer, at), align=4)
        halves = builder.load(simd.lanes_at(builder, pointer, at, _HALVES), align=2)
        return builder.fpext(halves, simd.FLOATS)

    return simd.emits(simd.vector, (array, types.intp), emit)


@intrinsic
def _store_halves(typing: Any, array: Any, at: Any, value: Any) -> Any:
    def emit(builder: Any, pointer: Any, at: Any, value: Any) -> None:
        halves = builder.fptrunc(value, _HALVES)
        builder.store(halves, simd.lanes_at(builder, pointer, at, _HALVES), align=2)

    return simd.emits(types.void, (array, types.intp, simd.vector), emit)


@kernel
def largest_magnitude(panel: np.ndarray) -> float:
    highest = lowest = splat(0.0)
    for at in range(0, panel.size, LANES):
        x = load(panel, at)
        highest, lowest = simd.maximum(x, highest), simd.maximum(splat(0.0) - x, lowest)
    return simd.largest(simd.maximum(highest, lowest))


@kernel
def round_to_half(out: np.ndarray, panel: np.ndarray, scale: float) -> None:
    """Write ``scale * panel`` as float16, into an array of uint16."""
    for at in range(0, panel.size, LANES):
        _store_halves(out, at, splat(scale) * load(panel, at))


@kernel
def add_sparse_product(
    out: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    panel: np.ndarray,
    unit: float,
    overwrite: bool,
) -> None:
    """Add compressed sparse rows times ``unit * panel`` to ``out``, or ``overwrite`` that.

    The panel is float32, or float16 viewed as uint16.
    """
    matrix, width = (starts, columns, values), panel.shape[1]
    if width == 2 * LANES:  # the usual width, compiled as a constant
        _sparse_lanes(out, matrix, panel, unit, overwrite, (2 * LANES, 0, LANES))
        return
    for lane in range(0, width, 2 * LANES):
        _sparse_lanes(out, matrix, panel, unit, overwrite, (width, lane, _second(lane, width)))


@inlined
def _sparse_lanes(
    out: np.ndarray, matrix: Any, panel: np.ndarray, unit: float, overwrite: bool, lanes: Any
) -> None:
    """Do that for two vectors of each row, where ``lanes`` is the width and their columns.

    Two entries are summed apart, since one sum would wait out each multiply-add's latency. No
    array is sliced for a row: counting its references would cost as much as 30 entries.
    """
    (starts, columns, values), (width, low, high), zero = matrix, lanes, splat(0.0)
    for row in range(len(out)):
        first, stop = np.intp(starts[row]), np.intp(starts[row + 1])
        if first == stop and not overwrite:
            continue
        fours = stop - (stop - first) % 4
        a = b = zero, zero
        for entry in range(first, fours, 4):
            if panel.itemsize == 2:  # wider rows fill the caches' queues without this
                coming = min(entry + _ENTRIES_AHEAD, len(columns) - 4)
                for later in range(4):
                    prefetch(panel, columns[np.uint64(coming + later)] * width + low)
            for later in range(0, 4, 2):
                a = _plus_entry(a, columns, values, entry + later, panel, lanes)
                b = _plus_entry(b, columns, values, entry + later + 1, panel, lanes)
        for entry in range(fours, stop):
            a = _plus_entry(a, columns, values, entry, panel, lanes)
        x, y, at = splat(unit) * (a[0] + b[0]), splat(unit) * (a[1] + b[1]), row * width
        if not overwrite:
            x, y = x + load(out, at + low), y + load(out, at + high)
        store(out, at + low, x)
        store(out, at + high, y)


@inlined
def _plus_entry(
    sums: Any, columns: np.ndarray, values: np.ndarray, entry: int, panel: np.ndarray, lanes: Any
) -> Any:
    width, low, high = lanes
    at, value = columns[np.uint64(entry)] * width, splat(values[np.uint64(entry)])
    x, y = _load_floats(panel, at + low), _load_floats(panel, at + high)
    return fma(value, x, sums[0]), fma(value, y, sums[1])


@inlined
def _second(lane: int, width: int) -> int:
    """Return the column of the vector after that at ``lane``, or ``lane`` if there is none."""
    return min(lane + LANES, width - LANES)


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


def add_combination(
    out: np.ndarray, panels: Sequence[np.ndarray], factors: np.ndarray, overwrite: bool
) -> None:
    """Add ``hstack(panels) @ factors`` to ``out``, or ``overwrite`` that."""
    _add_combination(out, _locate(panels), factors, overwrite)


def inner_products(panels: Sequence[np.ndarray], other: np.ndarray) -> np.ndarray:
    """Return ``hstack(panels).T @ other``, in float64."""
    return _inner_products(_locate([*panels, other]), len(other))


def _locate(panels: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([(panel.ctypes.data, panel.shape[1]) for panel in panels], np.intp)


@kernel
def _add_combination(
    out: np.ndarray, panels: np.ndarray, factors: np.ndarray, overwrite: bool
) -> None:
    width, whole = out.shape[1], len(out) - len(out) % _TILE
    for first in range(0, len(out), _RUN):
        stop, done = min(first + _RUN, len(out)), 0
        if overwrite:
            for at in range(first * width, stop * width, LANES):
                store(out, at, splat(0.0))
        for index in range(len(panels)):
            left, depth = floats_at(panels[index, 0]), panels[index, 1]
            for lane in range(0, width, 2 * LANES):
                ahead = _next_run(panels, index, first)
                for row in range(first, min(stop, whole), _TILE):
                    tile = left, row * depth, depth, 1
                    _add_tile(out, row, lane, tile, factors, done, depth, ahead)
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
                for lane in range(0, width, 2 * LANES):
                    tile = left, first * depth + column, 1, depth
                    _add_tile(part, done + column, lane, tile, other, first, rows, ahead)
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


@inlined
def _add_tile(
    out: np.ndarray,
    row: int,
    lane: int,
    tile: Any,
    right: np.ndarray,
    first: int,
    count: int,
    ahead: int,
) -> None:
    """Add a product of 8 rows and up to 32 columns to ``out``, from ``out[row, lane]`` on.

    Its row ``i`` is the sum of ``left[start + i * across + k * along] * right[first + k, lane:]``
    over ``k`` below ``count``, where ``tile`` is ``(left, start, across, along)``. Meanwhile the
    memory at ``ahead`` is fetched, since the hardware cannot foresee a jump to another panel.
    """
    (left, start, across, along), width, zero = tile, out.shape[1], splat(0.0)
    second = _second(lane, width)
    low = high = zero, zero, zero, zero, zero, zero, zero, zero
    for k in range(count):
        prefetch(floats_at(ahead), _AHEAD * k)
        at, i = (first + k) * width, start + k * along
        low = _plus_column(low, left, i, across, load(right, at + lane))
        high = _plus_column(high, left, i, across, load(right, at + second))
    _add_rows(out, row * width + lane, low)
    if second > lane:
        _add_rows(out, row * width + second, high)


@inlined
def _plus_column(sums: Any, left: Any, i: int, across: int, x: Any) -> Any:
    return (
        fma(splat(left[i]), x, sums[0]),
        fma(splat(left[i + across]), x, sums[1]),
        fma(splat(left[i + 2 * across]), x, sums[2]),
        fma(splat(left[i + 3 * across]), x, sums[3]),
        fma(splat(left[i + 4 * across]), x, sums[4]),
        fma(splat(left[i + 5 * across]), x, sums[5]),
        fma(splat(left[i + 6 * across]), x, sums[6]),
        fma(splat(left[i + 7 * across]), x, sums[7]),
    )


@inlined
def _add_rows(out: np.ndarray, at: int, sums: Any) -> None:
    for row in range(_TILE):
        place = at + row * out.shape[1]
        store(out, place, load(out, place) + sums[row])
