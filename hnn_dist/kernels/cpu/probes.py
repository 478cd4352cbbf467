"""The choice of each row's lists, fused with its products with the centres."""

from collections.abc import Iterator

import numpy as np

from hnn_dist.kernels.cpu import simd
from hnn_dist.kernels.cpu.fused import BAND, LN2, operand, pad, scratch
from hnn_dist.kernels.cpu.products import CHUNK, STRIDE, multiply
from hnn_dist.kernels.cpu.simd import LANES, inlined, kernel, load, splat, store
from hnn_dist.kernels.cpu.sweeps import write_logits, write_powers
from hnn_dist.kernels.inverted_lists import FALL, Chosen, ProbeCounts
from hnn_dist.kernels.tiles import Packed, slices

_BISECTIONS = 32  # beyond the bits of a float32, so only ties are left unsettled


def choose_lists(
    rows: Packed,
    centres: Packed,
    lift: np.ndarray,
    nprobe: ProbeCounts,
    row_keys: np.ndarray,
    list_keys: np.ndarray,
) -> Iterator[Chosen]:
    """Yield the probes of :meth:`ListKernels.choose`, for counts that leave lists out."""
    means = rows.vectors @ centres.vectors.mean(axis=0) + lift.mean()
    lift, list_keys = pad(lift, np.float32, -np.inf), pad(list_keys, np.int32, 0)
    scores = simd.aligned_empty((BAND, len(lift)), np.float32)
    peaks, tile = np.empty(BAND, np.float32), scratch(BAND)[0]
    found = [np.empty(scores.size, dtype) for dtype in (np.int32, np.int32, np.float32)]
    for band in slices(len(rows), BAND):
        some = peaks[: band.stop - band.start]
        _score(*operand(rows), band.start, *operand(centres), lift, tile, scores, some)
        used = _choose(
            scores, len(centres), some, means[band], nprobe.best, nprobe.sampled,
            row_keys[band], list_keys, *found,
        )  # fmt: skip
        yield Chosen(found[0][:used] + band.start, found[1][:used].copy(), found[2][:used].copy())


@kernel
def _score(
    rows: np.ndarray,
    row_scales: np.ndarray,
    top: int,
    centres: np.ndarray,
    centre_scales: np.ndarray,
    lift: np.ndarray,
    tile: np.ndarray,
    scores: np.ndarray,
    peaks: np.ndarray,
) -> None:
    """Write a band's ``product + lift``, and each row's largest."""
    peaks[:] = -np.inf
    for left in range(0, len(lift), CHUNK):
        width = min(CHUNK, len(lift) - left)
        multiply(rows, row_scales, None, top, len(peaks), centres, centre_scales, left, width, tile)
        for r in range(len(peaks)):
            peak = write_logits(tile, r * STRIDE, width, 1.0, lift, left, scores[r, left:])
            peaks[r] = max(peaks[r], peak)


@kernel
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
            line[count:] = -np.inf
            for at in range(first, used):
                line[lists[at]] = -np.inf
            sharpness = FALL / LN2 / max(last_best - means[r], 1e-30)
            total = write_powers(line, width, last_best, sharpness, line, 0)
            factor = sampled / max(total, 1e-30)
            level = splat(2.0**-31 / factor)
            for j in range(0, width, LANES):
                dice = simd.wrapped_sum(list_keys, j, row_keys[r])
                lanes = simd.greater(load(line, j), dice * level)
                while lanes:
                    c = j + simd.lowest_bit(lanes)
                    lanes &= lanes - 1
                    lists[used], weights[used] = c, max(1 / (line[c] * factor), 1.0)
                    used += 1
        rows[first:used] = r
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
