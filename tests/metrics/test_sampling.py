"""Stratified samples of a ranking, and the precision that their labels vouch for."""

import numpy as np
import pytest
from scipy.stats import binomtest

from hnn_dist.metrics.sampling import TopPrecision, stratified_places


@pytest.mark.parametrize(
    ("count", "size"), [(1, 200), (200, 200), (201, 200), (10**7, 200), (9, 1)]
)
def test_a_sample_has_distinct_places_within_the_ranking(count, size):
    places = stratified_places(count, size, np.random.default_rng(0))
    assert len(places) == min(count, size)
    assert (np.diff(places, prepend=-1, append=count) > 0).all()


def test_the_top_tenth_gets_two_fifths_of_a_sample_and_the_rest_is_covered():
    places = stratified_places(10**6, 200, np.random.default_rng(0))
    assert (places < 10**5).sum() == pytest.approx(80, abs=2)
    assert places[-1] > 0.98 * 10**6


def test_even_strata_of_a_huge_ranking_give_clopper_and_pearsons_bound():
    right = np.arange(100) % 10 > 0
    top = TopPrecision.of(np.arange(1, 101) * 10**7, right)
    assert top.estimates[-1] == pytest.approx(0.9)
    exact = binomtest(90, 100, alternative="greater").proportion_ci(1 - 0.05 / 4).low
    assert top.bounds[-1] == pytest.approx(exact, abs=1e-5)


def test_a_ranking_that_is_all_labelled_has_no_uncertainty():
    top = TopPrecision.of(np.arange(4), np.array([True, True, False, True]))
    np.testing.assert_allclose(top, [[1, 1, 2 / 3, 3 / 4], [1] * 4, [1] * 4])


@pytest.mark.parametrize("wanted", [0.8, 0.9, 0.95])
@pytest.mark.parametrize("partnered", [0.8, 0.33, 0.1])
def test_the_precision_holds_in_19_draws_of_20_and_most_matches_are_kept(wanted, partnered):
    rng, ranks = np.random.default_rng(0), np.arange(1, 20_001)
    right = rng.random(len(ranks)) < 1 / (1 + (ranks / len(ranks) / partnered) ** 8)
    hits, ends = np.cumsum(right), []
    for _ in range(200):
        places = stratified_places(len(ranks), 200, rng)
        vouched = TopPrecision.of(places, right[places]).vouched
        ends.append(places[(vouched >= wanted) & right[places]].max(initial=0))
    assert np.mean((hits / ranks)[ends] >= wanted - 0.03) >= 0.95
    assert np.median(hits[ends]) > 0.7 * hits[hits >= wanted * ranks].max()


def test_luck_at_one_of_many_thresholds_is_allowed_for():
    rng = np.random.default_rng(0)
    places = stratified_places(10**6, 200, rng)
    draws = (TopPrecision.of(places, rng.random(200) < 0.86) for _ in range(1000))
    assert np.mean([top.vouched.max() >= 0.9 for top in draws]) <= 0.05
