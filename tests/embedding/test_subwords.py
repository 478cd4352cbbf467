import numpy as np
import pytest

from hnn_dist.embedding import subwords
from hnn_dist.embedding.subwords import Ngrams, Smoother, Speller, spelling_strength
from hnn_dist.kernels.geometry import unit
from tests.inflected import stems

RNG = np.random.default_rng(0)
STEMS = stems(100, "abcdefghijklmnopqrstuvwxyz", RNG)
WORDS = [stem + ending for stem in STEMS for ending in ("", "s", "ed")]
MEANINGS = unit(RNG.standard_normal((100, 32), np.float32)).repeat(3, axis=0)


def test_the_matrix_marks_the_ngrams_that_sets_of_strings_do():
    words = ["a", "banana", "bandana", "книга", "книги", "كتاب", "किताबें", "👍🏽", "中国", "中文"]
    marked = [f"<{word}>" for word in words]
    grams = [
        {w[i : i + n] for n in range(3, 7) for i in range(len(w) - n + 1)} | set(w) & set("中国文")
        for w in marked
    ]
    G = Ngrams.of(words).matrix
    marks = (G != 0).astype(int)
    assert (marks @ marks.T).toarray().tolist() == [[len(a & b) for b in grams] for a in grams]
    np.testing.assert_allclose((G**2).sum(axis=1), 1, rtol=1e-5)


def test_accents_do_not_keep_cognates_apart():
    G = Ngrams.of(["nación", "nacion", "other"]).matrix.toarray()
    np.testing.assert_array_equal(G[0], G[1])


def test_smoothing_gives_the_posterior_mean():
    counts, E = np.geomspace(10_000, 5, 300), RNG.standard_normal((300, 32), np.float32)
    E[:, -1] = 0
    G = Ngrams.of(WORDS).matrix.toarray().astype(float)
    K = G @ G.T + subwords._OWN_VARIANCE * np.eye(300)
    exact = K @ np.linalg.solve(K + np.diag(subwords._NOISE / counts), E)
    found = Smoother.of(WORDS, counts, np.ones(300)).apply(E)
    np.testing.assert_allclose(found, exact, atol=2e-3)


def test_spelling_that_means_nothing_changes_no_direction():
    assert spelling_strength(WORDS, MEANINGS) == 1
    assert spelling_strength(WORDS, RNG.permutation(MEANINGS)) < 0.15
    found = Smoother.of(WORDS, np.full(300, 5), np.zeros(300)).apply(MEANINGS)
    np.testing.assert_allclose(unit(found), MEANINGS, atol=1e-5)


@pytest.mark.parametrize("stranger", ["", "\u0301", "1234567", "ж"])
def test_a_new_word_is_placed_only_if_it_resembles_known_ones(stranger):
    speller = Speller(WORDS, MEANINGS, keep_case=False)
    found = speller.vectors([stem.upper() + "ING" for stem in STEMS])
    assert (np.einsum("ij,ij->i", found, MEANINGS[::3]) > 0.9).all()
    assert speller.vector(stranger) is None
