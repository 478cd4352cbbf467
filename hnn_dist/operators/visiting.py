"""What one task of an approximate pass computes: a block of rows against the cells it visits."""

import numpy as np

from hnn_dist.kernels.arrays import Array, module_of, to_host
from hnn_dist.kernels.cells import Visits
from hnn_dist.kernels.select import choose_cell_kernels
from hnn_dist.kernels.tiles import Draw, SparseRows, ranked
from hnn_dist.operators import passes
from hnn_dist.operators.cells import Cells, Itinerary, plan_visits
from hnn_dist.operators.matches import Matches
from hnn_dist.operators.passes import Arithmetic, Sources
from hnn_dist.operators.plans import Sample

_SPARE_CANDIDATES = 2


def choose(
    rows: Sources, cells: Cells, how: Arithmetic, bias: np.ndarray, itinerary: Itinerary
) -> Visits:
    """Return the visits that every later pass of the block repeats."""
    return plan_visits(rows.load(), cells, _offset(cells, how, bias), itinerary, how.kernels)


def log_sums(
    rows: Sources,
    cells: Cells,
    how: Arithmetic,
    bias: np.ndarray,
    epsilon: float,
    itinerary: Itinerary,
) -> np.ndarray:
    """Estimate ``log sum exp((bias - D) / epsilon)`` along each row."""
    block, offset = rows.load(), _offset(cells, how, bias)
    visits = plan_visits(block, cells, offset, itinerary, how.kernels)
    _, _, sums = choose_cell_kernels(how.kernels).scan(
        block.packed, cells.packed, visits, cells.arrange(offset, -np.inf), 0, how.gain / epsilon
    )
    return to_host(sums - block.costs / epsilon)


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


def search(
    rows: Sources,
    cells: Cells,
    how: Arithmetic,
    bias: np.ndarray,
    k: int,
    epsilon: float | None,
    itinerary: Itinerary,
) -> Matches:
    """Return each row's best columns among the cells it visits, ranked in at least float32."""
    block, offset = rows.load(), _offset(cells, how, bias)
    visits = plan_visits(block, cells, offset, itinerary, how.kernels)
    k, arranged = min(k, len(offset)), cells.arrange(offset, -np.inf)
    wanted, scale = min(k + _SPARE_CANDIDATES, len(offset)), how.gain / epsilon if epsilon else 0.0
    found, rough, sums = choose_cell_kernels(how.kernels).scan(
        block.packed, cells.packed, visits, arranged, wanted, scale
    )
    exact = how.kernels.pair_products(block.packed, cells.packed, found) + arranged[found]
    exact = module_of(exact).where(rough > -np.inf, exact, -np.inf)
    return passes.matches(block, *ranked(cells.members[found], exact, k), sums, how, epsilon)


def mean_nearest(
    rows: Sources, cells: Cells, how: Arithmetic, k: int, itinerary: Itinerary
) -> np.ndarray:
    """Return each row's mean distance to the ``k`` nearest columns that it finds."""
    found = search(rows, cells, how, np.zeros(len(cells.costs)), k, None, itinerary)
    return -found.scores.mean(axis=1, dtype=np.float64)


def agreements(
    rows: Sources, cells: Cells, how: Arithmetic, bias: np.ndarray, itinerary: Itinerary
) -> int:
    """Count the rows whose first choice scores as well as that of an exact search."""
    block, offset = rows.load(), cells.arrange(_offset(cells, how, bias), -np.inf)
    found = search(block, cells, how, bias, 1, None, itinerary).scores[:, 0]
    _, best, _ = passes.best_columns(block.packed, cells.packed, offset, 1, how)
    exact = to_host((how.gain * best[:, 0] - block.costs).astype(how.kernels.dtype))
    return int((found >= exact).sum())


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
