import dask.array as da
import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.stats import ortho_group

import hnn_dist
from tests import oracles
from tests.oracles import clouds

X, Y = clouds(70, 50)
FIXED = {"epsilon": 0.1, "balance": 1}


@pytest.mark.parametrize("kind", [np.float64, np.ndarray.tolist, csr_array, da.from_array])
def test_any_kind_of_array(kind):
    model = hnn_dist.fit(kind(X), kind(Y), method="csls", csls_k=3)
    expected = oracles.bias(oracles.distances(X, Y), "csls", 0, k=3)
    np.testing.assert_allclose(model.bias, expected, atol=1e-6)


def test_a_saved_model_maps_and_searches_new_queries(runtime, tmp_path):
    y = X @ ortho_group.rvs(12, random_state=0)
    pairs = np.column_stack([np.arange(30)] * 2)
    fitted = hnn_dist.fit(X, y, pairs=pairs, mapping="procrustes", client=runtime.client, **FIXED)
    fitted.save(tmp_path / "model.h5")
    model = hnn_dist.load(tmp_path / "model.h5")
    assert (model.converged, model.passes, model.settings) == (True, fitted.passes, fitted.settings)
    here = model.search(3 * X[60:], k=2)
    assert here.indices[:, 0].tolist() == list(range(60, 70))
    on_cluster = model.search(3 * X[60:], k=2, client=runtime.client)
    np.testing.assert_array_equal(on_cluster.indices, here.indices)
    np.testing.assert_allclose(on_cluster.probabilities, here.probabilities, rtol=1e-4)


@pytest.mark.parametrize(("metric", "epsilon"), [("cosine", 0.1), ("sqeuclidean", 3.0)])
def test_lazy_distances_and_plan(tmp_path, metric, epsilon):
    hnn_dist.fit(X, Y, metric=metric, epsilon=epsilon, balance=1).save(tmp_path / "model.h5")
    model, d = hnn_dist.load(tmp_path / "model.h5"), oracles.distances(X, Y, metric)
    assert model.distances(chunks=32).chunks == ((32, 32, 6), (32, 18))
    np.testing.assert_allclose(model.distances(chunks=32).compute(), d, atol=3e-5)
    plan = model.plan(chunks=32).compute()
    np.testing.assert_allclose(plan, oracles.plan(d, model.bias, epsilon), atol=1e-5)
    assert np.abs(plan.mean(axis=0) - 1 / 50).sum() < 1.01e-3


def test_files_and_arrays_mix(tmp_path):
    np.save(tmp_path / "y.npy", Y)
    (tmp_path / "names.txt").write_text("".join(f"w{i}\n" for i in range(50)))
    files = {"targets": tmp_path / "y.npy", "target_words": str(tmp_path / "names.txt")}
    model = hnn_dist.fit(X, **files, aligned=True, **FIXED)
    assert model.target_words[7] == "w7"
    np.testing.assert_array_equal(model.bias, hnn_dist.fit(X, Y, **FIXED).bias)
    with pytest.raises(hnn_dist.InputError, match="spelt alike"):
        hnn_dist.fit(X, **files)


def test_repeated_names_get_a_warning():
    with pytest.warns(hnn_dist.DataWarning, match="repeated names in source_words"):
        hnn_dist.fit(X[:3], Y, source_words=["a", "b", "a"], method="nn")


def changed(row, value):
    x = X.copy()
    x[row] = value
    return x


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        (changed(4, np.nan), {}, "row 4 of sources holds NaN"),
        (X[0], {}, "one vector a row"),
        (X[:0], {}, "one vector a row"),
        (X[:, :5], {}, "5 dimensions and targets have 12"),
        (X * 1j, {}, "real numbers"),
        (X, {"pairs": [[0, 50]]}, r"pair \[0, 50\] is outside"),
        (X, {"pairs": [0.5]}, "pairs must be integers"),
        (X, {"source_words": ["a"]}, "1 names for 70 vectors"),
        (X, {"max_words": 5}, "need files"),
        ("absent.vec", {}, "absent.vec does not exist"),
        (X, {"epsilno": 1}, "did you mean 'epsilon'"),
    ],
)
def test_bad_arguments_are_named(sources, options, message):
    with pytest.raises(hnn_dist.InputError, match=message):
        hnn_dist.fit(sources, Y, **options)
