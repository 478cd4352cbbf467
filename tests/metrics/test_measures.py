import math
from collections import Counter
from itertools import product

import numpy as np
import pytest
from scipy import stats

from hnn_dist.metrics.hubness import Occurrences, target_preference, worst_hubs
from hnn_dist.metrics.precision import BAND_WORDS, by_frequency, mcnemar, wilson_interval
from hnn_dist.metrics.similarity import (
    PhraseVectors,
    compare_models,
    paired_permutation,
    score_set,
)


@pytest.mark.parametrize(("hits", "trials"), [(0, 7), (7, 7), (1, 1), (31, 50), (4356, 7742)])
def test_the_interval_is_wilsons(hits, trials):
    expected = stats.binomtest(hits, trials).proportion_ci(method="wilson")
    assert wilson_interval(hits, trials) == pytest.approx(100 * np.array(expected), abs=1e-9)


@pytest.mark.parametrize(("wins", "losses"), [(9, 2), (2, 9), (5, 5), (0, 6), (400, 340)])
def test_mcnemar_is_a_sign_test_on_the_disagreements(wins, losses):
    first = np.array([True] * wins + [False] * losses + [True, False] * 20)
    second = np.array([False] * wins + [True] * losses + [True, False] * 20)
    result, gaps = mcnemar(first, second), 100 * (first.astype(float) - second)
    tail = sum(math.comb(wins + losses, i) for i in range(min(wins, losses) + 1))
    assert result["p"] == pytest.approx(min(2 * tail / 2 ** (wins + losses), 1))
    assert result["difference"] == pytest.approx(gaps.mean())
    assert result["margin"] == pytest.approx(stats.norm.ppf(0.975) * stats.sem(gaps, ddof=0))


def test_identical_systems_do_not_differ():
    right = np.array([True, False, True])
    assert mcnemar(right, right) == {"difference": 0, "margin": 0, "wins": 0, "losses": 0, "p": 1}
    assert paired_permutation(np.arange(4.0), np.arange(4.0)) == 1


def test_the_permutation_test_counts_every_pattern_of_signs():
    first, second = np.random.default_rng(0).normal([[0.5], [0]], size=(2, 11))
    sums = np.abs(np.array(list(product([1, -1], repeat=11))) @ (first - second))
    assert paired_permutation(first, second) == pytest.approx(np.mean(sums >= sums[0] - 1e-12))


def test_hubness_agrees_with_counting_one_by_one():
    lists = np.minimum(np.random.default_rng(0).zipf(1.5, (400, 7)), 250) - 2  # some are -1
    occurrences = Occurrences(300, k=5)
    for block in np.array_split(lists, 3):
        occurrences.add(block)
    counted = Counter(lists[:, :5].ravel().tolist())
    n_k = np.array([counted[target] for target in range(300)])
    summary = occurrences.summary()
    assert (summary["sources"], summary["largest"]) == (400, n_k.max())
    assert summary["skewness"] == pytest.approx(stats.skew(n_k))
    assert summary["never_retrieved"] == pytest.approx(100 * np.mean(n_k == 0))
    assert summary["top_percent_share"] == pytest.approx(100 * np.sort(n_k)[-3:].sum() / n_k.sum())
    assert dict(summary["distribution"]) == Counter(n_k.tolist())


def test_a_permutation_has_no_hubs():
    occurrences = Occurrences(4)
    occurrences.add(np.array([[2], [0], [3], [1]]))
    summary = occurrences.summary()
    assert (summary["k"], summary["skewness"], summary["never_retrieved"]) == (1, 0, 0)


def test_the_worst_hubs_carry_every_methods_count_and_their_rank():
    nn, hnn = Occurrences(3, k=1), Occurrences(3, k=1)
    nn.add(np.array([[2], [2], [0]]))
    hnn.add(np.array([[2], [1], [0]]))
    assert worst_hubs({"nn": nn.counts, "hnn": hnn.counts}, ["der", "die", "das"]) == [
        {"word": "das", "rank": 3, "occurrences": {"nn": 2, "hnn": 1}},
        {"word": "der", "rank": 1, "occurrences": {"nn": 1, "hnn": 1}},
    ]


@pytest.mark.parametrize("count", [3, 120, 3000])
def test_frequency_bands_divide_the_test_words(count):
    rng = np.random.default_rng(0)
    rows = np.sort(rng.choice(30_000, count, replace=False))
    hits = np.where(rng.random(count) < 0.5, 1, np.inf)
    bands = by_frequency(rows, {"nn": hits})
    assert sum(band["words"] for band in bands) == count
    for band in bands:
        inside = (band["ranks"][0] <= rows + 1) & (rows + 1 <= band["ranks"][1])
        assert band["words"] == inside.sum() >= min(BAND_WORDS, count)
        assert band["methods"]["nn"]["precision"]["1"] == pytest.approx(
            100 * np.mean(hits[inside] == 1)
        )


def test_preference_is_the_column_mean_of_the_gold_plan():
    gold = np.random.default_rng(0).random((30, 40)) < 0.04
    plan = gold[gold.any(axis=1)] / gold[gold.any(axis=1)].sum(axis=1, keepdims=True)
    summary = target_preference(np.argwhere(gold), range(40))
    for each in summary["favourites"]:
        expected = plan.mean(axis=0)[each["word"]] * gold.any(axis=0).sum()
        assert each["times_mean"] == pytest.approx(expected)
    assert summary["variance"] == pytest.approx(plan.mean(axis=0).var())


def test_relative_variance_ignores_targets_outside_the_dictionary():
    summary = target_preference([[0, 5], [1, 2]], range(10))
    assert summary["relative_variance"] == 0 < summary["variance"]


def on_a_circle(**degrees):
    angles = np.radians(list(degrees.values()))
    rows = (
        np.column_stack([np.cos(angles), np.sin(angles)]) * np.arange(1, len(angles) + 1)[:, None]
    )
    return PhraseVectors(rows.astype(np.float32), {word: i for i, word in enumerate(degrees)}.get)


def test_similarity_ranks_cosines_and_counts_what_it_left_out():
    vectors = on_a_circle(a=0, b=10, c=50, d=120)
    # By angle the order is b, "b c" (30 degrees), c, d. The ratings exchange the last two.
    entries = [("a", "b", 9), ("a", "b c", 7), ("a", "c", 1), ("a", "d", 2), ("a", "b z", 5)]
    assert score_set(entries, vectors, vectors) == {
        "spearman": pytest.approx(1 - 6 * 2 / (4 * 15)),
        "pairs": 5,
        "coverage": 0.8,
    }


def test_a_cross_lingual_pair_takes_each_word_from_its_own_language():
    first, second = on_a_circle(x=0, y=90), on_a_circle(x=80, y=5, z=40)
    entries = [("x", "x", 1), ("x", "z", 2), ("x", "y", 3)]
    assert score_set(entries, first, second)["spearman"] == pytest.approx(1)
    assert score_set(entries, second, first)["spearman"] is None


def test_models_are_averaged_over_the_same_sets():
    scores = {"s": (0.2, 0.4), "t": (0.4, 0.8), "u": (0.9, None)}
    results = {k: {"a": {"spearman": a}, "b": {"spearman": b}} for k, (a, b) in scores.items()}
    compared = compare_models(results)
    assert compared["mean"] == pytest.approx({"a": 0.3, "b": 0.6})
    assert compared["tests"][0]["p"] == 0.5
