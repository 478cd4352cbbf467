"""Choose and scan the probes of inverted lists on the fused CPU sweeps, copying no query."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hnn_dist.kernels.cpu import simd
from hnn_dist.kernels.cpu.fused import BAND, LN2, Best, Sampler, operand, pad, scratch
from hnn_dist.kernels.cpu.products import CHUNK, STRIDE, fetch, multiply
from hnn_dist.kernels.cpu.simd import (
    LANES,
    inlined,
    kernel,
    load,
    nonallocating_kernel,
    splat,
    store,
)
from hnn_dist.kernels.cpu.sweeps import LOWEST, add_line, insert_best, write_logits, write_powers
from hnn_dist.kernels.inverted_lists import FALL, Chosen, ListKernels, ProbeCounts, Probes
from hnn_dist.kernels.tiles import Packed, SampleSpec, SparseRows, slices

_AHEAD = 4  # queries, whose state lies anywhere in memory
_BISECTIONS = 32  # beyond the bits of a float32, so only ties are left unsettled


@dataclass(frozen=True)
class FusedListKernels(ListKernels):
    """Int8, half and single precision on the CPU."""

    def choose(
        self,
        rows: Packed,
        centres: np.ndarray,
        centroid_bias: np.ndarray,
        nprobe: ProbeCounts,
        row_keys: np.ndarray,
        list_keys: np.ndarray,
    ) -> Iterator[Chosen]:
        if nprobe.total >= len(centres):
            return super().choose(rows, centres, centroid_bias, nprobe, row_keys, list_keys)
        return choose_lists(
            rows, self.tiles.pack(centres), centroid_bias, nprobe, row_keys, list_keys
        )

    def by_list(self, parts: Sequence[Chosen], bounds: np.ndarray) -> Probes:
        sizes = sum(np.bincount(part.lists, minlength=len(bounds) - 1) for part in parts)
        starts = np.concatenate([[0], np.cumsum(sizes)])
        rows, weights = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float32)
        ends = starts[:-1].copy()
        for part in parts:
            _append(*part, ends, rows, weights)
        return Probes(bounds, starts, rows, weights)

    def scan(
        self,
        rows: Packed,
        columns: Packed,
        probes: Probes,
        offset: np.ndarray,
        k: int,
        scale: float,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        offset = pad(offset, np.float32, -np.inf)
        best = Best(rows, columns, offset, k)
        peaks, sums = _scanned(_operands(rows, columns, probes, offset), best, scale)
        with np.errstate(divide="ignore"):
            log_sums = scale * peaks + np.log(sums)
        return *best.result(log_sums, scale), log_sums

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
        offset = pad(offset, np.float32, -np.inf)
        operands, everyone = _operands(rows, columns, probes, offset), slice(0, len(rows))
        if log_sums is None:
            peaks, sums = _scanned(operands, Best(rows, columns, offset, 0), scale)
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


@kernel
def _append(
    rows: np.ndarray,
    lists: np.ndarray,
    weights: np.ndarray,
    ends: np.ndarray,
    all_rows: np.ndarray,
    all_weights: np.ndarray,
) -> None:
    """Put each probe at the end of its list."""
    for e, c in enumerate(lists):
        all_rows[ends[c]], all_weights[ends[c]] = rows[e], weights[e]
        ends[c] += 1


def _operands(rows: Packed, columns: Packed, probes: Probes, offset: np.ndarray) -> tuple[Any, ...]:
    panels, scales = operand(rows)
    words = np.ascontiguousarray(panels.transpose(0, 2, 1)).reshape(-1, panels.shape[1])
    queries = np.concatenate([probes.rows, np.zeros(BAND, np.int32)])
    lists = probes.bounds, probes.starts, queries, probes.weights
    return (words, scales), operand(columns), *lists, offset, *scratch(BAND)


def _scanned(operands: tuple[Any, ...], best: Best, scale: float) -> tuple[np.ndarray, np.ndarray]:
    peaks, sums = np.full(len(best.values), LOWEST), np.zeros(len(best.values))
    _scan(operands, scale / LN2, *best.arguments(), peaks, sums)
    return peaks, sums


@inlined
def _next_queries(
    rows: tuple[np.ndarray, np.ndarray],
    queries: np.ndarray,
    at: int,
    peaks: np.ndarray,
    sums: np.ndarray,
) -> tuple[np.int64, np.int64]:
    """Return a probe's query and one that follows soon. Ask the memory for what will be needed."""
    soon, later = np.int64(queries[at + _AHEAD]), queries[at + BAND]
    fetch(rows[0], later)
    simd.prefetch(rows[1], later)
    simd.prefetch(peaks, soon)
    simd.prefetch(sums, soon)
    return np.int64(queries[at]), soon


