import numpy as np
import pytest
from scipy.stats import skew

import hnn_dist
from hnn_dist.metrics.hubness import target_preference
from hnn_dist.metrics.precision import compare_precision

NEIGHBORS = [[0, 1], [0, 2], [0, -1], [3, 0]]


def test_precision_counts_a_source_once_whatever_its_right_targets():
    pairs = [[0, 0], [0, 1], [1, 2], [2, 4]]
    assert hnn_dist.precision_at_k(NEIGHBORS, pairs) == pytest.approx(100 / 3)
    assert hnn_dist.precision_at_k(NEIGHBORS, pairs, k=2) == pytest.approx(200 / 3)
    assert hnn_dist.precision_at_k(NEIGHBORS, [0, 2, -1, -1]) == 50


def test_hubness_counts_the_targets_that_no_list_holds():
    found = hnn_dist.hubness(NEIGHBORS, 6)
    assert found["skewness"] == pytest.approx(skew([4, 1, 1, 1, 0, 0]))
    assert hnn_dist.hubness(NEIGHBORS, 6, k=1)["largest"] == 3


def test_systems_are_compared_by_the_same_measures():
    systems, gold = {"a": NEIGHBORS, "b": np.fliplr(NEIGHBORS)}, [0, 2, 0, 3]
    compared = compare_precision(systems, gold)
    for name, lists in systems.items():
        assert compared["methods"][name]["precision"]["1"] == hnn_dist.precision_at_k(lists, gold)
    assert (compared["tests"][0]["wins"], compared["tests"][0]["losses"]) == (1, 3)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: hnn_dist.hubness(NEIGHBORS, 3),
        lambda: hnn_dist.hubness(np.ones((2, 2)), 3),
        lambda: hnn_dist.precision_at_k(NEIGHBORS, [0, 1, 2, 3], k=3),
        lambda: hnn_dist.precision_at_k(NEIGHBORS, [[4, 0]]),
        lambda: hnn_dist.precision_at_k(NEIGHBORS, [0, 1]),
        lambda: compare_precision({"a": NEIGHBORS, "b": NEIGHBORS[:2]}, [[0, 0]]),
        lambda: target_preference([[0, 4]], "wxyz"),
    ],
)
def test_lists_that_cannot_be_scored_are_refused(misuse):
    with pytest.raises(hnn_dist.InputError):
        misuse()
