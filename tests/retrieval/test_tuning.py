import numpy as np
import pytest

from hnn_dist.alignment.graph import UNIFORM, NeighborGraph
from hnn_dist.errors import InputError
from hnn_dist.retrieval import marginals
from hnn_dist.retrieval.settings import RetrievalOptions
from hnn_dist.retrieval.tuning import Hyperparameters, grid_search
from tests.languages import dense_search, languages


def test_tuning_raises_the_balance_for_a_one_to_one_dictionary():
    data = languages(1000, 64, noise=1.1, rotate=False)
    graph = NeighborGraph.of(data.x, data.y, "sqeuclidean", dense_search("sqeuclidean"))
    start = Hyperparameters(balance=0.1)
    options = RetrievalOptions(metric="sqeuclidean")
    choice, facts, *_ = grid_search(graph, data.pairs(slice(500)), options, {start: UNIFORM}, start)
    assert choice.balance >= 0.9
    assert facts["held_out_precision"] > facts["usual_values_precision"] + 10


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
