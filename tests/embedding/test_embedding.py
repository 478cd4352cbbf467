import dask.array as da
import numpy as np
import pytest
from scipy import sparse

import hnn_dist
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.embedding.svd.solver import workers_wanted

X = sparse.random_array((30, 20), density=0.3, rng=0, format="csr")
ENGLISH = ["the cat drinks milk", "the dog eats bread", "a cat eats fish", "a dog drinks water"]
SPANISH = ["el gato bebe leche", "el perro come pan", "un gato come pez", "un perro bebe agua"]
PAIRS = dict(zip(" ".join(ENGLISH).split(), " ".join(SPANISH).split(), strict=True))


@pytest.mark.parametrize(
    "kind",
    [
        sparse.coo_matrix,
        sparse.lil_array,
        lambda X: X.toarray(),
        lambda X: da.from_array(X.toarray(), 12),
    ],
)
def test_decompose_takes_any_kind_of_matrix(runtime, kind):
    words = sparse.eye_array(30, k=1)
    result = hnn_dist.decompose(kind(X), kind(words), rank=4, tol=1e-9, client=runtime.client)
    exact = np.linalg.svd((X + words @ X).toarray() / 2, compute_uv=False)
    np.testing.assert_allclose(result.S, exact[:4])
    assert isinstance(result, hnn_dist.Decomposition)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X, X), {}, "word_map has the shape 30 x 20"),
        ((X, None, np.eye(30)), {}, "the context map must be 20 x 20"),
        ((np.ones(3),), {}, "a matrix of real numbers"),
        (([[1, np.inf]],), {}, "inf in row 0, column 1"),
        ((X,), {"rank": 21}, "rank 20 or less"),
        ((X,), {"rnak": 2}, "did you mean 'rank'"),
    ],
)
def test_decompose_checks_its_arguments(arguments, options, message):
    with pytest.raises(hnn_dist.InputError, match=message):
        hnn_dist.decompose(*arguments, **options)


def test_an_unmet_tolerance_is_an_error_unless_a_limit_is_given(runtime):
    options = {"rank": 3, "tol": 1e-30, "client": runtime.client}
    with pytest.raises(hnn_dist.ConvergenceError, match="stalled"):
        hnn_dist.decompose(X, **options)
    with pytest.warns(hnn_dist.ConvergenceWarning):
        assert not hnn_dist.decompose(X, max_restarts=5, **options).converged


def test_embed_takes_files_sentences_and_tokens(runtime, tmp_path):
    options = {"rank": 6, "min_count": 1, "client": runtime.client, "scratch": tmp_path}
    seed = {word: other for word, other in PAIRS.items() if word != "milk"}
    corpora = {"en": iter(ENGLISH), "es": [line.split() for line in SPANISH]}
    embedding = hnn_dist.embed(corpora, {"en-es": seed}, **options)
    assert not list(tmp_path.iterdir())
    en, es = (embedding.vectors(name) for name in corpora)
    cosines = es @ en[embedding.words["en"].index("milk")] / np.linalg.norm(es, axis=1)
    assert embedding.words["es"][cosines.argmax()] == "leche"
    assert embedding.report["languages"]["en"]["tokens"] == 16

    texts = {"en": ENGLISH, "es": SPANISH, "en-es": map(" ".join, seed.items())}
    for name, lines in texts.items():
        (tmp_path / name).write_text("\n".join(lines))
    files = {name: tmp_path / name for name in corpora}
    again = hnn_dist.embed(files, {"en-es": str(tmp_path / "en-es")}, **options)
    np.testing.assert_array_equal(again.vectors("es"), es)

    aligned = hnn_dist.embed(files, parallel={"en-es": list(files.values())}, **options)
    assert aligned.report["languages"]["es"]["coverage"]["words"] == 100
    with pytest.raises(hnn_dist.InputError, match="use one of en, es"):
        aligned.vectors("fr")


def test_a_decomposition_unpacks_as_scipys_does(runtime, tmp_path):
    sparse.save_npz(tmp_path / "x.npz", X)
    result = hnn_dist.decompose(tmp_path / "x.npz", rank=20, tol=1e-9, client=runtime.client)
    U, s, Vt = result
    np.testing.assert_allclose(U * s @ Vt, X.toarray(), atol=1e-9)
    assert result.report["nonzeros"] == X.nnz
    assert "rank 20 of 30 x 20, converged" in repr(result)


def test_calls_share_a_context_and_write_their_own_folders(runtime, tmp_path):
    for number, lines in enumerate([ENGLISH[:2], ENGLISH[2:]]):
        (tmp_path / str(number)).write_text("\n".join(lines))
    options = {"rank": 4, "min_count": 1, "power": 1, "keep_case": True}
    with hnn_dist.Context(client=runtime.client) as context:
        files = {"en": [tmp_path / "0", tmp_path / "1"]}
        written = hnn_dist.embed(files, out=tmp_path / "out", context=context, **options)
        held = hnn_dist.embed({"en": ENGLISH}, context=context, **options)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["en.vec", "model.h5"]
    for space in written, hnn_dist.load(tmp_path / "out"):
        np.testing.assert_array_equal(space.vectors("en"), held.vectors("en"))
        assert space.report["settings"]["keep_case"]  # by which encode tokenises


@pytest.mark.parametrize(
    ("nonzeros", "memory", "stated", "workers"),
    [
        (10**5, 10**10, 1, 1),
        (10**5, 10**10, 3, 3),
        (21 * 10**6, 10**10, 1, 21),
        (10**5, 10**8, 1, 4),
    ],
)
def test_workers_follow_the_nonzeros_the_memory_and_the_user(nonzeros, memory, stated, workers):
    cluster = ClusterOptions(min_workers=stated)
    assert workers_wanted(cluster, memory, (40_000, 40_000), nonzeros, 100) == workers


@pytest.mark.slow
def test_the_workers_of_a_context_are_a_stated_number():
    with hnn_dist.Context(workers=2, threads=1, device="cpu") as context:
        result = hnn_dist.decompose(X, rank=4, context=context)
    assert result.report["team"]["workers"] == 2
