"""What the IVF matrix computes for a block of rows, against the lists that those rows probe.

The functions that take ``on`` are programs, which :mod:`hnn_dist.retrieval.ivf.shards` runs.
``offset`` is the result of ``Index.offset``, and a *value* is ``product + offset``.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from hnn_dist.kernels.arrays import Array, module_of, to_host
from hnn_dist.kernels.inverted_lists import ProbeCounts, Probes, by_rows
from hnn_dist.kernels.select import choose_list_kernels
from hnn_dist.kernels.tiles import Packed, SampleSpec, SparseRows, TileKernels, ranked
from hnn_dist.retrieval.distances.blocks import (
    Block,
    BlockResult,
    BlockSpec,
    KernelConfig,
    Span,
    row_numbers,
    softmax_terms,
    to_matches,
    warm_up_sketch,
)
from hnn_dist.retrieval.ivf.index import (
    CoarseQuantizer,
    Shard,
    ShardSpec,
    choose_probes,
    fit_centroids,
    sort_into_lists,
)
from hnn_dist.retrieval.ivf.shards import InOneTask, Steps
from hnn_dist.retrieval.matches import Matches

REVERSE_NEIGHBORS = 8
"""Sources that each target lists, and the most of those targets that become a source's candidates.
"""


class ProbeResult(NamedTuple):
    """The result of an IVF search for q rows of either side, in main memory.

    Attributes
    ----------
    indices, scores : (q, k)
        The best columns that were found, and their ``bias - D``.
    log_sums : (q,)
        An estimate of ``log sum_j exp((bias[j] - D[i, j]) / epsilon)`` over all columns.
    """

    indices: np.ndarray
    scores: np.ndarray
    log_sums: np.ndarray

    def mean_distances(self) -> np.ndarray:
        """Return each row's mean distance to its columns, if the search had no bias."""
        return -self.scores.mean(axis=1, dtype=np.float64)

    def best(self, k: int) -> "ProbeResult":
        """Return a copy with only the best ``k`` columns."""
        return ProbeResult(self.indices[:, :k].copy(), self.scores[:, :k].copy(), self.log_sums)

    def take(self, rows: np.ndarray) -> "ProbeResult":
        return ProbeResult(*(array[rows] for array in self))


def concatenate(parts: Sequence[ProbeResult], order: Span = slice(None)) -> ProbeResult:
    """Return the results of several blocks as one, with its rows in ``order``."""
    return ProbeResult(*(np.concatenate(arrays)[order] for arrays in zip(*parts, strict=True)))


_Scan = tuple[Array, Array, Array]
"""For one shard: the rows' best columns, their values, and the rows' log-sums."""
_ShardSums = tuple[np.ndarray, np.ndarray, SparseRows | None]
"""A shard's members, their column sums, and the entries that were sampled among them."""


def probe(
    on: Steps,
    block: Block,
    quantizer: CoarseQuantizer | None,
    offset: np.ndarray,
    config: KernelConfig,
    k: int,
    epsilon: float | None,
) -> ProbeResult:
    """Search the lists that ``quantizer`` chooses, or all columns. Sums need an ``epsilon``."""
    probes = None
    if quantizer is not None:
        probes = on.block(choose_probes, block, quantizer, config.kernels)
    scale = config.gain / epsilon if epsilon else 0.0
    scans = on.shards(_scan, block, probes, offset, config, k, scale)
    return on.block(_merge_scans, scans, block, config, k, epsilon)


def _scan(
    shard: Shard,
    block: Block,
    probes: Probes | None,
    offset: np.ndarray,
    config: KernelConfig,
    k: int,
    scale: float,
) -> _Scan | None:
    sides, offset, kernels = (block.packed, shard.packed), shard.arrange(offset), config.kernels
    if probes is None:
        found, values, sums = _scan_all(*sides, offset, kernels, k, scale)
    else:
        probes = shard.select(probes)
        if not len(probes.rows):
            return None
        found, values, sums = choose_list_kernels(kernels).scan(*sides, probes, offset, k, scale)
    return shard.members[found], values, sums


def _scan_all(
    rows: Packed, columns: Packed, offset: Array, kernels: TileKernels, k: int, scale: float
) -> _Scan:
    xp, k = module_of(offset), min(k, len(columns))
    if scale:
        found, rough, sums = kernels.top_k_and_log_sum_exp(rows, columns, offset, k, scale)
    else:
        (found, rough), sums = kernels.top_k(rows, columns, offset, k), xp.zeros(len(rows))
    values = kernels.pair_products(rows, columns, found) + offset[found]
    return *ranked(found, xp.where(rough > -np.inf, values, -np.inf), k), sums


