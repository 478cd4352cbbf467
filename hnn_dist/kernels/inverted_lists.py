"""The reductions of :mod:`hnn_dist.kernels.tiles`, over only some blocks of the matrix.

The columns are sorted into lists, and each row probes a few of them. A probe has a weight: the
number of lists that it stands for in a sum. The queries of one list and its columns form a dense
block, so the reference here runs the tile kernels of either device, a list at a time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hnn_dist.kernels.arrays import Array, module_of, to_host
from hnn_dist.kernels.tiles import (
    Packed,
    SampleSpec,
    SparseRows,
    TileKernels,
    ranked,
    sample_tile,
    slices,
)

LIST_STEP = 32
"""Lists are padded with masked columns to a multiple of this."""
FALL = 4.0
"""An average list is this many e-folds less likely to be sampled than the best one left out."""

_CACHED_SCORES = 1 << 17


@dataclass(frozen=True)
class ProbeCounts:
    """A row probes its ``best`` lists, and about ``sampled`` others, the better the likelier.

    A sampled probe counts for the inverse of its chance, times the number of such probes that its
    row expects over the number that it drew. That takes the luck of the count out of sums.
    """

    best: int
    sampled: int = 0

    @property
    def total(self) -> int:
        return self.best + self.sampled


class Chosen(NamedTuple):
    """Some probes, in any order."""

    rows: Array
    lists: Array
    weights: Array


class Probes(NamedTuple):
    """List ``c`` holds the columns ``bounds[c]:bounds[c + 1]``, and is probed by
    ``rows[starts[c]:starts[c + 1]]``. ``bounds`` and ``starts`` are in main memory."""

    bounds: np.ndarray
    starts: np.ndarray
    rows: Array
    weights: Array


@dataclass(frozen=True)
class ListKernels:
    """The plain kernels."""

    tiles: TileKernels

    def choose(
        self,
        rows: Packed,
        centres: Array,
        centroid_bias: Array,
        nprobe: ProbeCounts,
        row_keys: Array,
        list_keys: Array,
    ) -> Iterator[Chosen]:
        """Yield each row's probes. A list scores its centroid's product plus its bias.

        The keys hash to the uniform numbers that decide the sampled probes, as a
        :class:`SampleSpec`'s do.
        """
        xp, count = module_of(centroid_bias), len(centres)
        scores_at_once = _CACHED_SCORES if xp is np else self.tiles.workspace // 32
        for band in slices(len(rows), max(scores_at_once // count, 1)):
            chances = _chances(rows.vectors[band] @ centres.T + centroid_bias, nprobe)
            uniform = ((row_keys[band, None] | 1) * list_keys & 0x7FFFFFFF).astype(np.float32)
            certain = chances == 1
            drawn = (uniform < chances * 2**31) & ~certain
            ratios = (chances * ~certain).sum(axis=1) / xp.maximum(drawn.sum(axis=1), 1)
            i, lists = xp.nonzero(drawn | certain)
            weights = xp.where(certain[i, lists], 1, ratios[i] / chances[i, lists])
            yield Chosen(
                i.astype(np.int32) + band.start, lists.astype(np.int32), weights.astype("f4")
            )

    def by_list(self, parts: Sequence[Chosen], bounds: np.ndarray) -> Probes:
        """Sort the results of :meth:`choose` by list, and otherwise keep their order."""
        xp, count = module_of(parts[0].rows), len(bounds) - 1
        queries, lists, weights = (xp.concatenate(part) for part in zip(*parts, strict=True))
        order = xp.argsort(lists.astype(np.uint16 if count < 2**16 else np.int32), kind="stable")
        starts = np.concatenate([[0], to_host(xp.bincount(lists, minlength=count)).cumsum()])
        return Probes(bounds, starts, queries[order], weights[order])

    def scan(
        self, rows: Packed, columns: Packed, probes: Probes, offset: Array, k: int, scale: float
    ) -> tuple[Array, Array, Array]:
        """Return each row's top ``k`` of ``product + offset`` among the lists that it probes,
        and the weighted log-sum-exp of ``scale`` times those values.

        ``k`` or ``scale`` may be 0 to skip that part. Short lists end in ``-inf``.
        """
        xp = module_of(offset)
        indices = xp.zeros((len(rows), k), dtype=np.int64)
        values = xp.full((len(rows), k), -np.inf, dtype=self.tiles.dtype)
        log_sums = xp.full(len(rows), -np.inf)
        for who, weights, span, a, b in self._blocks(rows, columns, probes):
            if k:
                found, best = self.tiles.top_k(a, b, offset[span], min(k, len(b)))
                both = xp.hstack([indices[who], found + span.start]), xp.hstack([values[who], best])
                indices[who], values[who] = ranked(*both, k)
            if scale:
                total = self.tiles.log_sum_exp(a, b, scale * offset[span], scale)
                log_sums[who] = xp.logaddexp(log_sums[who], total + xp.log(weights))
        return indices, values, log_sums

    def column_mass(
        self,
        rows: Packed,
        columns: Packed,
        probes: Probes,
        offset: Array,
        scale: float,
        weights: Array,
        draw: SampleSpec | None = None,
        log_sums: Array | None = None,
    ) -> tuple[Array, SparseRows | None]:
        """Return ``sum_i weights[i] * P[i, j]`` and, with ``draw``, a sample of ``P``.

        ``P`` is the softmax of ``scale * (product + offset)`` over each row's weighted probes.
        Where these are only some of a row's probes, ``log_sums`` has its sum over all of them.
        """
        xp = module_of(offset)
        if log_sums is None:
            log_sums = self.scan(rows, columns, probes, offset, 0, scale)[2]
        mass = xp.zeros(len(columns))
        entries = []
        for who, counts, span, a, b in self._blocks(rows, columns, probes):
            shift = xp.log(counts) - log_sums[who]
            total = self.tiles.log_sum_exp(b, a, shift + xp.log(weights[who]), scale)
            mass[span] = xp.exp(total + scale * offset[span])
            if draw is not None:
                plan = xp.exp(scale * (a.vectors @ b.vectors.T + offset[span]) + shift[:, None])
                local = draw._replace(column_keys=draw.column_keys[span])
                lengths, found, values = sample_tile(plan, local, who)
                owners = xp.searchsorted(lengths.cumsum(), xp.arange(len(found)), side="right")
                entries.append((who[owners], found + span.start, values))
        return mass, None if draw is None else by_rows(entries, len(rows))

    def _blocks(
        self, rows: Packed, columns: Packed, probes: Probes
    ) -> Iterator[tuple[Array, Array, slice, Packed, Packed]]:
        bounds, starts, pack = probes.bounds.tolist(), probes.starts.tolist(), self.tiles.pack
        for c in np.flatnonzero(np.diff(starts)).tolist():
            span, some = slice(*bounds[c : c + 2]), slice(*starts[c : c + 2])
            who = probes.rows[some]
            yield (
                who,
                probes.weights[some],
                span,
                pack(rows.vectors[who]),
                pack(columns.vectors[span]),
            )


def by_rows(entries: Sequence[tuple[Array, Array, Array]], count: int) -> SparseRows:
    """Join pieces of a matrix of ``count`` rows, each its entries' rows, columns and values."""
    xp = module_of(entries[0][0])
    owners, columns, values = (xp.concatenate(parts) for parts in zip(*entries, strict=True))
    order = xp.argsort(owners, kind="stable")
    starts = xp.searchsorted(owners[order], xp.arange(count + 1))
    return SparseRows(starts, columns[order], values[order])


def _chances(scores: Array, nprobe: ProbeCounts) -> Array:
    """Return 1 for each row's best lists, and for the others a chance that falls with the score."""
    xp, count = module_of(scores), scores.shape[1]
    if nprobe.total >= count:
        return xp.ones_like(scores)
    # CuPy sorts whole rows unless the partition's place is near their start.
    last = nprobe.best - 1
    scores = scores + xp.partition(-scores, last, axis=1)[:, last, None]
    certain = scores >= 0
    if not nprobe.sampled:
        return certain.astype(scores.dtype)
    scores *= FALL / xp.maximum(-scores.mean(axis=1, keepdims=True), 1e-30)
    chances = xp.exp(scores.clip(-FALL, 0))  # the clip bounds the weights
    chances *= ~certain
    chances *= nprobe.sampled / xp.maximum(chances.sum(axis=1, keepdims=True), 1e-30)
    return xp.maximum(xp.minimum(chances, 1), certain)
