from typing import get_args

import numpy as np
import pytest
from scipy.linalg import orthogonal_procrustes, subspace_angles

from hnn_dist.alignment import linear
from hnn_dist.alignment.linear import Moments
from hnn_dist.alignment.settings import MappingName
from tests.languages import languages


@pytest.fixture(scope="module")
def paired():
    data = languages(9000, 10, noise=np.linspace(0.1, 2, 10), stretch=0.4)
    pairs = data.pairs(slice(None))
    return data.x.astype(float), data.y[data.truth].astype(float), Moments.of(data.x, data.y, pairs)


def matrix(projection):
    return projection.steps[0][1]


def test_procrustes_agrees_with_scipy(paired):
    x, y, moments = paired
    source, target = linear.procrustes(moments)
    np.testing.assert_allclose(matrix(source), orthogonal_procrustes(x, y)[0], atol=1e-6)
    assert not target.steps


@pytest.mark.parametrize("count", [4, 9000])
def test_least_squares_agrees_with_lapack_even_when_underdetermined(paired, count):
    x, y, _ = paired
    moments = Moments.of(x, y, np.arange(count).repeat(2).reshape(-1, 2))
    expected = np.linalg.lstsq(x[:count], y[:count])[0]
    np.testing.assert_allclose(matrix(linear.least_squares(moments).source), expected, atol=1e-5)


def test_cca_finds_the_largest_canonical_correlations(paired):
    x, y, moments = paired
    left, right = (matrix(side) for side in linear.cca(moments))
    a, b = x @ left, y @ right
    found = (a * b).sum(axis=0) / np.linalg.norm(a, axis=0) / np.linalg.norm(b, axis=0)
    np.testing.assert_allclose(found, np.cos(subspace_angles(x, y))[::-1][:8], atol=2e-3)


def test_reweighting_scales_each_direction_by_its_correlation(paired):
    x, y, moments = paired
    lengths = np.linalg.norm(x @ matrix(linear.reweighted(moments).source), axis=0)
    correlations = np.cos(subspace_angles(x, y))[::-1]
    np.testing.assert_allclose(lengths / lengths[0], correlations / correlations[0], atol=1e-2)


@pytest.mark.parametrize(
    "fit", [linear.procrustes, linear.least_squares, linear.cca, linear.reweighted]
)
@pytest.mark.parametrize("value", [0.0, 1.0])
def test_one_pair_or_no_signal_gives_finite_vectors(fit, value):
    rows = np.full((1, 5), value)
    for side in fit(Moments.of(rows, rows, np.zeros((1, 2), int))):
        assert np.isfinite(side.apply(np.eye(5))).all()


def test_every_mapping_that_can_be_named_has_a_closed_form():
    assert set(linear.CLOSED_FORMS) == {"identity", *get_args(MappingName)}