@nonallocating_kernel
def _scan(
    operands: tuple[Any, ...],
    sharpness: float,
    exact: Any,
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
                    i, soon = _next_queries(rows, queries, top + r, peaks, sums)
                    fetch(values, soon)
                    fetch(indices, soon)
                    if exact is not None:
                        simd.prefetch(exact.margins, soon)
                    peak = write_logits(tile, r * STRIDE, width, 1.0, offset, left, line)
                    if values.size:
                        insert_best(line, width, peak, left, exact, indices, values, i)
                    if sharpness:
                        if peak > peaks[i]:
                            sums[i] *= np.exp2(sharpness * (peaks[i] - peak))
                            peaks[i] = peak
                        total = write_powers(line, width, peaks[i], sharpness, line, 0)
                        sums[i] += counts[top + r] * total


@nonallocating_kernel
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
                for j in range(0, width, LANES):
                    store(partial, j, splat(0.0))
                for r in range(height):
                    i, soon = _next_queries(rows, queries, top + r, peaks, sums)
                    simd.prefetch(weights, soon)
                    if threshold:
                        simd.prefetch(row_keys, soon)
                        simd.prefetch(drawn, queries[top + r + 2 * _AHEAD])
                        simd.prefetch(drawn_columns, soon * drawn_columns.shape[1] + drawn[soon])
                        simd.prefetch(drawn_values, soon * drawn_values.shape[1] + drawn[soon])
                    write_logits(tile, r * STRIDE, width, 1.0, offset, left, line)
                    write_powers(line, width, peaks[i], sharpness, line, 0)
                    add_line(
                        line, 0, width, left, counts[top + r] / sums[i], weights[i], partial,
                        threshold, row_keys[i] if threshold else 0, column_keys, i, drawn,
                        drawn_columns, drawn_values,
                    )  # fmt: skip
                for j in range(width):
                    mass[left + j] += partial[j]


def choose_lists(
    rows: Packed,
    centres: Packed,
    centroid_bias: np.ndarray,
    nprobe: ProbeCounts,
    row_keys: np.ndarray,
    list_keys: np.ndarray,
) -> Iterator[Chosen]:
    """Yield the probes of :meth:`ListKernels.choose`, for counts that leave lists out."""
    means = rows.vectors @ centres.vectors.mean(axis=0) + centroid_bias.mean()
    centroid_bias, list_keys = pad(centroid_bias, np.float32, -np.inf), pad(list_keys, np.int32, 0)
    scores = simd.aligned_empty((BAND, len(centroid_bias)), np.float32)
    peaks, tile = np.empty(BAND, np.float32), scratch(BAND)[0]
    found = [np.empty(scores.size, dtype) for dtype in (np.int32, np.int32, np.float32)]
    for band in slices(len(rows), BAND):
        some = peaks[: band.stop - band.start]
        _score(*operand(rows), band.start, *operand(centres), centroid_bias, tile, scores, some)
        used = _choose(
            scores, len(centres), some, means[band], nprobe.best, nprobe.sampled,
            row_keys[band], list_keys, *found,
        )  # fmt: skip
        yield Chosen(found[0][:used] + band.start, found[1][:used].copy(), found[2][:used].copy())


@nonallocating_kernel
def _score(
    rows: np.ndarray,
    row_scales: np.ndarray,
    top: int,
    centres: np.ndarray,
    centre_scales: np.ndarray,
    centroid_bias: np.ndarray,
    tile: np.ndarray,
    scores: np.ndarray,
    peaks: np.ndarray,
) -> None:
    """Write a band's ``product + centroid_bias``, and each row's largest."""
    for r in range(len(peaks)):
        peaks[r] = -np.inf
    for left in range(0, len(centroid_bias), CHUNK):
        width = min(CHUNK, len(centroid_bias) - left)
        multiply(rows, row_scales, None, top, len(peaks), centres, centre_scales, left, width, tile)
        for r in range(len(peaks)):
            peak = write_logits(tile, r * STRIDE, width, 1.0, centroid_bias, left, scores[r, left:])
            peaks[r] = max(peaks[r], peak)


@nonallocating_kernel
def _choose(
    scores: np.ndarray,
    count: int,
    peaks: np.ndarray,
    means: np.ndarray,
    best: int,
    sampled: int,
    row_keys: np.ndarray,
    list_keys: np.ndarray,
    rows: np.ndarray,
    lists: np.ndarray,
    weights: np.ndarray,
) -> int:
    """List the probes of a band, and return their number. The scores are overwritten."""
    used, width = 0, scores.shape[1]
    for r in range(len(peaks)):
        line, first, last_best = scores[r], used, peaks[r]
        cut = splat(_cut(line, best, means[r], peaks[r]))
        for j in range(0, width, LANES):
            lanes = simd.greater(load(line, j), cut)
            while lanes:
                c = j + simd.lowest_bit(lanes)
                lanes &= lanes - 1
                last_best = min(last_best, line[c])
                lists[used], weights[used] = c, 1.0
                used += 1
        if sampled:
            floor = splat(min(means[r], last_best))
            for j in range(0, width, LANES):
                store(line, j, simd.maximum(load(line, j), floor))
            for c in range(count, width):
                line[c] = -np.inf
            for at in range(first, used):
                line[lists[at]] = -np.inf
            sharpness = FALL / LN2 / max(last_best - means[r], 1e-30)
            total = write_powers(line, width, last_best, sharpness, line, 0)
            factor = sampled / max(total, 1e-30)
            level, expected, drawn, start = splat(2.0**-31 / factor), float(sampled), 0, used
            for j in range(0, width, LANES):
                uniform = simd.wrapped_product(list_keys, j, row_keys[r] | 1)
                lanes = simd.greater(load(line, j), uniform * level)
                while lanes:
                    c = j + simd.lowest_bit(lanes)
                    lanes &= lanes - 1
                    lists[used], weights[used] = c, line[c] * factor  # its chance, for now
                    expected -= weights[used] * (weights[used] >= 1)
                    drawn += weights[used] < 1
                    used += 1
            for at in range(start, used):
                weights[at] = expected / (drawn * weights[at]) if weights[at] < 1 else 1.0
        for at in range(first, used):
            rows[at] = r
    return used


@inlined
def _cut(line: np.ndarray, best: int, mean: float, peak: float) -> np.float32:
    """Return a value that ``best`` scores exceed, or more where they tie."""
    low, high = np.float32(min(mean, peak)), np.float32(peak)
    while _above(line, low) < best:
        if not np.isfinite(low):
            return low
        low = np.float32(2 * low - high - 1e-6 * abs(low) - 1e-30)
    for _ in range(_BISECTIONS):
        middle = np.float32(0.5 * (low + high))
        above = _above(line, middle)
        if above == best:
            return middle
        low, high = (middle, high) if above > best else (low, middle)
    return low


@inlined
def _above(line: np.ndarray, value: np.float32) -> int:
    count, level = 0, splat(value)
    for j in range(0, len(line), LANES):
        count += simd.bit_count(simd.greater(load(line, j), level))
    return count
