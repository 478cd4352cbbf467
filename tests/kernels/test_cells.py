import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import logsumexp, softmax

from hnn_dist.kernels.cells import CellKernels, Visits
from hnn_dist.kernels.cpu.cells import FusedCellKernels
from hnn_dist.kernels.cpu.fused import FusedKernels
from hnn_dist.kernels.tiles import Draw, TileKernels

M, BOUNDS, SCALE = 300, np.array([0, 32, 96, 672, 704]), 4.0


@pytest.fixture(
    params=[CellKernels(TileKernels()), FusedCellKernels(FusedKernels())], ids=["plain", "fused"]
)
def case(request):
    """Kernels, their arguments, and the dense values and visit weights that those describe."""
    rng, kernels = np.random.default_rng(0), request.param
    x, y = (rng.normal(size=(count, 7)).astype(np.float32) / 3 for count in (M, BOUNDS[-1]))
    offset = np.where(rng.random(len(y)) < 0.1, -np.inf, rng.normal(size=len(y)) / 5)
    counts = rng.choice(np.array([0, 1, 5], np.float32), size=(4, M))
    counts[0], counts[3] = 1, 0  # everyone visits the first cell, and no one the last
    cell, rows = np.nonzero(counts)
    visits = Visits(
        BOUNDS, np.searchsorted(cell, np.arange(5)), rows.astype(np.int32), counts[cell, rows]
    )
    arguments = kernels.tiles.pack(x), kernels.tiles.pack(y), visits, offset
    return (
        kernels,
        arguments,
        x.astype(float) @ y.T + offset,
        np.repeat(counts.T, np.diff(BOUNDS), 1),
    )


def test_scan(case):
    kernels, arguments, values, counts = case
    indices, best, sums = kernels.scan(*arguments, 4, SCALE)
    visited = np.where(counts > 0, values, -np.inf)
    np.testing.assert_array_equal(indices, np.argsort(-visited)[:, :4])
    np.testing.assert_allclose(best, -np.sort(-visited)[:, :4], atol=1e-5)
    np.testing.assert_allclose(sums, logsumexp(SCALE * values, 1, b=counts), atol=1e-5)


def test_column_mass_and_its_sample(case):
    kernels, arguments, values, counts = case
    rng, weights = np.random.default_rng(1), np.linspace(1, 2, M)
    draw = Draw(0.1, *(rng.integers(2**31, size=count, dtype=np.int32) for count in values.shape))
    plan = counts * softmax(SCALE * values, axis=1)
    plan /= plan.sum(axis=1, keepdims=True)
    mass, sample = kernels.column_mass(*arguments, SCALE, weights, draw)
    np.testing.assert_allclose(mass, weights @ plan, rtol=1e-4)
    uniform = (draw.row_keys[:, None].astype(np.int64) + draw.column_keys) % 2**31 / 2**31
    drawn = csr_array((sample.values, sample.columns, sample.starts), shape=plan.shape).toarray()
    np.testing.assert_allclose(
        drawn, np.where(plan > 0.1 * uniform, np.maximum(plan, 0.1), 0), atol=1e-4
    )
