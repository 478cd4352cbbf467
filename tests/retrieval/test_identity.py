"""Rows keep their places and their ids, in whatever form Python users hold them."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

import hnn_dist
from hnn_dist.retrieval import lazy
from tests import oracles

pytestmark = pytest.mark.filterwarnings("ignore::hnn_dist.errors.DataWarning")

X, Y = (each.astype(np.float32) for each in oracles.clouds(70, 50))
FIXED = {"epsilon": 0.1, "balance": 1}
SOURCES, TARGETS = [f"s{i}" for i in range(70)], [f"t{j}" for j in range(50)]
# Where the rows of X and Y lie among zero ones, which are also first, last and adjacent.
I, J = np.delete(np.arange(74), [0, 9, 10, 73]), np.delete(np.arange(53), [0, 20, 52])  # noqa: E741


def padded(values, places, fill=0):
    whole = np.full((places[-1] + 2, *values.shape[1:]), fill, values.dtype)
    whole[places] = values
    return whole


X0, Y0 = padded(X, I), padded(Y, J)


def moved(indices, rows=I, columns=J):
    return padded(np.where(indices < 0, -1, columns[indices]), rows, -1)


@pytest.fixture
def pandas():
    return pytest.importorskip("pandas")


@pytest.fixture(scope="module")
def fit(runtime):
    return lambda *sides, **options: hnn_dist.fit(*sides, client=runtime.client, **FIXED | options)


@pytest.fixture(scope="module")
def models(fit):
    pin, weights = np.array([[30, 27], [30, 8]]), np.linspace(1, 2, 50)
    clean = fit(X, Y, pin=pin, target_weights=weights)
    pin = [*np.column_stack([I[pin[:, 0]], J[pin[:, 1]]]).tolist(), [9, 1], [1, 20]]
    return clean, fit(X0, Y0, pin=pin, target_weights=padded(weights, J))


@pytest.mark.parametrize(
    "options",
    [
        {"method": "csls", "epsilon": "auto", "balance": "auto"},
        {"one_to_one": True},
        {"approximate": True},
        {"no_match": True},
        {"mapping": "procrustes", "rerank": True},
    ],
)
def test_zero_rows_take_no_part_in_a_fit(fit, options):
    seeds = [None, None]
    if "mapping" in options:
        seeds = [np.column_stack([range(50)] * 2), np.column_stack([[*I[:50], 0], [*J, 1]])]
    clean, model = fit(X, Y, pairs=seeds[0], **options), fit(X0, Y0, pairs=seeds[1], **options)
    np.testing.assert_array_equal(model.bias, padded(clean.bias, J, -np.inf))
    np.testing.assert_array_equal(model.search(k=60).indices, moved(clean.search(k=60).indices))
    np.testing.assert_array_equal(model.search(X0).indices, moved(clean.search(X).indices))


def test_every_use_of_a_model_counts_the_zero_rows(models, runtime, tmp_path):
    clean, fitted = models
    fitted.save(tmp_path / "m.h5")
    expected = moved(clean.search(k=3).indices)
    for model in fitted, hnn_dist.load(tmp_path / "m.h5"), pickle.loads(pickle.dumps(fitted)):
        assert list(model.target_words) == [str(j) for j in range(53)]
        assert model.zero_sources.tolist() == [0, 9, 10, 73]
        np.testing.assert_array_equal(model.search(k=3, client=runtime.client).indices, expected)
        assert model.lookup(9, 10) == {9: [], 10: []}
        (block,) = model.iter_matches(k=3, rows=[9, 33, 73, 1])
        assert block.rows.tolist() == [9, 33, 73, 1]
        np.testing.assert_array_equal(block.indices, expected[block.rows])
        assert model.truncate(block, 1).indices[1].tolist() == J[[27, 8]].tolist()
        np.testing.assert_array_equal(model.source_vectors, X0)
    for pairs in lambda each: each.pins, lambda each: each.mutual_pairs():
        i, j = pairs(clean).T
        np.testing.assert_array_equal(pairs(fitted), np.column_stack([I[i], J[j]]))
    assert len(fitted.dictionary(mutual=True)) == len(clean.dictionary(mutual=True))
    assert fitted.marginals["target_weights"][[0, 20, 52]].tolist() == [0, 0, 0]
    backward = moved(clean.reversed().search().indices, J, I)
    np.testing.assert_array_equal(fitted.reversed().search().indices, backward)


def test_the_index_and_the_plan_count_the_zero_rows(models):
    clean, model = models
    index = np.vstack([model.index_vectors(rows=slice(a, a + 10)) for a in range(0, 53, 10)])
    for queries in None, X0:
        order = np.argsort(-model.query_vectors(queries) @ index.T, axis=1)[I]
        np.testing.assert_array_equal(order[:, :3], model.search(queries, k=3).indices[I])
        assert set(order[:, -3:].ravel()) == {0, 20, 52}
        plan = model.plan(queries, chunks=32).compute(scheduler="sync")
        whole = padded(padded(clean.plan().compute(scheduler="sync"), I).T, J).T
        np.testing.assert_allclose(plan, whole, atol=1e-5)
        assert np.isinf(model.distances(queries).compute(scheduler="sync")[9]).all()


def test_zero_rows_of_dask_arrays(fit, runtime, monkeypatch):
    import dask.array as da

    x, y = da.from_array(X0, (9, -1)), da.from_array(Y0, (20, -1))
    model, expected = fit(x, y), moved(fit(X, Y).search().indices)
    np.testing.assert_array_equal(model.search().indices, expected)
    monkeypatch.setattr(lazy, "is_large", lambda *_: True)
    np.testing.assert_array_equal(model.search(x, client=runtime.client).indices, expected)


def test_only_the_cosine_passes_over_zero_rows_and_not_all_of_them(fit):
    assert fit(X0, Y0, metric="sqeuclidean", method="nn").search(k=1).indices[0, 0] in (0, 20, 52)
    with pytest.raises(hnn_dist.InputError, match="every row of sources is zero"):
        fit(0 * X, Y)
    with pytest.raises(hnn_dist.InputError, match="row 0 of sources is too small"):
        fit(X.astype(float) * 1e-60, Y)


@pytest.mark.parametrize("ids", [list(range(1, 51)), TARGETS])
def test_a_query_is_a_fitted_source_only_with_its_id_and_its_vector(fit, ids):
    model = fit(X[:50], Y, source_words=ids, one_to_one=True)
    assigned, nearest = model.search(k=1).indices, model.search(X[:50], k=1).indices
    assert (assigned != nearest).any()
    np.testing.assert_array_equal(model.search(X[:50], k=1, words=ids).indices, assigned)
    np.testing.assert_array_equal(model.search(X[49::-1], k=1, words=ids).indices, nearest[::-1])


def test_a_new_vector_has_the_pins_of_its_word_but_not_of_its_number(fit):
    for ids, first in (SOURCES, 7), (range(70), 9):
        model = fit(X, Y, source_words=ids, pin=[[3, 7]], method="nn")
        assert model.search(Y[[9]], k=1, words=[ids[3]]).indices.tolist() == [[first]]


def test_added_targets_are_never_taken_for_fitted_ones(fit):
    model = fit(X, Y, target_words=range(1, 51), method="nn")
    assert model.with_targets(X[:2]).target_words[-3:] == ["50", "51", "52"]
    more = model.with_targets([Y[0], X[0], 0 * X[0], X[1]], words=[1, 2, 3, 4])
    assert more.target_words[-4:] == ["50", "2", "3", "4"]
    assert more.search(X[:2], k=1).indices.tolist() == [[50], [52]]
    assert more.with_targets(X0[:1]).zero_targets.tolist() == [51, 53]


def test_rows_with_one_id_stay_apart(fit):
    names = ["same"] * 70
    before, after = (fit(X, Y, source_words=names, pin=pin) for pin in (None, [[40, 7]]))
    assert len(before.dictionary()) == 70
    assert [each.after for each in hnn_dist.diff(before, after)] == [("7",)]


def test_ids_keep_their_type(fit, pandas, tmp_path):
    big = [2**63 + j for j in range(50)]
    fit(X0, Y, source_words=list(map(str, range(74))), target_words=big).save(tmp_path / "m.h5")
    model = hnn_dist.load(tmp_path / "m.h5")
    frame, turned = (each.search(k=1).to_frame() for each in (model, model.reversed()))
    assert frame["source"][0] == "1" and frame["target"].dtype == np.uint64
    assert isinstance(turned["target"][0], str) and turned["source"].tolist() == big


def test_frames_and_columns_of_vectors(fit, pandas):
    model = fit(X, Y, method="nn")
    frame = pandas.DataFrame({"id": SOURCES, "embedding": list(X)})
    table = pa.Table.from_pandas(frame)
    wide = pandas.DataFrame(X).add_prefix("dim_").assign(name=SOURCES)
    named = pandas.Series(list(X), index=["columns", "detach", *SOURCES[2:]])
    forms = frame, table, wide, named, dict(zip(SOURCES, X, strict=True))
    for given in (*forms, frame["embedding"], table["embedding"]):
        found = model.search(given)
        np.testing.assert_array_equal(found.indices, model.search(X).indices)
        assert found.source_ids is None or found.source_ids[2:] == SOURCES[2:]
    assert model.search(pandas.Series(X[0])).indices.shape == (1, 10)
    assert model.search(frame[:0]).indices.shape == (0, 10)
    unclear = frame.rename(columns={"id": "sku"}).assign(title=SOURCES[::-1])
    with pytest.raises(hnn_dist.InputError, match=r"id.column"):
        model.search(unclear)
    assert model.search(unclear, words=SOURCES).source_ids == SOURCES
    assert model.with_targets(unclear, id_column="title").target_words[-1] == "s0"
    assert fit(unclear, Y, id_column="sku").source_words == SOURCES


def test_names_in_any_form(fit, pandas):
    model, rows = fit(X, Y, method="nn"), range(69, -1, -1)
    for given in (
        pandas.DataFrame({"name": SOURCES}),
        pandas.Series(SOURCES, index=SOURCES[::-1]),
        pa.array(SOURCES),
        np.array(SOURCES)[:, None],
        {SOURCES[i]: i for i in rows},
        {i: SOURCES[i] for i in rows},
    ):
        assert model.search(X, words=given).source_ids == SOURCES
    assert model.search(X[:2], words=pandas.Series([12, None])).source_ids == ["12", ""]


def test_pairs_and_weights_in_any_form(fit, pandas):
    options = {"source_words": SOURCES, "target_words": TARGETS, "method": "nn"}
    labelled = {"target": ["t7", "t1"], "source": ["s3", "s4"], "label": [1, 0]}
    for given in (
        pandas.DataFrame(labelled),
        pa.table(labelled),
        pandas.DataFrame([[3, 7]]),
        pandas.Series({"s3": "t7"}),
        {"s3": ["t7"]},
        zip(["s3"], ["t7"], strict=True),
        np.array([["s3", "t7"]]),
    ):
        assert fit(X, Y, pin=given, **options).pins.tolist() == [[3, 7]]
    by_id = pandas.DataFrame({"a": [103], "b": [7], "c": [0]})
    columns = {"source_column": "a", "target_column": "b", "weight_column": "none"}
    assert fit(X, Y, source_words=range(100, 170), pin=by_id, **columns).pins.tolist() == [[3, 7]]
    weights = dict(zip(TARGETS[::-1], range(50, 0, -1), strict=True))
    for given in weights, pandas.Series(weights):
        model = fit(X, Y, target_words=TARGETS, target_weights=given)
        np.testing.assert_allclose(model.marginals["target_weights"], np.arange(1, 51) / 50)


@pytest.mark.slow
def test_tensors_of_any_type_and_with_gradients(fit):
    torch = pytest.importorskip("torch")
    model = fit(torch.tensor(X).requires_grad_(), Y, pin=torch.tensor([[3, 7]]), method="nn")
    for kind in torch.float64, torch.float16, torch.bfloat16, torch.float8_e4m3fn:
        given = torch.tensor(X, requires_grad=True).to(kind)
        expected = model.search(given.detach().float().numpy()).indices
        for each in given, list(given):
            np.testing.assert_array_equal(
                model.search(each, words=torch.arange(70) + 99).indices, expected
            )
