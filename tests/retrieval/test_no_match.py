"""Which sources have a match, and which targets are popular, on data of many shapes."""

import numpy as np
import pytest

import hnn_dist
from hnn_dist.retrieval.postprocess.decoys import Neighbors, count_matches
from tests import oracles


@pytest.fixture
def fit(runtime):
    return lambda *sides, **options: hnn_dist.fit(*sides, client=runtime.client, **options)


def first(model, k=1):
    return model.search(k=k).indices[:, 0]


def f1(chosen, truth):
    right = ((chosen == truth) & (truth >= 0)).sum()
    return 200 * right / ((chosen >= 0).sum() + (truth >= 0).sum())


def mutual_nearest(x, y):
    distances = oracles.distances(x, y)
    nearest = distances.argmin(axis=1)
    return np.where(distances.argmin(axis=0)[nearest] == np.arange(len(x)), nearest, -1)


def partnered(truth, targets, noise=0.7, dimension=48):
    """Sources near the targets ``truth``, or anywhere for -1."""
    rng = np.random.default_rng(0)
    x, y = (rng.standard_normal((rows, dimension)) for rows in (len(truth), targets))
    return np.where(truth[:, None] >= 0, y[truth] + noise * x, x), y


HALF = np.r_[np.arange(300), np.full(300, -1)]


@pytest.mark.parametrize("method", ["hnn", "nn"])
@pytest.mark.parametrize("each", [3, 30])
def test_several_sources_may_belong_to_one_target(fit, each, method):
    truth = np.r_[np.arange(300) // each, np.full(300, -1)]
    assert f1(first(fit(*partnered(truth, 200), no_match=True, method=method)), truth) > 94


@pytest.mark.parametrize(("copies", "blur"), [(1, 0), (1, 0.05), (12, 0)])
def test_repeated_targets_hide_no_match(fit, copies, blur):
    x, y = partnered(HALF, 600)
    rows = np.r_[np.arange(600), np.arange(0, 600, 4).repeat(copies)]
    y = y[rows] + blur * np.random.default_rng(1).standard_normal((len(rows), 48))
    chosen = first(fit(x, y, no_match=True))
    assert f1(np.where(chosen >= 0, rows[chosen], -1), HALF) > 97


def test_repeated_sources_are_all_matched(fit):
    x, y = partnered(HALF, 600)
    rows = np.r_[np.arange(600), np.arange(0, 600, 4)]
    assert f1(first(fit(x[rows], y, no_match=True)), HALF[rows]) > 97


@pytest.mark.parametrize(("share", "drops_sources"), [(1, False), (0.3, False), (0.3, True)])
def test_near_identical_records_do_no_worse_than_mutual_neighbours(fit, share, drops_sources):
    rng = np.random.default_rng(2)
    families = rng.standard_normal((300, 48))[rng.integers(0, 300, 1500)]
    records = families + rng.uniform(0.1, 0.6, (1500, 1)) * rng.standard_normal((1500, 48))
    x, y = records + rng.uniform(0.05, 0.7, (2, 1500, 1)) * rng.standard_normal((2, 1500, 48))
    rows, paired = np.arange(1500), round(1500 * share)
    broken = (rows >= paired) & (rows % 2 == 0) & drops_sources
    x, y = x[~broken], y[(rows < paired) | broken]
    truth = np.where(rows < paired, rows, -1)[~broken]
    assert f1(first(fit(x, y, no_match=True)), truth) > f1(mutual_nearest(x, y), truth) - 2


def test_unrelated_sets_have_almost_no_matches(fit):
    assert (first(fit(*partnered(np.full(600, -1), 600), no_match=True)) >= 0).sum() < 12


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (3, 3), (8, 8)])
def test_a_handful_of_clear_pairs_is_matched(fit, shape):
    truth = np.arange(shape[0])
    assert first(fit(*partnered(truth, shape[1], 0.2), no_match=True)).tolist() == truth.tolist()


@pytest.mark.parametrize("no_match", [True, 0.55])
def test_a_match_does_not_depend_on_the_length_of_the_list_or_on_who_asks(fit, no_match, tmp_path):
    x, y = partnered(HALF, 600, noise=1.5)
    fit(x, y, no_match=no_match, k=3).save(tmp_path / "model.h5")
    model = hnn_dist.load(tmp_path / "model.h5")
    chosen = first(model)
    assert 200 < (chosen >= 0).sum() < 500
    np.testing.assert_array_equal(first(model, 80), chosen)
    np.testing.assert_array_equal(first(fit(x, y, no_match=no_match, k=40)), chosen)
    assert np.mean(model.search(x, k=1).indices[:, 0] == chosen) > 0.99


def test_a_seed_of_known_matches_does_not_hide_the_partnerless(fit):
    pairs = np.arange(100).repeat(2).reshape(-1, 2)
    model = fit(*partnered(HALF, 600), pairs=pairs, aligned=True, no_match=True)
    assert model.report["no_match"]["threshold_from"] == "data"
    assert f1(first(model), HALF) > 97


