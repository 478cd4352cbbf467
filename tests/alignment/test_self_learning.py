import numpy as np

from hnn_dist.alignment.pairs import NO_PAIRS
from hnn_dist.alignment.self_learning import MappedSample, MappingSpec, Sample, self_learn
from tests.languages import dense_search, languages


def unmapped(data, seed, identical=NO_PAIRS):
    return MappedSample.of(Sample.of(data.x, data.y, seed, identical), "cosine")


def test_confident_matches_are_one_to_one_and_purer_than_nearest_neighbours():
    data = languages(noise=0.75, rotate=False)
    mapped = unmapped(data, NO_PAIRS)
    i, j = mapped.confident_matches().T
    assert len(set(i)) == len(set(j)) == len(i) > 300
    assert 100 * np.mean(data.truth[i] == j) > data.precision(*mapped.mapping) + 15


def test_the_seed_outranks_spelling_and_false_friends_are_dropped():
    data = languages(noise=0.1, rotate=False)
    order = dense_search()(data.x, data.y, len(data.y)).indices
    seed = np.array([[0, order[0, 5]]])
    identical = np.array([[0, order[0, 1]], [1, order[1, 1]], [2, order[2, -1]]])
    pairs = unmapped(data, seed, identical).induced(seed)
    assert pairs[pairs[:, 0] < 2].tolist() == [[1, order[1, 1]]]
    assert identical[2].tolist() not in pairs.tolist()


def test_self_learning_grows_a_seed_smaller_than_the_dimension():
    data = languages()
    seed = data.pairs(slice(20))
    mapped = unmapped(data, seed)
    seed = mapped.training_pairs(seed)
    assert data.precision(*self_learn(mapped, MappingSpec("procrustes"), seed).mapping) < 70
    assert data.precision(*self_learn(mapped, MappingSpec("procrustes", 1), seed).mapping) > 98


def test_a_sample_is_bounded_and_loses_no_seed_pair():
    rng = np.random.default_rng(0)
    numbered = np.arange(100_000, dtype=np.float32)[:, None]
    seed = np.unique(rng.integers(100_000, size=(9000, 2)), axis=0)
    sample = Sample.of(numbered, numbered, seed, np.array([[1, 2], [3, 70]]), head=50)
    inside = np.column_stack([sample.sources[sample.seed[:, 0]], sample.targets[sample.seed[:, 1]]])
    assert np.array_equal(np.unique(np.concatenate([inside, sample.left_out]), axis=0), seed)
    assert len(sample.sources) <= 6050
    assert np.array_equal(sample.sources[:50], numbered[:50])
    assert sample.identical.tolist() == [[1, 2]]
