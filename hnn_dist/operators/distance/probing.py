"""What one task of an approximate pass computes: a block of rows against the cells it visits."""

from typing import NamedTuple

import numpy as np

from hnn_dist.kernels.arrays import Array, module_of, to_host
from hnn_dist.kernels.inverted_lists import Itinerary, Visits
from hnn_dist.kernels.select import choose_cell_kernels
from hnn_dist.kernels.tiles import Draw, SparseRows, ranked
from hnn_dist.operators.distance import passes
from hnn_dist.operators.distance.inverted_lists import Cells, plan_visits
from hnn_dist.operators.distance.matches import Matches
from hnn_dist.operators.distance.passes import Arithmetic, Sources
from hnn_dist.operators.distance.plans import Sample


class Survey(NamedTuple):
    """What some rows met on their visits: their best columns, those columns' ``bias - D``, and
    an estimate of ``log sum exp((bias - D) / epsilon)``."""

    indices: np.ndarray
    scores: np.ndarray
    log_sums: np.ndarray


def choose(
    rows: Sources, cells: Cells, how: Arithmetic, bias: np.ndarray, itinerary: Itinerary
) -> Visits:
    """Return the visits that every pass of the solver repeats."""
    offset = _offset(cells, how, bias)
    return plan_visits(rows.load(), cells, offset, itinerary, choose_cell_kernels(how.kernels))


def survey(
    rows: Sources,
    cells: Cells,
    how: Arithmetic,
    bias: np.ndarray,
    k: int,
    epsilon: float | None,
    itinerary: Itinerary,
) -> Survey:
    """Visit once. Every row must be able to meet ``k`` columns; sums need an ``epsilon``."""
    block, offset = rows.load(), cells.arrange(_offset(cells, how, bias), -np.inf)
    visits, scale = (
        choose(block, cells, how, bias, itinerary),
        how.gain / epsilon if epsilon else 0.0,
    )
    found, values, sums = choose_cell_kernels(how.kernels).scan(
        block.packed, cells.packed, visits, offset, k, scale
    )
    scores = (how.gain * values - block.costs[:, None]).astype(np.float32)
    sums = sums - block.costs / (epsilon or 1.0)
    return Survey(*map(to_host, (cells.members[found].astype(np.int32), scores, sums)))


def rank(
    rows: Sources,
    seen: Survey,
    suggested: np.ndarray,
    cells: Cells,
    how: Arithmetic,
    bias: np.ndarray,
    k: int,
    epsilon: float | None,
) -> Matches:
    """Rank what the rows met and what was ``suggested`` to them (-1 for none), in float32 or more.

    The survey may have been made under a slightly different bias.
    """
    block, xp = rows.load(), module_of(cells.costs)
    candidates = xp.sort(xp.asarray(np.hstack([seen.indices, suggested]), dtype=np.int64), axis=1)
    distinct = candidates >= 0
    distinct[:, 1:] &= candidates[:, 1:] != candidates[:, :-1]
    candidates = xp.maximum(candidates, 0)
    values = how.kernels.pair_products(block.packed, cells.packed, cells.places[candidates])
    values = xp.where(distinct, values + _offset(cells, how, bias)[candidates], -np.inf)
    indices, best = ranked(candidates, values, k)
    log_sums = xp.asarray(seen.log_sums)
    if epsilon:  # the candidates' terms of each sum are now known better
        logits = (how.gain * values - block.costs[:, None]) / epsilon - log_sums[:, None]
        listed = xp.exp(xp.asarray(seen.scores / epsilon - seen.log_sums[:, None])).sum(axis=1)
        peak = logits.max(axis=1)
        total = xp.log(xp.exp(logits - peak[:, None]).sum(axis=1)) + peak
        rest = xp.log(xp.maximum(1 - listed, 1e-30))
        log_sums = log_sums + xp.logaddexp(total, rest) + block.costs / epsilon
    return passes.matches(block, indices, best, log_sums, how, epsilon)


def exact_best(rows: Sources, cells: Cells, how: Arithmetic, bias: np.ndarray) -> np.ndarray:
    """Return each row's best score over all columns."""
    block, offset = rows.load(), cells.arrange(_offset(cells, how, bias), -np.inf)
    _, best, _ = passes.best_columns(block.packed, cells.packed, offset, 1, how)
    return to_host((how.gain * best[:, 0] - block.costs).astype(how.kernels.dtype))


def column_mass(
    rows: Sources, visits: Visits, cells: Cells, how: Arithmetic, bias: np.ndarray, epsilon: float
) -> np.ndarray:
    """Return the block's share of the preference."""
    return _pass(rows, visits, cells, how, bias, epsilon, None)[0]


def draw_sample(
    rows: Sources,
    visits: Visits,
    cells: Cells,
    how: Arithmetic,
    bias: np.ndarray,
    epsilon: float,
    draw: Draw,
) -> Sample:
    """Return the block's share of the preference, with a sample of its plan."""
    block = rows.load()
    xp = module_of(block.costs)
    keys = xp.asarray(draw.row_keys[block.span]), cells.arrange(xp.asarray(draw.column_keys), 0)
    mass, entries = _pass(block, visits, cells, how, bias, epsilon, Draw(draw.threshold, *keys))
    assert entries is not None
    columns = cells.members[entries.columns].astype(np.int32)
    return Sample(entries._replace(columns=columns), block.weights, mass)


def _offset(cells: Cells, how: Arithmetic, bias: np.ndarray) -> Array:
    return (module_of(cells.costs).asarray(bias) - cells.costs) / how.gain


def _pass(
    rows: Sources,
    visits: Visits,
    cells: Cells,
    how: Arithmetic,
    bias: np.ndarray,
    epsilon: float,
    draw: Draw | None,
) -> tuple[np.ndarray, SparseRows | None]:
    block, offset = rows.load(), _offset(cells, how, bias)
    arranged = cells.arrange(offset - offset.max(), -np.inf)
    mass, entries = choose_cell_kernels(how.kernels).column_mass(
        block.packed, cells.packed, visits, arranged, how.gain / epsilon, block.weights, draw
    )
    return to_host(mass[cells.places]), entries
