import numpy as np
import pytest
from scipy import sparse

from hnn_dist.embedding.dictionaries import Links, coverage, dictionary_matrix, likely_pairs

SIZES = {"en": 3, "es": 2, "fr": 1}


def links(source, target, weights):
    return Links(source, target, sparse.csr_array(np.array(weights, float)))


def test_a_word_has_a_distribution_over_each_other_language():
    given = [
        links("en", "es", [[3, 0], [1, 0], [0, 0]]),
        links("es", "en", [[0, 0, 0], [1, 0, 0]]),
        links("fr", "en", [[5, 0, 0]]),
    ]
    expected = [
        [0, 0, 0, 0.75, 0.25, 1],
        [0, 0, 0, 1, 0, 0],
        [0, 0, 0, 0, 0, 0],
        [0.75, 0.25, 0, 0, 0, 0],
        [1, 0, 0, 0, 0, 0],
        [1, 0, 0, 0, 0, 0],
    ]
    dictionary = dictionary_matrix(SIZES, given)
    np.testing.assert_array_equal(dictionary.toarray(), expected)
    frequencies = {"en": np.array([6, 3, 1]), "es": np.array([1, 1]), "fr": np.array([4])}
    assert coverage(dictionary, frequencies)["en"] == pytest.approx(
        {"words": 200 / 3, "tokens": 90}
    )


def test_paraphrases_fill_the_diagonal_block():
    dictionary = dictionary_matrix({"en": 3}, [links("en", "en", [[0, 1, 1], [0] * 3, [0] * 3])])
    np.testing.assert_array_equal(dictionary.toarray(), [[0, 0.5, 0.5], [1, 0, 0], [1, 0, 0]])


def test_stray_alignments_are_no_seed_but_equal_translations_are():
    sizes, counts = {"a": 3, "b": 4}, sparse.csr_array([[9, 1, 0, 0], [0, 8, 0, 0], [0, 0, 1, 1]])
    pairs = likely_pairs(dictionary_matrix(sizes, [Links("a", "b", counts)]), sizes)
    assert sorted(pairs["a", "b"].tolist()) == [[0, 0], [1, 1], [2, 2], [2, 3]]
