from dataclasses import asdict, replace

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

from hnn_dist import InputError
from hnn_dist.embedding.svd import sharded
from hnn_dist.embedding.svd.blocks import Operator
from hnn_dist.embedding.svd.lanczos import DOUBLE, SINGLE, choose_sizes, lanczos_svd
from hnn_dist.embedding.svd.sharded import InvariantMatrix
from hnn_dist.kernels import sparse as kernels

# The first runs in float32 and the second in float64.
both_precisions = pytest.mark.parametrize("tol", [1e-3, 1e-9])


def planted(shape, values, seed=0):
    rng = np.random.default_rng(seed)
    left, right = (np.linalg.qr(rng.standard_normal((n, len(values))))[0] for n in shape)
    return (left * values) @ right.T


def assert_is_svd(matrix, result, tol):
    """Check a result against LAPACK and against the definition of its residuals."""
    matrix = matrix.toarray() if sparse.issparse(matrix) else matrix
    U, S, V = result.U.astype(float), result.S, result.V.astype(float)
    exact = np.linalg.svd(matrix, compute_uv=False)[: len(S)]
    scales = np.maximum(exact, 1e-3 * exact[0])
    assert result.converged
    assert (np.abs(S - exact) <= tol * scales).all()
    assert (np.diff(S) <= 0).all()
    for vectors in (U, V):
        np.testing.assert_allclose(vectors.T @ vectors, np.eye(len(S)), atol=tol / 10)
    errors = np.maximum(
        np.linalg.norm(matrix @ V - U * S, axis=0), np.linalg.norm(matrix.T @ U - V * S, axis=0)
    )
    assert (errors <= tol * scales).all()
    assert (np.abs(errors - result.residuals * scales) <= tol / 10 * scales).all()


SLOW_DECAY = 1 / np.sqrt(np.arange(4, 404))
MATRICES = {
    "tall": lambda: planted((700, 400), SLOW_DECAY),
    "wide": lambda: planted((400, 700), SLOW_DECAY),
    "zero": lambda: np.zeros((400, 350)),
    "identity": lambda: sparse.eye_array(400),
    "all ones": lambda: np.ones((400, 350)),
    "rank below k": lambda: planted((400, 350), [5.0, 3, 2, 1, 0.5]),
    "one entry": lambda: sparse.coo_array(([2.0], ([3], [7])), shape=(400, 350)),
    "repeated": lambda: planted((400, 400), np.r_[[3.0] * 7, [2.0] * 20, SLOW_DECAY[:300]]),
    "clustered": lambda: planted((400, 400), np.r_[1 + 1e-7 * np.arange(25), SLOW_DECAY[:300]]),
    "graded": lambda: planted((400, 400), 0.3 ** np.arange(30)),
    "one dominant": lambda: planted((400, 400), np.r_[200, SLOW_DECAY[:300]]),
    "dominant within float32": lambda: planted((400, 400), np.r_[140, 70, SLOW_DECAY[:300]]),
    "rank just k": lambda: planted((400, 350), SLOW_DECAY[:20]),
    "diagonal": lambda: sparse.diags_array(np.r_[100, SLOW_DECAY]),
    "empty rows": lambda: sparse.random_array((600, 500), density=0.002, rng=0),
    "huge entries": lambda: planted((350, 350), 1e60 * SLOW_DECAY[:100]),
    "tiny entries": lambda: planted((350, 350), 1e-21 * SLOW_DECAY[:100]),
    "few columns": lambda: planted((500, 20), SLOW_DECAY[:20]),
    "few rows, of low rank": lambda: planted((21, 500), [2.0, 1.0]),
}


@both_precisions
@pytest.mark.parametrize("name", MATRICES)
def test_agrees_with_a_dense_svd(name, tol):
    matrix = MATRICES[name]()
    assert_is_svd(matrix, lanczos_svd(matrix, 20, tol=tol), tol)


@pytest.mark.parametrize("name", MATRICES)
def test_steps_in_half_precision_give_the_same_answer_in_the_same_type(name, monkeypatch):
    monkeypatch.setattr(kernels, "_CACHE_BYTES", 0)
    monkeypatch.setattr(sharded, "_READS_TO_ROUND", 0)
    matrix = MATRICES[name]()
    result = lanczos_svd(InvariantMatrix.of(matrix).alone(), 20)
    assert_is_svd(matrix, result, 1e-3)
    assert result.U.dtype == lanczos_svd(matrix, 20).U.dtype


@pytest.mark.parametrize(("tol", "rough"), [(1e-3, True), (5e-4, False)])
def test_only_a_loose_tolerance_has_rough_steps_and_residuals_are_exact(tol, rough):
    calls = []

    def note(block):
        calls.append(False)
        return block

    note.rough = lambda block: calls.append(True) or block
    A = Operator.of(MATRICES["tall"]())
    lanczos_svd(replace(A, forward=(note, *A.forward)), 20, tol=tol)
    assert calls == [False] * 2 + [rough] * (len(calls) - 3) + [False]


