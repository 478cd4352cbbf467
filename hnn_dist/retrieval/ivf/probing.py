"""The programs of the approximate mode: a block of rows against the lists that it probes.

:mod:`hnn_dist.retrieval.ivf.shards` says how they run. ``offset`` is that of ``Index``.
"""

from collections.abc import Iterable
from functools import reduce

import numpy as np

from hnn_dist.kernels.arrays import Array, module_of, to_host
from hnn_dist.kernels.inverted_lists import ProbeCounts, Probes, by_rows
from hnn_dist.kernels.select import choose_list_kernels
from hnn_dist.kernels.tiles import Packed, SampleSpec, SparseRows, TileKernels, ranked
from hnn_dist.retrieval.exact import passes
from hnn_dist.retrieval.exact.passes import Arithmetic, Share
from hnn_dist.retrieval.exact.placed import Block, Order
from hnn_dist.retrieval.ivf import kmeans
from hnn_dist.retrieval.ivf.inverted_lists import (
    Guide,
    Shard,
    ShardOrder,
    choose_probes,
    sort_into_lists,
)
from hnn_dist.retrieval.ivf.shards import InOneTask, Steps
from hnn_dist.retrieval.matches import Matches, Survey

_Met = tuple[Array, Array, Array]
"""Rows' best columns, their ``product + offset``, and the rows' log-sums."""
_Mass = tuple[np.ndarray, np.ndarray, SparseRows | None]
"""A shard's members, their mass, and the entries drawn among them."""


def survey(
    on: Steps,
    block: Block,
    guide: Guide | None,
    offset: np.ndarray,
    how: Arithmetic,
    k: int,
    epsilon: float | None,
) -> Survey:
    """Probe once, or with no ``guide`` meet every column. Sums need an ``epsilon``."""
    probes = None if guide is None else on.block(choose_probes, block, guide, how.kernels)
    met = on.shards(_scan, block, probes, offset, how, k, how.gain / epsilon if epsilon else 0.0)
    return on.block(_surveyed, met, block, how, k, epsilon)


def rank(
    on: Steps,
    block: Block,
    seen: Survey,
    suggested: np.ndarray,
    offset: np.ndarray,
    how: Arithmetic,
    k: int,
    epsilon: float | None,
) -> Matches:
    """Rank what the rows met and what was ``suggested`` to them (-1 for none), in float32 or more.

    The survey may have been made under a slightly different bias.
    """
    candidates = on.block(_distinct, block, seen, suggested)
    values = on.shards(_rescore, block, candidates, offset, how)
    return on.block(_ranked, values, block, seen, candidates, how, k, epsilon)


def column_mass(
    on: Steps,
    block: Block,
    probes: Probes,
    offset: np.ndarray,
    how: Arithmetic,
    epsilon: float,
    columns: int,
    draw: SampleSpec | None = None,
) -> Share:
    """Return the block's share of the preference and, with ``draw``, a sample of its plan."""
    scale, log_sums = how.gain / epsilon, None
    if on.count > 1 or how.dustbin_cost is not None:
        met = on.shards(_scan, block, probes, offset, how, 0, scale)
        log_sums = on.block(_log_sums, met, block, how, epsilon)
    parts = on.shards(_mass, block, probes, offset, how, scale, draw, log_sums)
    return on.block(_share, parts, block, columns, log_sums, how, epsilon)


def warm_up(order: Order, how: Arithmetic) -> None:
    """Call every kernel once, on one vector."""
    block, offset, keys = order.load(), np.array([0, -np.inf]), np.zeros(1, np.int32)
    centres = kmeans.fit_centres(InOneTask([block]), 1, order.geometry, how.kernels)
    bounds, members = sort_into_lists(np.zeros(1, np.int32))
    on = InOneTask([ShardOrder([order], members, 0, centres.shape[1]).load()])
    guide = Guide(centres, centres[:, 0].copy(), bounds, ProbeCounts(1))
    survey(on, block, None, offset, how, 1, 1.0)
    probes = choose_probes(block, guide, how.kernels)
    if how.kernels.device == "cpu":  # with only one list there was nothing to choose
        two = np.repeat(centres, 2, axis=0)
        choose_probes(block, guide._replace(centres=two, lift=two[:, 0]), how.kernels)
    share = column_mass(on, block, probes, offset, how, 1.0, 1, SampleSpec(0.5, keys, keys))
    passes.warm_rounds(share)


def _scan(
    shard: Shard,
    block: Block,
    probes: Probes | None,
    offset: np.ndarray,
    how: Arithmetic,
    k: int,
    scale: float,
) -> _Met | None:
    sides, offset = (block.packed, shard.packed), shard.arrange(offset)
    if probes is None:
        found, values, sums = _scan_all(*sides, offset, how.kernels, k, scale)
    elif len((own := shard.own(probes)).rows):
        found, values, sums = choose_list_kernels(how.kernels).scan(*sides, own, offset, k, scale)
    else:
        return None
    return shard.members[found], values, sums