def test_many_to_one_turns_round_into_one_to_many(fit):
    truth = np.r_[np.arange(300) // 3, np.full(300, -1)]
    backward = first(fit(*partnered(truth, 200), no_match=True).reversed())
    assert (backward[:100] // 3 == np.arange(100)).all()
    assert (backward[100:] >= 0).sum() < 5


@pytest.mark.parametrize("no_match", [None, True, 0.4])
@pytest.mark.filterwarnings("ignore:sources for which")
def test_added_targets_join_a_one_to_one_assignment(fit, no_match):
    x, y = partnered(np.arange(200), 200, noise=0.3)
    model = fit(x, y[:100], one_to_one=True, no_match=no_match).with_targets(y[100:])
    np.testing.assert_array_equal(first(model), np.arange(200))


def test_a_long_list_of_rejections_deepens_only_its_own_search(fit, monkeypatch):
    x, y = partnered(np.arange(300), 300)
    order = oracles.distances(x, y)[0].argsort()
    model = fit(x, y, method="nn", reject=np.column_stack([np.zeros(100, int), order[:100]]))
    search, searched = hnn_dist.retrieval.search.LocalIndex.search, []

    def counted(self, queries, bias, k):
        searched.append(len(queries) * k)
        return search(self, queries, bias, k)

    monkeypatch.setattr(hnn_dist.retrieval.search.LocalIndex, "search", counted)
    found = model.search(k=3).indices
    assert found[0].tolist() == order[100:103].tolist()
    assert (found[1:, 0] == np.arange(1, 300)).all()
    assert sum(searched) < 300 * 25
    assert [0, order[100]] not in model.mutual_pairs().tolist()


@pytest.mark.parametrize(
    ("labels", "items", "noise", "dimension"),
    [(300, 3000, 1, 64), (30, 2000, 3, 64), (1000, 1000, 1.5, 64), (50, 2000, 0.1, 3)],
)
def test_popular_targets_keep_their_sources(fit, labels, items, noise, dimension):
    shares = 1 / np.arange(1, labels + 1)
    truth = np.random.default_rng(1).choice(labels, items, p=shares / shares.sum())
    x, y = partnered(truth, labels, noise, dimension)
    nearest = np.mean(oracles.distances(x, y).argmin(axis=1) == truth)
    assert np.mean(first(fit(x, y)) == truth) > nearest - 0.01
    assert np.mean(first(fit(x, y, marginals="uniform")) == truth) < nearest - 0.03


def test_a_seed_that_needs_the_balance_overrules_the_estimate_of_popularity(fit, monkeypatch):
    monkeypatch.setattr("hnn_dist.retrieval.prepare.popularity", lambda *arguments: 1.0)
    rng, truth = np.random.default_rng(0), np.arange(1500)
    x, y = rng.standard_normal((1500, 300)) / 17 + 0.1 * rng.standard_normal((2, 1500, 300))
    options = {"metric": "sqeuclidean", "aligned": True}
    assert fit(x, y, **options).settings["balance"] == 0.01
    seeded = fit(x, y, pairs=np.column_stack([truth, truth])[:80], **options)
    assert seeded.settings["balance"] == 0.8


def test_few_sources_in_few_dimensions_are_not_spread_over_the_targets(fit):
    x, y = partnered(truth := np.arange(300), 1200, 0.03, 3)
    nearest = np.mean(oracles.distances(x, y).argmin(axis=1) == truth)
    assert np.mean(first(fit(x, y)) == truth) > nearest - 0.01


def test_hubs_are_not_taken_for_popular_targets(fit):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((1500, 300)) / 17 + 0.1 * rng.standard_normal((2, 1500, 300))
    model, truth = fit(x, y, metric="sqeuclidean"), np.arange(1500)
    nearest = np.mean(oracles.distances(x, y, "sqeuclidean").argmin(axis=1) == truth)
    assert model.settings["balance"] == 0.8
    assert np.mean(first(model) == truth) > nearest + 0.1


def test_a_few_sources_that_are_not_mutual_need_evidence():
    kept = 0
    for seed in range(40):
        x, y = np.random.default_rng(seed).standard_normal((2, 20, 48))
        x[:8] = y[:8] + 0.7 * x[:8]
        distances = oracles.distances(x, y)
        sides = [
            Neighbors(d.argsort()[:, :10], np.sort(d)[:, :10]) for d in (distances, distances.T)
        ]
        kept += count_matches(*sides, 1e-5, True).others
    assert kept < 20


@pytest.mark.parametrize("known", [12, 200])
def test_a_seed_does_not_spoil_vectors_that_share_a_space(fit, known):
    x, y = partnered(truth := np.arange(500), 500, noise=2, dimension=300)
    model = fit(x, y, pairs=np.arange(known).repeat(2).reshape(-1, 2))
    assert model.report["alignment"]["mapping"]["kind"] == "identity"
    assert np.mean(first(model) == truth) > 0.99


@pytest.mark.parametrize("seed", range(3))
def test_many_siblings_of_a_few_targets_are_not_taken_for_their_partners(fit, seed):
    rng = np.random.default_rng(seed)
    families = rng.standard_normal((500, 48))[rng.integers(0, 500, 1000)]
    records = families + rng.uniform(0.3, 1.5, (1000, 1)) * rng.standard_normal((1000, 48))
    x, y = records + rng.uniform(0.2, 0.9, (2, 1000, 1)) * rng.standard_normal((2, 1000, 48))
    truth = np.r_[np.arange(90), np.full(910, -1)]
    assert (
        f1(first(fit(x, y[:90], no_match=True)), truth) > f1(mutual_nearest(x, y[:90]), truth) - 3
    )
