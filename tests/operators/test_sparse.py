import os
import signal
from dataclasses import asdict
from itertools import pairwise

import numpy as np
import pytest
from scipy import sparse

from hnn_dist.operators.sparse.sharded import InvariantOperator, ShardedMatrix, balanced_bounds
from hnn_dist.runtime.cluster import connect
from hnn_dist.runtime.settings import ClusterOptions
from hnn_dist.tilsa.lanczos import lanczos_svd


def problem(rows, columns, density=0.02):
    shapes = [(rows, columns), (rows, rows), (columns, columns)]
    return [
        sparse.random_array(shape, density=share, rng=seed, format="csr")
        for seed, (shape, share) in enumerate(
            zip(shapes, [density, 1 / rows, 1 / columns], strict=True)
        )
    ]


def four_terms(X, D1, D2):
    return [term.toarray() for term in (X, D1 @ X, X @ D2.T, D1 @ X @ D2.T)]


def operator_of(runtime, X, *maps):
    return InvariantOperator(ShardedMatrix.from_scipy(runtime, X), *maps)


def formed(operator):
    """Return the operator and its transpose as arrays, from their products."""
    sides = (
        (operator.multiply, operator.right, operator.left),
        (operator.multiply_transposed, operator.left, operator.right),
    )
    for multiply, source, target in sides:
        block = target.subtract(multiply(source.place(np.eye(source.size))), [], None)
        yield target.collect([block], float, source.size)


@pytest.mark.parametrize("shape", [(40, 25), (25, 40), (2, 1)])
@pytest.mark.parametrize("density", [0, 0.02, 0.5])
def test_products_are_those_of_the_formed_matrix(three_workers, shape, density):
    X, D1, D2 = problem(*shape, density)
    forward, backward = formed(operator_of(three_workers, X, D1, D2))
    exact = sum(four_terms(X, D1, D2)) / 4
    np.testing.assert_allclose(forward, exact, atol=1e-14)
    np.testing.assert_allclose(backward, exact.T, atol=1e-14)


def test_a_missing_map_is_the_identity(runtime):
    X, D1, _ = problem(30, 20, 0.3)
    np.testing.assert_allclose(next(formed(operator_of(runtime, X))), X.toarray())
    np.testing.assert_allclose(
        next(formed(operator_of(runtime, X, D1))), (X + D1 @ X).toarray() / 2
    )


def test_minimises_the_four_term_objective(runtime):
    X, D1, D2 = problem(420, 380)
    terms = four_terms(X, D1, D2)
    result = lanczos_svd(operator_of(runtime, X, D1, D2), 6, tol=1e-8)
    U, V = result.U * result.S, result.V

    def objective(U, V):
        return sum(np.sum((term - U @ V.T) ** 2) for term in terms)

    # Alternating least squares on the four terms themselves, with no use of their mean.
    A = np.random.default_rng(0).standard_normal(U.shape)
    for _ in range(150):
        B = (np.linalg.pinv(np.vstack([A] * 4)) @ np.vstack(terms)).T
        A = np.hstack(terms) @ np.linalg.pinv(np.vstack([B] * 4)).T
    assert objective(U, V) <= objective(A, B) * (1 + 1e-12)
    assert objective(U, V) == pytest.approx(objective(A, B), rel=1e-4)
    residual = sum(U @ V.T - term for term in terms)
    assert np.abs(residual @ V).max() < 1e-7 > np.abs(residual.T @ U).max()


@pytest.mark.parametrize(("tol", "closeness"), [(1e-3, 1e-3), (1e-9, 1e-9)])
def test_three_workers_give_the_result_of_one(runtime, three_workers, tol, closeness):
    X, D1, D2 = problem(400, 500)
    X = sparse.diags_array(1 / np.arange(1, 401)) @ X
    one, three = (
        lanczos_svd(operator_of(each, X, D1, D2), 10, tol=tol) for each in (runtime, three_workers)
    )
    exact = np.linalg.svd(sum(four_terms(X, D1, D2)) / 4, compute_uv=False)[:10]
    np.testing.assert_allclose(three.S, exact, rtol=tol)
    np.testing.assert_allclose(three.U, one.U, atol=closeness)
    np.testing.assert_allclose(three.V, one.V, atol=closeness)


def test_shards_are_balanced_by_non_zeros_and_spread(three_workers):
    sizes = 2000 // np.arange(10, 1010)
    X = sparse.csr_array(np.arange(200) < sizes[:, None] * 2, dtype=np.float32)
    matrix = ShardedMatrix.from_scipy(three_workers, X)
    costs = [X[a:b].nnz + 4 * (b - a) for a, b in pairwise(matrix.forward.bounds)]
    assert max(costs) < 1.05 * min(costs)
    for shards in (matrix.forward, matrix.backward):
        holders = three_workers.client.who_has(shards.remotes).values()
        assert len({address for each in holders for address in each}) == 3


def test_no_range_is_empty():
    assert balanced_bounds(np.array([1, 100, 1]), 8) == (0, 1, 2, 3)
    assert balanced_bounds(np.zeros(5), 3) == (0, 5)


def test_a_worker_killed_mid_run_changes_nothing():
    X, D1, D2 = problem(900, 800)
    with connect(ClusterOptions(workers=2, threads=1, device="cpu")) as runtime:
        operator = operator_of(runtime, X, D1, D2)
        undisturbed = lanczos_svd(operator, 20, tol=1e-4)
        victims = list(runtime.client.run(os.getpid).values())[:1]

        def kill(fetch):
            while victims:
                os.kill(victims.pop(), signal.SIGKILL)

        disturbed = lanczos_svd(operator, 20, tol=1e-4, on_restart=kill)
    assert not victims
    np.testing.assert_equal(asdict(disturbed), asdict(undisturbed))
