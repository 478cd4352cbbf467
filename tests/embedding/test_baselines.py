from itertools import product

import numpy as np
from scipy import sparse

from hnn_dist.embedding.baseline import (
    baseline,
    canonical_correlation,
    robust_projection,
    within_one_edit,
)
from hnn_dist.io.vectors.word2vec import write_vec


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


def test_the_command_writes_what_the_function_returns(cli, tmp_path):
    words = {"en": ["cat", "dog"], "es": ["gato", "gatos", "perro", "pez"]}
    rows = {"en": np.eye(2), "es": np.ones((4, 3))}
    pairs = [("gato", "cat"), ("perro", "dog")]
    space = baseline("projection", {n: (words[n], rows[n]) for n in words}, {"es-en": pairs})
    assert space.words["es"] == ["gato", "gatos", "perro"]
    np.testing.assert_array_equal(space["es"]["gatos"], space["en"]["cat"])

    arguments = ["--dictionary", f"es-en={tmp_path / 'pairs'}", "--out", tmp_path / "out"]
    (tmp_path / "pairs").write_text("gato cat\nperro dog\n")
    for name in words:
        write_vec(tmp_path / f"{name}.vec", words[name], rows[name])
        arguments += ["--vectors", f"{name}={tmp_path / name}.vec"]
    assert "es: 4 words, 2 linked, 3 written" in cli("baseline", "projection", *arguments).out
    written = np.loadtxt(tmp_path / "out/es.vec", skiprows=1, usecols=(1, 2))
    np.testing.assert_array_equal(written, space.vectors("es"))
    assert "same dimension" in cli("baseline", "cca", *arguments).err
