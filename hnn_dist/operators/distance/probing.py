"""What one task of an approximate pass computes: a block of rows against the lists it probes."""

import numpy as np

from hnn_dist.kernels.arrays import Array, module_of, to_host
from hnn_dist.kernels.inverted_lists import ProbeCounts, Probes
from hnn_dist.kernels.select import choose_list_kernels
from hnn_dist.kernels.tiles import Draw, ranked
from hnn_dist.operators.distance import inverted_lists, passes
from hnn_dist.operators.distance.inverted_lists import InvertedLists, choose_probes
from hnn_dist.operators.distance.matches import Matches, Survey
from hnn_dist.operators.distance.passes import Arithmetic, Share, Sources
from hnn_dist.operators.distance.placed import Order
from hnn_dist.settings import Settings


def choose(
    rows: Sources, lists: InvertedLists, how: Arithmetic, bias: np.ndarray, nprobe: ProbeCounts
) -> Probes:
    """Return the lists that each row is to probe."""
    offset = _offset(lists, how, bias)
    return choose_probes(rows.load(), lists, offset, nprobe, choose_list_kernels(how.kernels))


def survey(
    rows: Sources,
    lists: InvertedLists,
    how: Arithmetic,
    bias: np.ndarray,
    k: int,
    epsilon: float | None,
    nprobe: ProbeCounts,
) -> Survey:
    """Probe once. Every row must be able to meet ``k`` columns; sums need an ``epsilon``."""
    block, offset = rows.load(), lists.arrange(_offset(lists, how, bias), -np.inf)
    probes = choose(block, lists, how, bias, nprobe)
    scale = how.gain / epsilon if epsilon else 0.0
    found, values, sums = choose_list_kernels(how.kernels).scan(
        block.packed, lists.packed, probes, offset, k, scale
    )
    scores = (how.gain * values - block.costs[:, None]).astype(how.kernels.dtype)
    sums = sums - block.costs / (epsilon or 1.0)
    return Survey(*map(to_host, (lists.members[found].astype(np.int32), scores, sums)))


def rank(
    part: tuple[Sources, Survey, np.ndarray],
    lists: InvertedLists,
    how: Arithmetic,
    bias: np.ndarray,
    k: int,
    epsilon: float | None,
) -> Matches:
    """Rank what the rows met and what was ``suggested`` to them (-1 for none), in float32 or more.

    The survey may have been made under a slightly different bias.
    """
    rows, seen, suggested = part
    block, xp = rows.load(), module_of(lists.costs)
    candidates = xp.sort(xp.asarray(np.hstack([seen.indices, suggested]), dtype=np.int64), axis=1)
    distinct = candidates >= 0
    distinct[:, 1:] &= candidates[:, 1:] != candidates[:, :-1]
    candidates = xp.maximum(candidates, 0)
    values = how.kernels.pair_products(block.packed, lists.packed, lists.places[candidates])
    values = xp.where(distinct, values + _offset(lists, how, bias)[candidates], -np.inf)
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


def exact_best(
    rows: Sources, lists: InvertedLists, how: Arithmetic, bias: np.ndarray
) -> np.ndarray:
    """Return each row's best score over all columns."""
    block, offset = rows.load(), lists.arrange(_offset(lists, how, bias), -np.inf)
    _, best, _ = passes.best_columns(block.packed, lists.packed, offset, 1, how)
    return to_host((how.gain * best[:, 0] - block.costs).astype(how.kernels.dtype))


def column_mass(
    rows: Sources,
    probes: Probes,
    lists: InvertedLists,
    how: Arithmetic,
    bias: np.ndarray,
    epsilon: float,
    draw: Draw | None = None,
) -> Share:
    """Return the block's share of the preference and, with ``draw``, a sample of its plan."""
    block, offset, xp = rows.load(), _offset(lists, how, bias), module_of(lists.costs)
    if draw is not None:
        keys = xp.asarray(draw.row_keys[block.span]), lists.arrange(xp.asarray(draw.column_keys), 0)
        draw = Draw(draw.threshold, *keys)
    arranged = lists.arrange(offset - offset.max(), -np.inf)
    mass, entries = choose_list_kernels(how.kernels).column_mass(
        block.packed, lists.packed, probes, arranged, how.gain / epsilon, block.weights, draw
    )
    if entries is not None:
        entries = entries._replace(columns=lists.members[entries.columns].astype(np.int32))
    return Share(to_host(mass[lists.places]), block.weights, entries)


def warm_up(order: Order, how: Arithmetic, settings: Settings) -> None:
    """Call every kernel once, on one vector."""
    bias, nprobe, keys = np.zeros(1), ProbeCounts(1), np.zeros(2, np.int32)
    centres = inverted_lists.fit_centres(order, 1)
    lists = inverted_lists.sort_into_lists(order, centres, [inverted_lists.assign(order, centres)])
    exact_best(order, lists, how, bias)
    probes = choose(order, lists, how, bias, nprobe)
    if how.kernels.device == "cpu":  # with only one list there was nothing to choose
        kernels, two = choose_list_kernels(how.kernels), np.repeat(centres, 2, axis=0)
        list(kernels.choose(order.load().packed, two, two[:, 0], nprobe, keys[:1], keys))
    draw = Draw(0.5, keys[:1], keys[:1])
    column_mass(order, probes, lists, how, bias, 1.0, draw).sampled_mass(bias + 1)


def _offset(lists: InvertedLists, how: Arithmetic, bias: np.ndarray) -> Array:
    return (module_of(lists.costs).asarray(bias) - lists.costs) / how.gain
