import threading
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from hnn_dist.embedding.svd import blocks
from hnn_dist.embedding.svd.lanczos import SINGLE, lanczos_svd
from hnn_dist.embedding.svd.sharded import InvariantMatrix, balanced_bounds
from tests.ranks import run_on_threads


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


def in_team(size, matrix, work, threads=1):
    """Return what ``work`` makes of each member's operator."""

    def member(comm):
        comm.threads = threads
        return work(matrix.shard(comm.rank, size, threads).open(comm))

    return run_on_threads(member, size)


def formed(size, matrix, threads=1):
    """Return the operator and its transpose as arrays, from their products."""

    def both(operator):
        return [
            A @ A.right.place(np.eye(A.right.size)[A.right.rows]) for A in (operator, operator.T)
        ]

    return map(np.vstack, zip(*in_team(size, matrix, both, threads), strict=True))


def solved(size, matrix, rank, **options):
    parts = in_team(size, matrix, lambda A: lanczos_svd(A, rank, **options))
    U, V = (np.vstack([getattr(part, name) for part in parts]) for name in "UV")
    return replace(parts[0], U=U, V=V)


@pytest.mark.parametrize(("size", "threads"), [(1, 1), (1, 3), (3, 2), (5, 1)])
@pytest.mark.parametrize("shape", [(40, 25), (25, 40), (2, 1)])
@pytest.mark.parametrize("density", [0, 0.02, 0.5])
def test_products_are_those_of_the_formed_matrix(size, threads, shape, density):
    X, D1, D2 = problem(*shape, density)
    forward, backward = formed(size, InvariantMatrix.of(X, D1, D2), threads)
    exact = sum(four_terms(X, D1, D2)) / 4
    np.testing.assert_allclose(forward, exact, atol=1e-14)
    np.testing.assert_allclose(backward, exact.T, atol=1e-14)


@pytest.mark.parametrize("size", [1, 3])
def test_a_missing_map_is_the_identity(size):
    X, D1, _ = problem(30, 20, 0.3)
    for word_map, exact in ((None, X), (D1, (X + D1 @ X) / 2)):
        forward, backward = formed(size, InvariantMatrix.of(X, word_map))
        np.testing.assert_allclose(forward, exact.toarray())
        np.testing.assert_allclose(backward, exact.T.toarray())


@pytest.mark.slow
def test_minimises_the_four_term_objective():
    X, D1, D2 = problem(420, 380)
    terms = four_terms(X, D1, D2)
    result = lanczos_svd(InvariantMatrix.of(X, D1, D2).alone(), 6, tol=1e-8)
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


def decaying():
    X, D1, D2 = problem(400, 500)
    return sparse.diags_array(1 / np.arange(1, 401)) @ X, D1, D2


@pytest.mark.parametrize(("size", "tol"), [(2, 1e-3), (3, 1e-9), (4, 1e-3), (8, 1e-3), (16, 1e-3)])
def test_any_team_gives_the_result_of_one(size, tol):
    one, many = (solved(n, InvariantMatrix.of(*decaying()), 10, tol=tol) for n in (1, size))
    exact = np.linalg.svd(sum(four_terms(*decaying())) / 4, compute_uv=False)[:10]
    np.testing.assert_allclose(many.S, exact, rtol=tol)
    np.testing.assert_allclose(many.U, one.U, atol=tol)
    np.testing.assert_allclose(many.V, one.V, atol=tol)


@pytest.mark.parametrize("tol", [1e-3, 1e-9])
def test_a_team_may_have_more_members_than_the_matrix_has_rows(tol):
    X = np.arange(6.0).reshape(2, 3)
    result = solved(4, InvariantMatrix.of(X), 2, tol=tol)
    np.testing.assert_allclose(result.U * result.S @ result.V.T, X, atol=10 * tol)


def test_a_team_finds_all_of_a_cluster():
    values = np.r_[10 + 0.015 * np.linspace(1, 0, 60), np.full(940, 5.0)]
    result = solved(3, InvariantMatrix.of(sparse.diags_array(values)), 40)
    np.testing.assert_allclose(result.S, values[:40], rtol=2e-3)


def test_members_whose_lapack_differs_build_one_basis(monkeypatch):
    matrix, eigh, rng = InvariantMatrix.of(*decaying()), np.linalg.eigh, np.random.default_rng(0)
    usual = solved(2, matrix, 10)

    def with_any_signs(array):
        values, vectors = eigh(array)
        return values, vectors * rng.choice([-1, 1], len(values))

    monkeypatch.setattr(np.linalg, "eigh", with_any_signs)
    monkeypatch.setattr(blocks, "_lapack_mark", threading.get_native_id)
    np.testing.assert_allclose(solved(2, matrix, 10).U, usual.U, atol=1e-2)


def test_two_languages_on_two_members_swap_only_the_translated_words():
    X = sparse.block_diag([np.ones((n, n)) for n in (100, 101)], format="csr")
    links = sparse.csr_array((np.ones(7), (np.arange(7), np.arange(110, 117))), X.shape)
    matrix = replace(InvariantMatrix.of(X, links + links.T, links + links.T), seams=[100])

    def sent(A):
        comm = A.left.worker.comm
        comm.messages = comm.bytes = 0
        A @ A.right.random(32, SINGLE, 0)
        return comm.messages, comm.bytes

    assert in_team(2, matrix, sent) == [(2, 2 * 7 * 32 * 4)] * 2


def test_unequal_languages_are_multiplied_whole_with_no_exchange_of_their_own():
    sizes = (40, 60)
    X = sparse.block_diag(
        [sparse.random_array((n, n), density=900 / n**2, rng=n) for n in sizes], format="csr"
    )
    links = sparse.csr_array((np.ones(7), (np.arange(7), np.arange(45, 52))), X.shape)
    D = links + links.T
    matrix = replace(InvariantMatrix.of(X, D, D), seams=[40])
    exact = sum(four_terms(X, D, D)) / 4
    for found, wanted in zip(formed(2, matrix), (exact, exact.T), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-14)

    def messages(A):
        before = A.left.worker.comm.messages
        A.forward[1](A.forward[0](A.right.random(32, SINGLE, 0)))
        return A.left.worker.comm.messages - before

    assert in_team(2, matrix, messages) == [1, 1]


def test_bands_are_balanced_by_non_zeros():
    sizes = 2000 // np.arange(10, 1010)
    matrix = InvariantMatrix.of(sparse.csr_array(np.arange(200) < sizes[:, None] * 2, dtype="f4"))
    strips = [read() for rank in range(3) for read in matrix.shard(rank, 3, 1).forward[1].strips]
    costs = [strip.nnz + 4 * strip.shape[0] for strip in strips]
    assert len(costs) == 3
    assert max(costs) < 1.1 * min(costs)


def test_no_range_is_empty():
    assert balanced_bounds(np.array([1, 100, 1]), 8) == (0, 1, 2, 3)
    assert balanced_bounds(np.zeros(5), 3) == (0, 5)
