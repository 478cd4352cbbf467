import numpy as np
from scipy import sparse

from hnn_dist.embedding.growth import Induced, _progress, extended
from hnn_dist.embedding.held_out import split


def test_held_out_words_are_of_every_frequency_and_leave_no_pair_behind():
    pairs = np.column_stack([np.arange(1000).repeat(2), np.tile([7, 30_000], 1000)])
    training, held = split(pairs)
    assert not set(training[:, 0]) & set(held[:, 0])
    assert np.histogram(held[:, 0], 4, (0, 1000))[0].tolist() == [50] * 4
    assert len(split(pairs[:100])[0]) == 100


def test_growth_stops_when_held_out_words_stop_gaining():
    before = {"pairs": 100, "reciprocal_rank": 0.5}
    after = [{"pairs": 900, "reciprocal_rank": score} for score in (0.6, 0.501, 0.4)]
    assert [_progress(before, each) for each in after] == [(1, 1), (1, 0), (0, 0)]
    assert [_progress({}, {"pairs": 90, "new_pairs": n}) for n in (30, 3)] == [(1, 1), (1, 0)]


def test_induced_pairs_never_change_what_the_dictionary_says():
    # a0 and b0 translate each other. a1 has a translation, but in a third language.
    dictionary = sparse.csr_array((np.ones(3), ([0, 2, 1], [2, 0, 4])), shape=(5, 5))
    induced = Induced("a", "b", np.array([[0, 1], [1, 0]]), np.empty(0))
    grown = extended(dictionary, {"a": 2, "b": 2, "c": 1}, [induced])
    assert np.argwhere((grown - dictionary).toarray()).tolist() == [[1, 2], [3, 0]]