def _merge_scans(
    scans: Iterable[_Scan | None], block: Block, config: KernelConfig, k: int, epsilon: float | None
) -> ProbeResult:
    xp = module_of(block.costs)

    def merge(a: _Scan, b: _Scan) -> _Scan:
        best = ranked(xp.hstack([a[0], b[0]]), xp.hstack([a[1], b[1]]), k) if k else a[:2]
        return *best, xp.logaddexp(a[2], b[2])

    found, values, sums = reduce(merge, filter(None, scans))
    scores = (config.gain * values - block.costs[:, None]).astype(config.kernels.dtype)
    return ProbeResult(*map(to_host, (found, scores, sums - block.costs / (epsilon or 1.0))))


def reverse_candidates(
    span: Span, reverse: Sequence[ProbeResult], bias: np.ndarray, m: int
) -> np.ndarray:
    """Return, for some of the ``m`` sources, the best targets that list each, padded with -1.

    ``reverse`` is the targets' search among the sources. Its scores include a bias of the sources,
    which does not change the order of one source's targets.
    """
    rows, repeats = np.unique(row_numbers(span), return_inverse=True)
    candidates = np.full((len(rows), REVERSE_NEIGHBORS), -1, np.int32)
    if reverse:
        wanted, first, found = np.zeros(m, bool), 0, []
        wanted[rows] = True
        for part in reverse:
            listed = np.nonzero(wanted[part.indices])
            found.append((part.indices[listed], listed[0] + first, part.scores[listed]))
            first += len(part.indices)
        sources, targets, scores = map(np.concatenate, zip(*found, strict=True))
        order = np.lexsort((-(scores + bias[targets]), sources))
        owners = np.searchsorted(rows, sources[order])
        ranks = np.arange(len(order)) - np.searchsorted(owners, owners)
        kept = ranks < REVERSE_NEIGHBORS
        candidates[owners[kept], ranks[kept]] = targets[order[kept]]
    return candidates[repeats]


def rank(
    on: Steps,
    block: Block,
    found: ProbeResult,
    extra: np.ndarray,
    offset: np.ndarray,
    config: KernelConfig,
    k: int,
    epsilon: float | None,
) -> Matches:
    """Score the targets that were ``found`` and the ``extra`` ones again, in at least float32.

    ``extra`` is padded with -1. The search may have been made under a slightly different bias.
    """
    candidates = on.block(_distinct, block, found, extra)
    values = on.shards(_rescore, block, candidates, offset, config)
    return on.block(_best_matches, values, block, found, candidates, config, k, epsilon)


def _distinct(block: Block, found: ProbeResult, extra: np.ndarray) -> Array:
    """Return each row's candidates in ascending order, with -1 in place of a repeat."""
    xp = module_of(block.costs)
    candidates = xp.sort(xp.asarray(np.hstack([found.indices, extra]), dtype=np.int64), axis=1)
    candidates[:, 1:] = xp.where(candidates[:, 1:] == candidates[:, :-1], -1, candidates[:, 1:])
    return candidates


def _rescore(
    shard: Shard, block: Block, candidates: Array, offset: np.ndarray, config: KernelConfig
) -> Array:
    """Return the candidates' values, or ``-inf`` for those of other shards."""
    xp = module_of(candidates)
    positions = xp.full(len(offset), -1, dtype=np.int64)
    positions[shard.members] = xp.arange(len(shard.members))
    positions = positions[candidates]
    products = config.kernels.pair_products(block.packed, shard.packed, xp.maximum(positions, 0))
    return xp.where(positions >= 0, products + xp.asarray(offset)[candidates], -np.inf)


