import numpy as np

from hnn_dist.alignment.learning import MappedSample, Recipe, rehearse
from hnn_dist.alignment.sample import NO_PAIRS, Sample
from tests.languages import dense_search, languages


def space_of(data, seed, alike=NO_PAIRS):
    return MappedSample.of(Sample.of(data.x, data.y, seed, alike), "cosine")


def test_confident_matches_are_one_to_one_and_purer_than_nearest_neighbours():
    data = languages(noise=0.75, rotate=False)
    space = space_of(data, NO_PAIRS)
    i, j = space.confident_matches().T
    assert len(set(i)) == len(set(j)) == len(i) > 300
    assert 100 * np.mean(data.truth[i] == j) > data.precision(*space.mapping) + 15


def test_the_seed_outranks_spelling_and_false_friends_are_dropped():
    data = languages(noise=0.1, rotate=False)
    order = dense_search()(data.x, data.y, len(data.y)).indices
    seed = np.array([[0, order[0, 5]]])
    alike = np.array([[0, order[0, 1]], [1, order[1, 1]], [2, order[2, -1]]])
    pairs = space_of(data, seed, alike).induced(seed)
    assert pairs[pairs[:, 0] < 2].tolist() == [[1, order[1, 1]]]
    assert alike[2].tolist() not in pairs.tolist()


def test_self_learning_grows_a_seed_smaller_than_the_dimension():
    data = languages()
    seed = data.pairs(slice(20))
    space = space_of(data, seed)
    seed = space.seed(seed)
    assert data.precision(*rehearse(space, Recipe("procrustes"), seed).mapping) < 70
    assert data.precision(*rehearse(space, Recipe("procrustes", 1), seed).mapping) > 98
