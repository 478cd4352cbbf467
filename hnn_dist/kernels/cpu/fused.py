"""The tile contract on the fused CPU sweeps."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hnn_dist.kernels.cpu import products, sweeps
from hnn_dist.kernels.cpu.products import CHUNK, PANEL, STRIDE
from hnn_dist.kernels.cpu.simd import SHORT, aligned_empty
from hnn_dist.kernels.tiles import (
    Packed,
    SampleSpec,
    SparseRows,
    Swept,
    TileKernels,
    slices,
)

BAND = 128
"""Rows that share one reading of the columns. With a tile they fill half a second-level cache."""

LN2 = math.log(2)

_WORDS = {"int8": np.uint32, "half": np.int32, "single": np.float32}  # `multiply` goes by the type

# An int8 product of d terms errs by about 17 * sqrt(d) times its two scales. The largest column's
# scale is taken, so this is a dozen deviations.
_MARGIN = 128


@dataclass(frozen=True)
class FusedKernels(TileKernels):
    """Int8, half and single precision on the CPU.

    In int8, the best columns and their values are those of float32, and so are the large entries
    of a sweep.
    """

    def packed_bytes(self, count: int, dimension: int) -> int:
        return 4 * (count * dimension + _padded(count) * (self._depth(dimension) + 1))

    def kept_bytes(self, rows: int, columns: int) -> int:
        return 4 * _chunks(columns) * _padded(rows) * STRIDE

    def least_workspace(self, columns: int) -> int:
        return _band_bytes(PANEL, columns)

    def pack(self, vectors: np.ndarray) -> Packed:
        vectors = np.require(vectors, np.float32, ["C", "W"])  # one compiled signature serves
        shape = (_padded(len(vectors)) // PANEL, self._depth(vectors.shape[1]), PANEL)
        panels = aligned_empty(shape, _WORDS[self.precision])
        panels[-1 if self.precision == "int8" else 0 :] = 0
        scales = np.zeros(_padded(len(vectors)), dtype=np.float32)
        if self.precision == "int8":
            products.pack_int8(vectors, _signs(4 * (shape[1] - 1), self.seed), panels, scales)
        elif self.precision == "half":
            products.pack_half(vectors, panels.view(np.int16).reshape(*shape, 2), scales)
        else:
            products.pack_single(vectors, panels, scales)
        return Packed(vectors, panels, scales)

    def products(self, rows: Packed, columns: Packed) -> np.ndarray:
        kept = aligned_empty((_chunks(len(columns)), _padded(len(rows)), STRIDE), np.float32)
        sweeps.keep(*operand(rows), *operand(columns), BAND, kept)
        return kept

    def log_sum_exp(
        self, rows: Packed, columns: Packed, offset: np.ndarray, scale: float
    ) -> np.ndarray:
        return self._scan(rows, columns, offset / LN2, scale / LN2, k=0, sharpness=1.0)[2]

    def top_k(
        self, rows: Packed, columns: Packed, offset: np.ndarray, k: int
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._scan(rows, columns, offset, 1.0, k=k, sharpness=0.0)[:2]

    def top_k_and_log_sum_exp(
        self, rows: Packed, columns: Packed, offset: np.ndarray, k: int, scale: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._scan(rows, columns, offset, 1.0, k=k, sharpness=scale / LN2)

    def pair_products(self, rows: Packed, columns: Packed, indices: np.ndarray) -> np.ndarray:
        result = np.empty(indices.shape, dtype=np.float32)
        sweeps.pair_products(rows.vectors, columns.vectors, np.ascontiguousarray(indices), result)
        return result

    def sweep(
        self,
        rows: Packed,
        columns: Packed,
        offset: np.ndarray,
        scale: float,
        weights: np.ndarray,
        *,
        log_normalizers: np.ndarray | None = None,
        kept: np.ndarray | None = None,
        draw: SampleSpec | None = None,
        k: int = 0,
    ) -> Swept:
        n = len(columns)
        # Kept products are not shared between rows, so a low band, which stays in cache, is best.
        band = PANEL if kept is not None else self._band(len(rows), n)
        kept = np.empty((0, 0, 0), dtype=np.float32) if kept is None else kept
        offset = pad(offset / scale, np.float32, -np.inf)
        tile, line = scratch(band)
        # In int8 the sweep of a large matrix waits on the memory for these, so they are short.
        kind = SHORT if self.precision == "int8" else np.float32
        powers = aligned_empty((_chunks(n), band, CHUNK), kind)
        factors = np.empty((_chunks(n), band))
        mass = np.zeros(len(offset))
        sampler, best = Sampler(draw, band), Best(rows, columns, offset, k)
        log_sums = np.empty(len(rows))
        for part in slices(len(rows), band):
            sweeps.softmax_band(
                *operand(rows), part.start, part.stop - part.start, *operand(columns),
                kept, offset, scale / LN2, tile, line, powers, factors, *best.arguments(), log_sums,
            )  # fmt: skip
            if best.exact:
                sweeps.recompute_large(
                    rows.vectors[part], columns.vectors, offset, scale / LN2, self.large_entry,
                    powers, factors, log_sums[part],
                )  # fmt: skip
            log_sums[part] *= LN2
            if log_normalizers is not None:
                sums = np.exp(np.clip(log_sums[part] - log_normalizers[part], -80, 80))
                factors[:, : len(sums)] *= sums
                sampler.widen(sums.max(), n)
            share = weights[part].astype(np.float64)
            sweeps.add_columns(powers, factors, share, line, mass, *sampler.arguments(part))
            sampler.collect(part)
        return Swept(mass[:n], log_sums, sampler.result(), *(best.result() if k else ()))

    def _scan(
        self,
        rows: Packed,
        columns: Packed,
        offset: np.ndarray,
        scale: float,
        *,
        k: int,
        sharpness: float,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        offset = pad(offset, np.float32, -np.inf)
        best, log_sums = Best(rows, columns, offset, k), np.empty(len(rows) if sharpness else 0)
        sweeps.scan(
            *operand(rows), *operand(columns), offset, float(scale), sharpness,
            *scratch(self._band(len(rows), 0)), *best.arguments(), log_sums,
        )  # fmt: skip
        log_sums *= LN2
        indices, values = best.result(log_sums, sharpness * LN2)
        return indices, values, log_sums

    def _depth(self, dimension: int) -> int:
        if self.precision == "int8":
            return (dimension + 3) // 4 + 1
        return (dimension + 1) // 2 if self.precision == "half" else dimension

    def _band(self, rows: int, columns: int) -> int:
        affordable = self.workspace // _band_bytes(PANEL, columns) * PANEL
        return max(PANEL, min(BAND, _padded(rows), affordable))


class Sampler:
    """Buffers for the sample of a band, and the samples of the bands before it."""

    def __init__(self, draw: SampleSpec | None, band: int) -> None:
        self.threshold = float(draw.threshold) if draw else 0.0
        self.row_keys = draw.row_keys.astype(np.int32) if draw else np.empty(0, np.int32)
        self.column_keys = pad(draw.column_keys, np.int32, 0) if draw else self.row_keys
        # A row of sum 1 expects at most 1 / threshold independent entries, and will not reach this.
        room = int(2 / self.threshold) + 64 if draw else 0
        self.counts = np.zeros(band, dtype=np.int64)
        self.columns = np.empty((band, room), dtype=np.int32)
        self.values = np.empty((band, room), dtype=np.float32)
        self.bands: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def widen(self, largest_sum: float, columns: int) -> None:
        """Make room for rows that sum to more than 1."""
        if self.threshold:
            room = int(min(2 * largest_sum / self.threshold + 64, columns))
            self.columns = np.empty((len(self.counts), room), dtype=np.int32)
            self.values = np.empty(self.columns.shape, dtype=np.float32)

    def arguments(self, part: slice) -> tuple[Any, ...]:
        keys = self.row_keys[part], self.column_keys
        return self.threshold, *keys, self.counts, self.columns, self.values

    def collect(self, part: slice) -> None:
        if self.threshold:
            used = np.arange(self.columns.shape[1]) < self.counts[:, None]
            counts = self.counts[: part.stop - part.start].copy()
            self.bands.append((counts, self.columns[used], self.values[used]))
            self.counts[:] = 0

    def result(self) -> SparseRows | None:
        if not self.threshold:
            return None
        counts, columns, values = map(np.concatenate, zip(*self.bands, strict=True))
        return SparseRows(np.concatenate([[0], counts.cumsum()]), columns, values)


def operand(packed: Packed) -> tuple[Any, Any]:
    """Return the two arrays that a sweep takes for one side."""
    return packed.panels, packed.scales


class Best:
    """Lists for each row's ``k`` best of ``product + offset``, which a sweep fills."""

    def __init__(self, rows: Packed, columns: Packed, offset: np.ndarray, k: int) -> None:
        (panels, row_scales), column_scales = operand(rows), operand(columns)[1]
        self.k, self.exact = k, None
        if panels.dtype == _WORDS["int8"]:
            unit = _MARGIN * math.sqrt(rows.vectors.shape[1]) * column_scales.max(initial=0)
            room = row_scales * unit, np.empty(k + sweeps.SPARES, np.float32)
            self.exact = sweeps.Unrounded(rows.vectors, columns.vectors, offset, *room)
        shape = len(rows), k + sweeps.SPARES if k and self.exact else k
        self.indices, self.values = np.zeros(shape, np.int64), np.full(shape, -np.inf, np.float32)

    def arguments(self) -> tuple[Any, ...]:
        return self.exact, self.indices, self.values

    def result(self, log_sums: np.ndarray | None = None, scale: float = 0) -> tuple[Any, ...]:
        """Return the columns and values. In int8, rank them in float32 and mend ``log_sums``."""
        if not (self.k and self.exact):
            return self.indices, self.values
        rows, columns, offset, margins, _ = self.exact
        close = self.values > (self.values[:, self.k - 1] - margins[: len(rows)])[:, None]
        close[:, : self.k] = self.values[:, : self.k] > -np.inf
        # The others take the first's place, which is in the cache.
        found, exact = np.where(close, self.indices, self.indices[:, :1]), self.values.copy()
        sweeps.pair_products(rows, columns, found, exact)
        exact = np.where(close, exact + offset[found], -np.inf)
        if log_sums is not None and scale:
            with np.errstate(invalid="ignore"):  # a row of masked columns
                new, old = (np.exp(scale * v - log_sums[:, None]) for v in (exact, self.values))
            log_sums += np.log1p((new - old).sum(axis=1, where=close))
        order = np.lexsort((found, -exact))[:, : self.k]
        return np.take_along_axis(found, order, 1), np.take_along_axis(exact, order, 1)


def _signs(width: int, seed: int) -> np.ndarray:
    """Return the factors of three orthogonal Hadamard transforms, as long as fit in ``width``."""
    size = 1 << (width.bit_length() - 1)
    return np.random.default_rng(seed).choice(np.array([-1, 1], np.float32) * size**-0.5, (3, size))


def _padded(count: int) -> int:
    return -(-count // PANEL) * PANEL


def _chunks(count: int) -> int:
    return -(-count // CHUNK)


def _band_bytes(band: int, columns: int) -> int:
    return band * (_chunks(columns) * (4 * CHUNK + 16) + 4 * STRIDE)


def pad(values: np.ndarray, dtype: type, filler: float) -> np.ndarray:
    """Return ``values`` filled up to whole panels."""
    padded = aligned_empty((_padded(len(values)),), dtype)
    padded[: len(values)], padded[len(values) :] = values, filler
    return padded


def scratch(band: int) -> tuple[np.ndarray, np.ndarray]:
    """Return room for a tile and for one of its rows."""
    return aligned_empty((band, STRIDE), np.float32), aligned_empty((CHUNK,), np.float32)