def _scan_all(
    rows: Packed, columns: Packed, offset: Array, kernels: TileKernels, k: int, scale: float
) -> _Met:
    xp, k = module_of(offset), min(k, len(columns))
    if scale:
        found, rough, sums = kernels.top_k_and_log_sum_exp(rows, columns, offset, k, scale)
    else:
        (found, rough), sums = kernels.top_k(rows, columns, offset, k), xp.zeros(len(rows))
    values = kernels.pair_products(rows, columns, found) + offset[found]
    return *ranked(found, xp.where(rough > -np.inf, values, -np.inf), k), sums


def _surveyed(
    met: Iterable[_Met | None], block: Block, how: Arithmetic, k: int, epsilon: float | None
) -> Survey:
    xp = module_of(block.costs)

    def merge(a: _Met, b: _Met) -> _Met:
        best = ranked(xp.hstack([a[0], b[0]]), xp.hstack([a[1], b[1]]), k) if k else a[:2]
        return *best, xp.logaddexp(a[2], b[2])

    found, values, sums = reduce(merge, filter(None, met))
    scores = (how.gain * values - block.costs[:, None]).astype(how.kernels.dtype)
    return Survey(*map(to_host, (found, scores, sums - block.costs / (epsilon or 1.0))))


def _distinct(block: Block, seen: Survey, suggested: np.ndarray) -> Array:
    """Return each row's candidates in ascending order, with -1 in place of a repeat."""
    xp = module_of(block.costs)
    candidates = xp.sort(xp.asarray(np.hstack([seen.indices, suggested]), dtype=np.int64), axis=1)
    candidates[:, 1:] = xp.where(candidates[:, 1:] == candidates[:, :-1], -1, candidates[:, 1:])
    return candidates


def _rescore(
    shard: Shard, block: Block, candidates: Array, offset: np.ndarray, how: Arithmetic
) -> Array:
    """Return the candidates' ``product + offset``, or ``-inf`` for those of other shards."""
    xp = module_of(candidates)
    places = xp.full(len(offset), -1, dtype=np.int64)
    places[shard.members] = xp.arange(len(shard.members))
    places = places[candidates]
    values = how.kernels.pair_products(block.packed, shard.packed, xp.maximum(places, 0))
    return xp.where(places >= 0, values + xp.asarray(offset)[candidates], -np.inf)


def _ranked(
    rescored: Iterable[Array],
    block: Block,
    seen: Survey,
    candidates: Array,
    how: Arithmetic,
    k: int,
    epsilon: float | None,
) -> Matches:
    xp = module_of(candidates)
    values = reduce(xp.maximum, rescored)
    indices, best = ranked(candidates, values, k)
    log_sums = xp.asarray(seen.log_sums)
    if epsilon:  # the candidates' terms of each sum are now known better
        logits = (how.gain * values - block.costs[:, None]) / epsilon - log_sums[:, None]
        listed = passes.share_of(xp.asarray(seen.scores / epsilon), log_sums[:, None]).sum(axis=1)
        peak = logits.max(axis=1)
        total = xp.log(xp.exp(logits - peak[:, None]).sum(axis=1)) + peak
        rest = xp.log(xp.maximum(1 - listed, 1e-30))
        log_sums = log_sums + xp.logaddexp(total, rest) + block.costs / epsilon
    return passes.matches(block, indices, best, log_sums, how, epsilon)


def _log_sums(met: Iterable[_Met | None], block: Block, how: Arithmetic, epsilon: float) -> Array:
    own = reduce(module_of(block.costs).logaddexp, (m[2] for m in met if m))
    return passes.with_dustbin(own, how.dustbin_logits(block, epsilon))[0]


def _mass(
    shard: Shard,
    block: Block,
    probes: Probes,
    offset: np.ndarray,
    how: Arithmetic,
    scale: float,
    draw: SampleSpec | None,
    log_sums: Array | None,
) -> _Mass | None:
    if not len((own := shard.own(probes)).rows):
        return None
    if draw is not None:
        row_keys = module_of(block.costs).asarray(draw.row_keys[block.span])
        draw = SampleSpec(draw.threshold, row_keys, shard.arrange(draw.column_keys))
    mass, entries = choose_list_kernels(how.kernels).column_mass(
        block.packed, shard.packed, own, shard.arrange(offset), scale, block.weights, draw, log_sums
    )
    if entries is not None:
        entries = entries._replace(columns=shard.members[entries.columns])
    return to_host(shard.members), to_host(mass), entries


def _share(
    parts: Iterable[_Mass | None],
    block: Block,
    columns: int,
    log_sums: Array | None,
    how: Arithmetic,
    epsilon: float,
) -> Share:
    xp, mass, samples = module_of(block.costs), np.zeros(columns + 1), []
    for members, some, entries in filter(None, parts):
        mass[members] = some
        samples += [entries] if entries else []
    if len(samples) > 1:
        pieces = [
            (xp.searchsorted(starts, xp.arange(len(values)), side="right") - 1, found, values)
            for starts, found, values in samples
        ]
        samples = [by_rows(pieces, len(block))]
    dustbin_logits = how.dustbin_logits(block, epsilon)
    unmatched = (
        xp.zeros(len(block)) if dustbin_logits is None else xp.exp(dustbin_logits - log_sums)
    )
    return Share(mass[:-1], block.weights, samples[0] if samples else None, unmatched=unmatched)