@pytest.mark.parametrize("name", ["tall", "dominant within float32", "rank just k", "diagonal"])
def test_float32_suffices_with_no_left_basis_through_restarts(name):
    matrix, states = MATRICES[name](), []
    least = choose_sizes(matrix.shape, 20, SINGLE, np.inf)._replace(capacity=128)
    operator = replace(Operator.of(matrix), memory=least.bytes(matrix.shape, SINGLE))
    result = lanczos_svd(operator, 20, on_restart=lambda fetch: states.append(fetch()))
    assert_is_svd(matrix, result, 1e-3)
    assert result.U.dtype == SINGLE
    assert bool(states) == (name != "rank just k")
    assert not any(state.left.size for state in states)


@both_precisions
@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (7, 1), (5, 5)])
def test_full_rank_of_a_tiny_matrix(shape, tol):
    matrix = np.random.default_rng(0).standard_normal(shape)
    assert_is_svd(matrix, lanczos_svd(matrix, min(shape), tol=tol), tol)


@both_precisions
def test_finds_more_copies_of_a_value_than_a_block_has_columns(tol):
    matrix = sparse.diags_array(np.r_[[3.0] * 45, [2.0] * 20, np.linspace(1, 0, 635)])
    assert_is_svd(matrix, lanczos_svd(matrix, 50, tol=tol), tol)


@both_precisions
def test_spans_the_leading_subspaces(tol):
    matrix = planted((500, 400), np.r_[2 + SLOW_DECAY[:10], SLOW_DECAY[:300]])
    result = lanczos_svd(matrix, 10, tol=tol)
    left, _, right = np.linalg.svd(matrix)
    for found, exact in ((result.U, left[:, :10]), (result.V, right[:10].T)):
        assert np.linalg.norm(found @ found.T - exact @ exact.T, 2) < 2 * tol


FLAT = sparse.random_array((700, 600), density=0.02, rng=1, format="csr")


def test_uses_float32_only_where_it_meets_the_tolerance():
    assert lanczos_svd(MATRICES["tall"](), 20).U.dtype == SINGLE
    assert lanczos_svd(MATRICES["graded"](), 20).U.dtype == DOUBLE


def test_a_seed_repeats_and_signs_do_not_depend_on_it():
    matrix = MATRICES["tall"]()
    first, again, other = (lanczos_svd(matrix, 8, tol=1e-9, seed=seed) for seed in (1, 1, 2))
    np.testing.assert_equal(asdict(first), asdict(again))
    assert not np.array_equal(first.U, other.U)
    np.testing.assert_allclose(first.U, other.U, atol=1e-7)
    assert (first.U[np.abs(first.U).argmax(axis=0), np.arange(8)] > 0).all()


@pytest.mark.parametrize("tol", [1e-4, 1e-5])
@pytest.mark.slow
def test_resuming_from_any_restart_gives_the_same_bits(tol):
    states = []
    whole = lanczos_svd(FLAT, 40, tol=tol, on_restart=lambda fetch: states.append(fetch()))
    assert_is_svd(FLAT, whole, tol)
    assert len(states) == whole.restarts >= 2
    for state in (states[0], states[-1]):
        np.testing.assert_equal(asdict(lanczos_svd(FLAT, 40, tol=tol, start=state)), asdict(whole))


def test_counts_its_products_and_needs_nothing_else():
    widths = []

    def count(block):
        widths.append(block.shape[1])
        return block

    A = Operator.of(aslinearoperator(FLAT))
    counting = replace(A, forward=(count, *A.forward), backward=(count, *A.backward))
    assert lanczos_svd(counting, 10).products == sum(widths)


def test_says_when_it_stops_early():
    result = lanczos_svd(FLAT, 40, tol=1e-4, max_restarts=0)
    assert not result.converged
    errors = np.linalg.norm(FLAT.T @ result.U - result.V * result.S, axis=0)
    assert result.max_residual == pytest.approx((errors / result.S).max(), rel=1e-3)


@pytest.mark.slow
def test_a_small_budget_shrinks_the_basis_and_a_smaller_one_is_refused():
    roomy = choose_sizes(FLAT.shape, 20, SINGLE, np.inf)
    operator = replace(Operator.of(FLAT), memory=0.8 * roomy.bytes(FLAT.shape, SINGLE))
    assert choose_sizes(FLAT.shape, 20, SINGLE, operator.memory).capacity < roomy.capacity
    assert_is_svd(FLAT, lanczos_svd(operator, 20), 1e-3)
    with pytest.raises(InputError, match="add workers"):
        lanczos_svd(replace(operator, memory=1e5), 20)


def test_refuses_an_impossible_rank_and_nan():
    with pytest.raises(InputError, match="rank 3 or less"):
        lanczos_svd(np.ones((3, 9)), 4)
    with pytest.raises(InputError, match="NaN"):
        lanczos_svd(np.full((5, 5), np.nan), 2)
