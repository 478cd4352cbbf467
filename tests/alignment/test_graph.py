import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from hnn_dist.alignment.distances import PairwiseDistances
from hnn_dist.alignment.graph import UNIFORM, NeighborGraph, distance_contrast, rank_marginals
from tests.languages import dense_search, languages


def graph_of(x, y, metric="cosine"):
    return NeighborGraph.of(x, y, metric, dense_search(metric))


def contrast_of(x, y, metric):
    return distance_contrast(PairwiseDistances.of(x, y, metric))


def dense_bias(distances, epsilon, balance, p, q):
    bias = np.zeros(len(q))
    for _ in range(200):
        log_u = np.log(p) - logsumexp((bias - distances) / epsilon, axis=1)
        log_sums = logsumexp(log_u[:, None] - distances / epsilon, axis=0)
        bias = balance * epsilon * (np.log(q) - log_sums)
    return bias


@pytest.mark.parametrize("metric", ["cosine", "sqeuclidean"])
def test_the_graph_stands_in_for_the_dense_matrix(metric):
    data = languages(400, noise=0.6, rotate=False)
    x, y = data.x[:300] + 0.3, data.y + 0.3
    graph, distances = graph_of(x, y, metric), cdist(x, y, metric)
    epsilon, weights = 0.13 * graph.epsilon_unit, rank_marginals(300, 400)
    kernel = graph.kernel(epsilon)
    for found, exact in (
        (kernel.hnn_biases(0.8, weights)[1], dense_bias(distances, epsilon, 0.8, *weights)),
        (kernel.isf_bias(), -epsilon * logsumexp(-distances / epsilon, axis=0)),
        (graph.csls_bias(10), np.sort(distances, axis=0)[:10].mean(axis=0) / 2),
    ):
        assert np.std(found - exact) < 0.15 * np.std(exact)


@pytest.mark.parametrize("metric", ["cosine", "sqeuclidean"])
@pytest.mark.parametrize(("moved", "reused"), [(0.05, True), (1.5, False)])
def test_shortlists_are_reused_only_while_they_hold_the_neighbours(metric, moved, reused):
    data = languages(500, rotate=False)
    earlier = NeighborGraph.within(PairwiseDistances.of(data.x, data.y, metric)).shortlists
    x = data.x + moved * np.random.default_rng(1).standard_normal(data.x.shape, np.float32)
    graph = NeighborGraph.within(PairwiseDistances.of(x, data.y, metric), earlier)
    exact = graph_of(x, data.y, metric)
    assert (graph.shortlists is earlier) == reused
    np.testing.assert_allclose(graph.forward.distances, exact.forward.distances, rtol=1e-4)
    np.testing.assert_allclose(graph.backward.distances, exact.backward.distances, rtol=1e-4)


def test_settings_solved_together_are_those_solved_alone():
    data = languages(200, rotate=False)
    kernel = graph_of(data.x[:150], data.y).kernel(0.05)
    balances, weights = (0.4, 1.0), (rank_marginals(150, 200), UNIFORM)
    alone = np.array([np.hstack(each) for each in map(kernel.hnn_biases, balances, weights)])
    np.testing.assert_allclose(np.hstack(kernel.many_hnn_biases(balances, weights)), alone)


def test_a_tiny_epsilon_and_an_outlier_give_finite_biases():
    data = languages(200, rotate=False)
    data.x[0] *= 1e3
    data.y[0] *= 1e3
    kernel = graph_of(data.x, data.y, "sqeuclidean").kernel(1e-3)
    assert np.isfinite([kernel.isf_bias(), *kernel.hnn_biases(1.0, UNIFORM)]).all()


def test_contrast_follows_the_scale_and_is_never_zero():
    data = languages(rotate=False)
    plain = contrast_of(data.x, data.y, "sqeuclidean")
    assert contrast_of(data.x * 100, data.y * 100, "sqeuclidean") == pytest.approx(
        1e4 * plain, rel=1e-3
    )
    for metric in ("cosine", "sqeuclidean"):
        assert contrast_of(np.ones((3, 4)), np.ones((1, 4)), metric) > 0


def test_repeated_targets_do_not_shrink_the_contrast():
    data = languages(100, rotate=False)
    repeated = contrast_of(data.x, data.y.repeat(25, axis=0), "cosine")
    assert repeated == pytest.approx(contrast_of(data.x, data.y, "cosine"), rel=0.05)


@pytest.mark.parametrize(("shuffle", "expected"), [(0.5, True), (100, False)])
def test_only_loosely_agreeing_ranks_count_as_frequency_order(shuffle, expected):
    data = languages(rotate=False, shuffle=shuffle, untranslated=0.8)
    assert graph_of(data.x, data.y).sorted_by_frequency() is expected


def test_another_common_order_is_not_taken_for_frequency():
    by_date, paired = languages(rotate=False), languages(rotate=False, shuffle=0)
    assert not graph_of(by_date.x, by_date.y).sorted_by_frequency()
    assert not graph_of(paired.x[:400], paired.y).sorted_by_frequency()
    words = languages(rotate=False, untranslated=0.8)
    assert not graph_of(words.x[::-1].copy(), words.y[::-1].copy()).sorted_by_frequency()
