import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from hnn_dist.alignment.distances import Nearest
from hnn_dist.embedding.growth import Induced, extended, mutual_matches


def search(queries, vectors, k):
    distances = cdist(queries, vectors, "cosine")
    order = np.argsort(distances)[:, :k]
    return Nearest(order, np.take_along_axis(distances, order, axis=1))


def test_matches_a_rotated_copy_from_a_few_pairs():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((300, 20))
    order, rotation = rng.permutation(300), np.linalg.qr(rng.standard_normal((20, 20)))[0]
    y = (x + 0.2 * rng.standard_normal(x.shape))[order] @ rotation
    truth = np.column_stack([np.arange(300), np.argsort(order)])
    x[-1] = y[truth[-1, 1]] = 0
    found = mutual_matches((x, y), (np.ones(300), np.ones(300)), truth[:60], search)
    np.testing.assert_array_equal(found, truth[:-1])


def test_induced_pairs_never_change_what_the_dictionary_says():
    # a0 and b0 translate each other. a1 has a translation, but in a third language.
    dictionary = sparse.csr_array((np.ones(3), ([0, 2, 1], [2, 0, 4])), shape=(5, 5))
    induced = Induced("a", "b", np.array([[0, 1], [1, 0]]))
    grown = extended(dictionary, {"a": 2, "b": 2, "c": 1}, [induced])
    assert np.argwhere((grown - dictionary).toarray()).tolist() == [[1, 2], [3, 0]]