def _best_matches(
    rescored: Iterable[Array],
    block: Block,
    found: ProbeResult,
    candidates: Array,
    config: KernelConfig,
    k: int,
    epsilon: float | None,
) -> Matches:
    xp = module_of(candidates)
    values = reduce(xp.maximum, rescored)
    indices, best = ranked(candidates, values, k)
    log_sums = xp.asarray(found.log_sums)
    if epsilon:  # replace the candidates' terms of each row's sum by the rescored ones
        logits = (config.gain * values - block.costs[:, None]) / epsilon - log_sums[:, None]
        # Another candidate is in the rest of the sum, unless it is too good to have been probed.
        own = reduce(xp.logical_or, (candidates == c[:, None] for c in xp.asarray(found.indices).T))
        least = xp.where(own, logits, np.inf).min(axis=1, keepdims=True)
        logits = xp.where(own | (logits > least + 1e-3), logits, -np.inf)
        listed = softmax_terms(xp.asarray(found.scores / epsilon), log_sums[:, None]).sum(axis=1)
        peak = logits.max(axis=1)
        total = xp.log(xp.exp(logits - peak[:, None]).sum(axis=1)) + peak
        rest = xp.log(xp.maximum(1 - listed, 1e-30))
        log_sums = log_sums + xp.logaddexp(total, rest) + block.costs / epsilon
    return to_matches(block, indices, best, log_sums, config, epsilon)


def block_pass(
    on: Steps,
    block: Block,
    probes: Probes,
    offset: np.ndarray,
    config: KernelConfig,
    epsilon: float,
    n: int,
    sample: SampleSpec | None,
) -> BlockResult:
    """Estimate the block's part of the marginal of ``n`` columns, and perhaps sample its plan."""
    scale, log_normalizers = config.gain / epsilon, None
    if on.count > 1:  # else the kernel normalises the rows
        scans = on.shards(_scan, block, probes, offset, config, 0, scale)
        log_normalizers = on.block(_log_normalizers, scans, block)
    parts = on.shards(_shard_sums, block, probes, offset, config, scale, sample, log_normalizers)
    return on.block(_merge_sums, parts, block, n)


def _log_normalizers(scans: Iterable[_Scan | None], block: Block) -> Array:
    return reduce(module_of(block.costs).logaddexp, (scan[2] for scan in scans if scan))


def _shard_sums(
    shard: Shard,
    block: Block,
    probes: Probes,
    offset: np.ndarray,
    config: KernelConfig,
    scale: float,
    sample: SampleSpec | None,
    log_normalizers: Array | None,
) -> _ShardSums | None:
    probes = shard.select(probes)
    if not len(probes.rows):
        return None
    if sample is not None:
        row_keys = module_of(block.costs).asarray(sample.row_keys[block.span])
        sample = SampleSpec(sample.threshold, row_keys, shard.arrange(sample.column_keys))
    sides, offset = (block.packed, shard.packed), shard.arrange(offset)
    sums, entries = choose_list_kernels(config.kernels).column_mass(
        *sides, probes, offset, scale, block.weights, sample, log_normalizers
    )
    if entries is not None:
        entries = entries._replace(columns=shard.members[entries.columns])
    return to_host(shard.members), to_host(sums), entries


def _merge_sums(parts: Iterable[_ShardSums | None], block: Block, n: int) -> BlockResult:
    xp, sums, samples = module_of(block.costs), np.zeros(n + 1), []  # the last is for padding
    for members, some, entries in filter(None, parts):
        sums[members] = some
        if entries is not None:
            samples.append(entries)
    if len(samples) > 1:
        pieces = [
            (xp.searchsorted(starts, xp.arange(len(values)), side="right") - 1, columns, values)
            for starts, columns, values in samples
        ]
        samples = [by_rows(pieces, len(block))]
    return BlockResult(sums[:-1], block.weights, samples[0] if samples else None)


def warm_up(spec: BlockSpec, config: KernelConfig) -> None:
    """Call every kernel once, on one vector, so that it is compiled."""
    block, offset, keys = spec.load(), np.array([0, -np.inf]), np.zeros(1, np.int32)
    centroids = fit_centroids(InOneTask([block]), 1, spec.geometry, config.kernels)
    bounds, members = sort_into_lists(np.zeros(1, np.int32))
    on = InOneTask([ShardSpec([spec], members, 0, centroids.shape[1]).load()])
    quantizer = CoarseQuantizer(centroids, centroids[:, 0].copy(), bounds, ProbeCounts(1))
    probe(on, block, None, offset, config, 1, 1.0)
    probes = choose_probes(block, quantizer, config.kernels)
    if config.kernels.device == "cpu":  # with only one list there was nothing to choose
        two = np.repeat(centroids, 2, axis=0)
        quantizer = quantizer._replace(centroids=two, centroid_bias=two[:, 0])
        choose_probes(block, quantizer, config.kernels)
    sample = SampleSpec(0.5, keys, keys)
    warm_up_sketch(block_pass(on, block, probes, offset, config, 1.0, 1, sample))
