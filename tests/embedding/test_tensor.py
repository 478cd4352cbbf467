from itertools import product

import numpy as np
import pytest
from scipy import sparse
from threadpoolctl import threadpool_limits

from hnn_dist.embedding.tensor import decompose_tensor
from hnn_dist.errors import ConvergenceWarning, InputError


@pytest.fixture(autouse=True, scope="module")
def _one_thread():
    with threadpool_limits(1):
        yield


def multiplied(tensor, matrices):
    return np.einsum("ijk,ai,bj,ck->abc", tensor, *matrices, optimize=True)


def unfolded(tensor, mode):
    return np.moveaxis(tensor, mode, 0).reshape(tensor.shape[mode], -1)


def problem(shape, density, seed=0):
    rng = np.random.default_rng(seed)
    tensor = rng.random(shape) * (rng.random(shape) < density)
    return tensor, [rng.random((n, n)) * (rng.random((n, n)) < 2 / n) for n in shape]


def decompose(tensor, maps, **options):
    maps = [None if each is None else sparse.csr_array(each) for each in maps]
    return decompose_tensor(np.argwhere(tensor), tensor[tensor != 0], tensor.shape, maps, **options)


def translations(tensor, maps):
    return [multiplied(tensor, each) for each in product(*((np.eye(len(d)), d) for d in maps))]


def dense_tucker(tensor, ranks):
    """Orthogonal iteration from the higher-order SVD, with LAPACK."""
    u = [np.linalg.svd(unfolded(tensor, n), False)[0][:, : ranks[n]] for n in range(3)]
    for n in [0, 1, 2] * 60:
        others = [np.eye(len(u[n])) if i == n else u[i].T for i in range(3)]
        u[n] = np.linalg.svd(unfolded(multiplied(tensor, others), n), False)[0][:, : ranks[n]]
    return multiplied(tensor, [each @ each.T for each in u])


@pytest.mark.parametrize("ranks", [(3, 3, 3), (4, 2, 3)])
def test_it_matches_a_dense_decomposition_of_the_mean_translation(ranks):
    tensor, maps = problem((14, 9, 11), 0.2)
    result = decompose(tensor, maps, rank=ranks, tol=1e-13, max_sweeps=300)
    mean, model = (
        np.mean(translations(tensor, maps), axis=0),
        multiplied(result.core, result.factors),
    )
    assert result.converged
    np.testing.assert_allclose(model, dense_tucker(mean, ranks), atol=1e-5)
    assert np.sum((mean - model) ** 2) == pytest.approx(np.sum(mean**2) - result.norms[-1] ** 2)
    assert (np.diff(result.norms) > -1e-12).all()
    for factor in result.factors:
        np.testing.assert_allclose(factor.T @ factor, np.eye(factor.shape[1]), atol=1e-10)


def test_it_is_closer_to_the_eight_translations_than_the_plain_decomposition():
    tensor, maps = problem((14, 9, 11), 0.2, seed=1)
    results = decompose(tensor, maps, rank=3), decompose(tensor, [None] * 3, rank=3)
    invariant, plain = (
        np.sum((np.array(translations(tensor, maps)) - multiplied(r.core, r.factors)) ** 2)
        for r in results
    )
    assert invariant < plain


def test_a_planted_model_is_recovered_where_lanczos_must_iterate():
    rng = np.random.default_rng(0)
    factors = [rng.normal(size=(n, 3)) * (rng.random((n, 1)) < 0.9) for n in (400, 25, 24)]
    tensor = multiplied(rng.normal(size=(3, 3, 3)), factors)
    shift = np.roll(np.eye(400), 1, axis=0)
    result = decompose(tensor, [shift, None, None], rank=3)
    expected = (tensor + np.roll(tensor, 1, axis=0)) / 2
    np.testing.assert_allclose(multiplied(result.core, result.factors), expected, atol=1e-6)


def test_exact_translations_share_their_vectors():
    tensor = np.zeros((12, 12, 12))
    tensor[:6, :6, :6], tensor[6:, 6:, 6:] = (problem((6, 6, 6), 0.3, seed)[0] for seed in (1, 2))
    swap = np.roll(np.eye(12), 6, axis=0)
    for factor in decompose(tensor, [swap] * 3, rank=3).factors:
        np.testing.assert_allclose(factor[:6], factor[6:], atol=1e-9)


def test_stopping_early_is_reported():
    with pytest.warns(ConvergenceWarning, match="2 sweeps"):
        assert not decompose(*problem((14, 9, 11), 0.2), rank=3, max_sweeps=2).converged


def test_repeated_entries_add_up_and_the_rank_may_exceed_the_tensors():
    result = decompose_tensor([[0, 1, 2], [0, 1, 2]], [1, 2], (3, 3, 3), rank=2)
    assert result.norms[-1] == pytest.approx(3)
    assert multiplied(result.core, result.factors)[0, 1, 2] == pytest.approx(3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rank": 4}, "rank of mode 0"),
        ({"rank": (3, 1, 2)}, "product of the other two"),
        ({"rank": (2, 2)}, "3 modes"),
        ({"maps": [np.eye(2), None, None]}, r"maps\[0\]"),
        ({"indices": [[0, 0, 3]]}, "within the shape"),
        ({"indices": [[0, 0]]}, "row of 3"),
        ({"values": [np.nan]}, "finite"),
    ],
)
def test_bad_arguments_are_named(change, message):
    arguments = {"indices": [[0, 0, 0]], "values": [1], "shape": (3, 3, 3), "rank": 1}
    with pytest.raises(InputError, match=message):
        decompose_tensor(**arguments | change)
