"""Probes of inverted lists on the fused CPU sweeps. The products read each query where it lies."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hnn_dist.kernels.cpu import simd
from hnn_dist.kernels.cpu.fused import BAND, LN2, Sampler, operand, pad, scratch
from hnn_dist.kernels.cpu.probes import choose_lists
from hnn_dist.kernels.cpu.products import CHUNK, PANEL, STRIDE, multiply
from hnn_dist.kernels.cpu.simd import LANES, kernel, load, splat, store
from hnn_dist.kernels.cpu.sweeps import LOWEST, draw_line, insert_best, write_logits, write_powers
from hnn_dist.kernels.inverted_lists import Chosen, ListKernels, ProbeCounts, Probes
from hnn_dist.kernels.tiles import Packed, SampleSpec, SparseRows


@dataclass(frozen=True)
class FusedListKernels(ListKernels):
    """Half and single precision on the CPU."""

    def choose(
        self,
        rows: Packed,
        centres: np.ndarray,
        lift: np.ndarray,
        nprobe: ProbeCounts,
        row_keys: np.ndarray,
        list_keys: np.ndarray,
    ) -> Iterator[Chosen]:
        if nprobe.total >= len(centres):
            return super().choose(rows, centres, lift, nprobe, row_keys, list_keys)
        return choose_lists(rows, self.tiles.pack(centres), lift, nprobe, row_keys, list_keys)

    def scan(
        self,
        rows: Packed,
        columns: Packed,
        probes: Probes,
        offset: np.ndarray,
        k: int,
        scale: float,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        indices, values, peaks, sums = _scanned(
            _operands(rows, columns, probes, offset), len(rows), k, scale
        )
        with np.errstate(divide="ignore"):
            return indices, values, scale * peaks + np.log(sums)

    def column_mass(
        self,
        rows: Packed,
        columns: Packed,
        probes: Probes,
        offset: np.ndarray,
        scale: float,
        weights: np.ndarray,
        draw: SampleSpec | None = None,
        log_sums: np.ndarray | None = None,
    ) -> tuple[np.ndarray, SparseRows | None]:
        operands, everyone = _operands(rows, columns, probes, offset), slice(0, len(rows))
        if log_sums is None:
            _, _, peaks, sums = _scanned(operands, len(rows), 0, scale)
        else:  # any float32 at or above a row's largest value serves as its peak
            peaks = (log_sums / scale).astype(np.float32).astype(np.float64)
            sums = np.exp(log_sums - scale * peaks)
        mass, sampler = np.zeros(len(columns)), Sampler(draw, len(rows))
        _add_columns(
            operands, scale / LN2, peaks, sums, weights, scratch(1)[1], mass,
            *sampler.arguments(everyone),
        )  # fmt: skip
        sampler.collect(everyone)
        return mass, sampler.result()


def _operands(rows: Packed, columns: Packed, probes: Probes, offset: np.ndarray) -> tuple[Any, ...]:
    panels, scales = operand(rows)
    words = np.ascontiguousarray(panels.transpose(0, 2, 1)).reshape(-1, panels.shape[1])
    queries = np.concatenate([probes.rows, np.zeros(PANEL, np.int32)])
    lists = probes.bounds, probes.starts, queries, probes.weights
    offset = pad(offset, np.float32, -np.inf)
    return (words, scales), operand(columns), *lists, offset, *scratch(BAND)


def _scanned(operands: tuple[Any, ...], count: int, k: int, scale: float) -> tuple[np.ndarray, ...]:
    indices, values = np.zeros((count, k), np.int64), np.full((count, k), -np.inf, np.float32)
    results = indices, values, np.full(count, LOWEST), np.zeros(count)
    _scan(operands, scale / LN2, *results)
    return results


@kernel
def _scan(
    operands: tuple[Any, ...],
    sharpness: float,
    indices: np.ndarray,
    values: np.ndarray,
    peaks: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Merge each list into its queries' best columns, and their sums relative to their peaks."""
    rows, columns, bounds, starts, queries, counts, offset, tile, line = operands
    for c in range(len(bounds) - 1):
        for left in range(bounds[c], bounds[c + 1], CHUNK):
            width = min(CHUNK, bounds[c + 1] - left)
            for top in range(starts[c], starts[c + 1], BAND):
                height = min(BAND, starts[c + 1] - top)
                multiply(*rows, queries, top, height, *columns, left, width, tile)
                for r in range(height):
                    i = np.int64(queries[top + r])
                    peak = write_logits(tile, r * STRIDE, width, 1.0, offset, left, line)
                    if values.size and peak > values[i, -1]:
                        insert_best(line, width, left, indices, values, i)
                    if sharpness:
                        if peak > peaks[i]:
                            sums[i] *= np.exp2(sharpness * (peaks[i] - peak))
                            peaks[i] = peak
                        total = write_powers(line, width, peaks[i], sharpness, line, 0)
                        sums[i] += counts[top + r] * total


@kernel
def _add_columns(
    operands: tuple[Any, ...],
    sharpness: float,
    peaks: np.ndarray,
    sums: np.ndarray,
    weights: np.ndarray,
    partial: np.ndarray,
    mass: np.ndarray,
    threshold: float,
    row_keys: np.ndarray,
    column_keys: np.ndarray,
    drawn: np.ndarray,
    drawn_columns: np.ndarray,
    drawn_values: np.ndarray,
) -> None:
    """Repeat the probes with the rows' sums known, adding the plan to ``mass`` and sampling it."""
    rows, columns, bounds, starts, queries, counts, offset, tile, line = operands
    for c in range(len(bounds) - 1):
        for left in range(bounds[c], bounds[c + 1], CHUNK):
            width = min(CHUNK, bounds[c + 1] - left)
            for top in range(starts[c], starts[c + 1], BAND):
                height = min(BAND, starts[c + 1] - top)
                multiply(*rows, queries, top, height, *columns, left, width, tile)
                partial[:] = 0.0
                for r in range(height):
                    i = np.int64(queries[top + r])
                    write_logits(tile, r * STRIDE, width, 1.0, offset, left, line)
                    write_powers(line, width, peaks[i], sharpness, line, 0)
                    factor = counts[top + r] / sums[i]
                    weight = splat(factor * weights[i])
                    for j in range(0, width, LANES):
                        store(partial, j, simd.fma(load(line, j), weight, load(partial, j)))
                    if threshold:
                        draw_line(
                            line, 0, width, left, factor, threshold, row_keys[i], column_keys,
                            i, drawn, drawn_columns, drawn_values,
                        )  # fmt: skip
                for j in range(width):
                    mass[left + j] += partial[j]
