import numpy as np
import pytest
from scipy import sparse

from hnn_dist.kernels.cpu.edges import CompiledEdgeKernels
from hnn_dist.kernels.edges import EdgeKernels, Pattern
from hnn_dist.kernels.pool import DevicePool
from hnn_dist.kernels.select import choose_kernels

HALF = choose_kernels("cpu", "half", 1 << 24)


@pytest.fixture(params=[EdgeKernels, CompiledEdgeKernels])
def kernels(request):
    return request.param(DevicePool("cpu", 3))


def sides(m, n, d=19):
    rng = np.random.default_rng(0)
    return rng.standard_normal((m, d), np.float32), rng.standard_normal((n, d), np.float32)


def test_a_pattern_lists_each_pair_once_from_both_sides():
    rows, columns = np.array([2, 0, 2, 0, 2]), np.array([1, 3, 0, 3, 1])
    (ahead, behind, order), places = Pattern.of(rows, columns, (4, 5))
    assert [part.tolist() for part in ahead] == [[0, 1, 1, 3, 3], [0, 2, 2], [3, 0, 1]]
    assert [part.tolist() for part in behind] == [[0, 1, 2, 2, 3, 3], [0, 1, 3], [2, 2, 0]]
    assert (order.tolist(), places.tolist()) == ([1, 2, 0], [2, 0, 1, 0, 2])


@pytest.mark.parametrize(
    ("width", "dtype"), [(19, "f4"), (6, "f4"), (1, "f8"), (12, "f8"), (15, "f8")]
)
def test_products_over_listed_pairs_match_dense_ones(kernels, width, dtype):
    x, y = (side.astype(dtype) for side in sides(40, 7, width))
    rng = np.random.default_rng(1)
    listed = rng.random((40, 7)) < np.linspace(0, 1, 40)[:, None]  # from empty rows to full ones
    edges = Pattern.of(*np.nonzero(listed), listed.shape)[0].ahead
    products = kernels.products(x, y, edges.rows, edges.columns)
    np.testing.assert_allclose(products, (x @ y.T)[listed], atol=1e-5)

    values, out = products * (rng.random(len(products)) < 0.8), x[3:].copy()
    kernels.add_product(out, edges, values, y, slice(3, 40))
    matrix = sparse.coo_array((values, np.nonzero(listed)), listed.shape).toarray()
    np.testing.assert_allclose(out, (x + matrix @ y)[3:], atol=1e-4)


@pytest.mark.parametrize(("m", "n", "k"), [(333, 70, 48), (17, 8300, 16), (40, 90, 48), (9, 9, 5)])
def test_both_searches_find_the_nearest(kernels, m, n, k):
    x, y = sides(m, n)
    costs = np.linspace(0, 3, m), np.linspace(2, -2, n)
    distances = costs[0][:, None] + costs[1] - x.astype(float) @ y.T
    lists = kernels.nearest_both_ways(HALF, x, y, costs, k)
    for found, exact in zip(lists, (distances, distances.T), strict=True):
        listed = np.sort(np.take_along_axis(exact, found, axis=1))
        np.testing.assert_allclose(listed, np.sort(exact)[:, :k], atol=3e-3)
        assert np.diff(np.sort(found)).all()


def test_threads_do_not_decide_among_equal_vectors():
    x, y = (side.repeat(50, axis=0) for side in sides(4, 6))
    costs = np.zeros(200), np.zeros(300)
    one, five = (
        np.vstack(
            CompiledEdgeKernels(DevicePool("cpu", threads)).nearest_both_ways(HALF, x, y, costs, 16)
        )
        for threads in (1, 5)
    )
    assert np.array_equal(one, five)
    assert np.diff(np.sort(one)).all()
