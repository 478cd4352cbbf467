import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from hnn_dist.alignment.graph import NeighborGraph, distance_contrast
from hnn_dist.alignment.resident import Resident
from hnn_dist.errors import InputError
from hnn_dist.retrieval import marginals
from hnn_dist.retrieval.marginals import UNIFORM
from hnn_dist.retrieval.settings import RetrievalOptions
from hnn_dist.retrieval.tuning import Choice, clear_winner, hits, tune
from tests.languages import dense_search, languages


def graph_of(x, y, metric="cosine"):
    return NeighborGraph.of(x, y, metric, dense_search(metric))


def contrast_of(x, y, metric):
    return distance_contrast(Resident.of(x, y, metric))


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
    epsilon, weights = 0.13 * graph.contrast, marginals.by_rank(300, 400)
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
    earlier = NeighborGraph.within(Resident.of(data.x, data.y, metric)).shortlists
    x = data.x + moved * np.random.default_rng(1).standard_normal(data.x.shape, np.float32)
    graph = NeighborGraph.within(Resident.of(x, data.y, metric), earlier)
    exact = graph_of(x, data.y, metric)
    assert (graph.shortlists is earlier) == reused
    np.testing.assert_allclose(graph.forward.distances, exact.forward.distances, rtol=1e-4)
    np.testing.assert_allclose(graph.backward.distances, exact.backward.distances, rtol=1e-4)


def test_settings_solved_together_are_those_solved_alone():
    data = languages(200, rotate=False)
    kernel = graph_of(data.x[:150], data.y).kernel(0.05)
    balances, weights = (0.4, 1.0), (marginals.by_rank(150, 200), UNIFORM)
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


def test_any_gold_translation_is_a_hit():
    gold = np.array([[7, 1], [3, 5], [7, 2], [9, 5]])
    assert hits(gold, np.array([5, 2, 1])).tolist() == [True, True, False]


def test_a_lucky_lead_does_not_displace_the_usual_values():
    usual = np.arange(200) < 100
    lucky, clear = (np.arange(200) >= 20) & (np.arange(200) < 130), np.arange(200) < 108
    assert lucky.sum() > clear.sum() > usual.sum()
    assert clear_winner([usual, lucky], 0) == 0
    assert clear_winner([usual, lucky, clear], 0) == 2


def test_tuning_raises_the_balance_for_a_one_to_one_dictionary():
    data = languages(1000, 64, noise=1.1, rotate=False)
    graph, start = graph_of(data.x, data.y, "sqeuclidean"), Choice(balance=0.1)
    options = RetrievalOptions(metric="sqeuclidean")
    choice, facts = tune(graph, data.pairs(slice(500)), options, None, start)
    assert choice.balance >= 0.9
    assert facts["held_out_precision"] > facts["usual_values_precision"] + 10


@pytest.mark.parametrize(("shuffle", "expected"), [(0, False), (0.5, True), (100, False)])
def test_only_loosely_agreeing_ranks_count_as_frequency_order(shuffle, expected):
    data = languages(rotate=False, shuffle=shuffle)
    assert marginals.sorted_by_frequency(graph_of(data.x, data.y)) is expected


def test_counts_are_damped_and_weights_are_not():
    given = None, np.array([16, 4, 1])
    assert marginals.stated_weights("auto", given, (2, 3))[1].tolist() == [1, 1 / 4, 1 / 16]
    assert marginals.stated_weights("frequency", given, (2, 3))[1].tolist() == [1, 1 / 2, 1 / 4]


@pytest.mark.parametrize(
    ("kind", "weights", "message"),
    [
        ("frequency", None, "needs word counts"),
        ("uniform", [1, 2, 3], "would ignore"),
        ("auto", [1, 2], "must be 3 numbers"),
        ("auto", ["a", "b", "c"], "must be 3 numbers"),
        ("auto", [1, 0, 3], "row 1"),
        ("auto", [1, 2, np.nan], "row 2"),
    ],
)
def test_unusable_weights_are_refused(kind, weights, message):
    with pytest.raises(InputError, match=message):
        marginals.stated_weights(kind, (None, weights), (2, 3))
