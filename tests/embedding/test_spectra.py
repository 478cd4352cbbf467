"""Seeded random problems of the kinds that fool an iterative SVD, against dense float64."""

import numpy as np
import pytest
from scipy import sparse

from hnn_dist import InputError, decompose_tensor
from hnn_dist.embedding.svd.lanczos import lanczos_svd


def assert_has_values(result, exact, tol):
    """A residual of ``tol`` places a value within ``tol``, and the deflated check adds as much."""
    exact = np.sort(exact)[::-1][: len(result.S)]
    assert result.converged
    assert (np.abs(result.S - exact) <= 3 * tol * np.maximum(exact, 1e-3 * exact[0])).all()


@pytest.mark.parametrize("seed", range(16))
def test_no_value_of_a_cluster_is_missed(seed):
    rng = np.random.default_rng(seed)
    tol, count = rng.choice([1e-2, 1e-3, 1e-6]), rng.integers(33, 90)
    cluster = 1 + tol * 10 ** rng.uniform(-1, 1) * rng.random(count)
    above = rng.uniform(1, 4, rng.choice([0, 5]))
    rest = rng.uniform(0.3, 0.9) * (1 - rng.choice([0, 1]) * rng.random(1200))
    values = rng.permutation(np.r_[above, cluster, rest])
    rank = len(above) + rng.integers(33, count + 5)
    assert_has_values(lanczos_svd(sparse.diags_array(values), rank, tol=tol), values, tol)


def test_a_dense_spectrum_with_no_cluster_costs_no_search(monkeypatch):
    matrix = sparse.diags_array(np.arange(1, 3001) ** -0.15)
    products = lanczos_svd(matrix, 300).products
    monkeypatch.setattr("hnn_dist.embedding.svd.lanczos.misses_a_value", lambda *_: False)
    assert lanczos_svd(matrix, 300).products == products


@pytest.mark.parametrize("seed", range(8))
def test_outliers_and_common_means(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.standard_normal((330, 300)) / np.arange(1, 301) ** rng.uniform(0.3, 1)
    matrix += rng.choice([0, 1, 1e4]) * rng.standard_normal(300)
    matrix[rng.integers(330, size=2)] *= rng.choice([1, 1e3, 1e8])
    assert_has_values(lanczos_svd(matrix, 12), np.linalg.svd(matrix, compute_uv=False), 1e-3)


@pytest.mark.parametrize("scale", [1e-310, 1e-170, 1e-110, 1e-90, 1e-30, 1e20, 1e90, 1e110, 1e305])
def test_any_scale_gives_the_same_triplets(scale):
    values = 1 / np.arange(1, 301)
    result = lanczos_svd(sparse.diags_array(values * scale), 5)
    assert_has_values(result, values * scale, 1e-3)
    np.testing.assert_allclose(result.U[:5], np.eye(5), atol=1e-2)


def test_values_that_float64_cannot_hold_are_refused():
    with pytest.raises(InputError, match="beyond the range"):
        lanczos_svd(np.full((40, 40), 1e308), 2)


@pytest.mark.parametrize("scale", [1e-170, 1e20, 1e170])
def test_any_scale_gives_the_same_tensor_decomposition(scale):
    rng = np.random.default_rng(0)
    indices, values = rng.integers(6, size=(60, 3)), rng.random(60)
    usual, scaled = (decompose_tensor(indices, values * s, (6, 6, 6), rank=2) for s in (1, scale))
    np.testing.assert_allclose(np.divide(scaled.norms, scale), usual.norms)
    np.testing.assert_allclose(scaled.core / scale, usual.core, atol=1e-6)
