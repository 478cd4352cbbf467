from itertools import product

import numpy as np
from scipy import sparse

from hnn_dist.cli.commands.baseline import canonical_correlation, robust_projection, within_one_edit


def edit_distance(a, b):
    if not a or not b:
        return len(a + b)
    changed = edit_distance(a[1:], b[1:]) + (a[0] != b[0])
    return min(changed, edit_distance(a[1:], b) + 1, edit_distance(a, b[1:]) + 1)


def test_neighbours_in_spelling_are_those_of_levenshtein():
    words = ["".join(letters) for n in (1, 2, 3) for letters in product("abñ", repeat=n)]
    known = np.random.default_rng(0).random(len(words)) < 0.5
    close = np.array([[edit_distance(a, b) <= 1 for b in words] for a in words])
    np.testing.assert_array_equal(
        within_one_edit(words, known).toarray(), close & np.outer(~known, known)
    )


def test_projection_averages_translations_and_then_similar_spellings():
    source = np.array([[4, 0], [0, 4]], np.float32)
    counts = sparse.csr_array(np.array([[3, 0, 0, 0, 0], [1, 5, 0, 0, 0]]))
    projected = robust_projection(source, counts, ["casa", "cosa", "casas", "cesa", "perro"])
    np.testing.assert_allclose(projected, [[3, 1], [0, 4], [3, 1], [1.5, 2.5], [0, 0]])


def test_cca_undoes_a_linear_map_from_the_most_frequent_alignments():
    rng = np.random.default_rng(0)
    source, order = rng.normal(size=(300, 10)).astype(np.float32), rng.permutation(300)
    mixing = np.linalg.qr(rng.normal(size=(10, 10)))[0] * np.linspace(0.5, 2, 10)
    target = (source @ mixing.astype(np.float32))[order]
    counts = np.zeros((300, 300))
    counts[rng.integers(300, size=200), np.arange(200)] = 1
    counts[order[:200], np.arange(200)] = 5
    x, y = canonical_correlation(source, target, sparse.csr_array(counts))
    assert ((y[200:] @ x.T).argmax(axis=1) == order[200:]).all()
