"""The Python API of a fitted model: frames, streams, files and notebooks."""

import inspect
import pickle
import sys
from unittest.mock import Mock

import h5py
import numpy as np
import pytest

import hnn_dist
from hnn_dist.options import declared
from hnn_dist.retrieval import stages
from tests import oracles

X, Y = oracles.clouds(70, 50)
FIXED = {"epsilon": 0.1, "balance": 1}
SOURCES, TARGETS = [f"s{i}" for i in range(70)], [f"<t{j}>" for j in range(50)]


@pytest.fixture
def pandas():
    return pytest.importorskip("pandas")


@pytest.fixture(scope="module")
def model(runtime):
    words = {"source_words": SOURCES, "target_words": TARGETS}
    return hnn_dist.fit(X, Y, **words, pin=[[3, 7], [3, 8]], client=runtime.client, **FIXED)


def test_the_signature_has_the_defaults_of_the_command():
    parameters = inspect.signature(hnn_dist.fit).parameters
    for each in declared(stages.ModelOptions):
        if each.name in parameters and each.name not in ("aligned", "mapping"):
            assert parameters[each.name].default == each.default


def test_the_index_of_a_frame_or_a_series_gives_the_ids(pandas, model, runtime):
    sources = pandas.DataFrame(X, index=SOURCES)
    targets = pandas.Series(list(Y), index=range(100, 150))
    fitted = hnn_dist.fit(sources, targets, client=runtime.client, **FIXED)
    np.testing.assert_array_equal(fitted.bias, model.bias)
    frame = fitted.search(sources.iloc[[5, 2]], k=2).to_frame()
    scores = fitted.bias - oracles.distances(X[[5, 2]], Y)
    assert list(frame) == ["source", "rank", "target", "score", "probability"]
    assert frame["source"].tolist() == ["s5", "s5", "s2", "s2"]
    assert frame["rank"].tolist() == [1, 2, 1, 2]
    assert frame["target"].tolist() == (100 + np.argsort(-scores)[:, :2]).ravel().tolist()
    np.testing.assert_allclose(frame["score"], -np.sort(-scores)[:, :2].ravel(), atol=1e-5)
    assert fitted.with_targets(sources.iloc[:1]).target_words[-1] == "s0"


def test_a_frame_may_have_a_column_of_ids_but_no_gaps(pandas, model):
    assert model.search(pandas.DataFrame(X).assign(name=SOURCES)).source_ids == SOURCES
    with pytest.raises(hnn_dist.InputError, match="row 0 of queries holds NaN"):
        model.search(pandas.DataFrame(X).astype("Float64").shift())


def test_a_frame_without_pandas_says_what_to_install(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match="pip install pandas"):
        model.search(k=1).to_frame()


def test_models_and_matches_show_themselves(model):
    assert all(part in repr(model) for part in ("hnn", "70 x 50", "converged=True", "pin"))
    assert "<td>70</td>" in model._repr_html_()
    found = model.search(k=2)
    assert all(part in repr(found) for part in ("70 queries, top 2", "s3", "<t7>"))
    assert "<td>&lt;t7&gt;</td>" in found._repr_html_()
    assert "0 queries" in repr(model.search(X[:0]))


def test_a_search_unpacks_as_in_faiss(model):
    scores, indices = model.search(X[:1], k=3)
    words, values, _ = zip(*model.lookup("s0", k=3)["s0"], strict=True)
    assert list(words) == [TARGETS[j] for j in indices[0]]
    np.testing.assert_allclose(values, scores[0], atol=1e-6)


def test_a_stream_has_the_chosen_rows_and_all_their_pins(model):
    (block,) = model.iter_matches(k=1, rows=[9, 3])
    assert block.rows.tolist() == [9, 3]
    assert block.indices.tolist() == [[model.search(k=1).indices[9, 0], -1], [7, 8]]
    with pytest.raises(hnn_dist.InputError, match="from 0 to 69"):
        next(model.iter_matches(rows=[70]))


def test_a_fit_into_a_file_keeps_its_vectors_there(model, runtime, tmp_path):
    with hnn_dist.Context(client=runtime.client) as context:
        fitted = hnn_dist.fit(X, Y, file=tmp_path / "m.h5", context=context, **FIXED)
        found = fitted.search(context=context)
    assert [path.name for path in tmp_path.iterdir()] == ["m.h5"]
    assert isinstance(fitted.source_vectors, np.memmap)
    for each in hnn_dist.load(tmp_path / "m.h5"), pickle.loads(pickle.dumps(fitted)):
        np.testing.assert_array_equal(each.bias, model.bias)
        np.testing.assert_array_equal(each.search().indices, found.indices)


def test_a_loaded_model_is_pickled_without_its_vectors(model, tmp_path):
    model.save(tmp_path / "m.h5")
    loaded = hnn_dist.load(tmp_path / "m.h5")
    expected = [loaded.lookup("s0") for _ in range(2)][-1]  # the second keeps the targets
    data = pickle.dumps(loaded)
    assert loaded.target_vectors.tobytes() not in data
    copy = pickle.loads(data)
    assert copy.lookup("s0") == expected
    np.testing.assert_array_equal(copy.target_vectors, loaded.target_vectors)


def test_a_model_whose_file_is_cut_short_gives_an_error(model, tmp_path):
    model.save(file := tmp_path / "m.h5")
    loaded = hnn_dist.load(file)
    distances = loaded.distances()
    file.write_bytes(b"")
    for use in loaded.search, loaded.index_vectors, distances.compute:
        with pytest.raises(hnn_dist.InputError, match=r"has changed|cut short"):
            use()


def test_a_failed_fit_leaves_no_file(runtime, tmp_path, monkeypatch):
    file = tmp_path / "m.h5"
    monkeypatch.setattr(stages, "find_bias", Mock(side_effect=hnn_dist.ConvergenceError))
    with pytest.raises(hnn_dist.ConvergenceError):
        hnn_dist.fit(X, Y, file=file, client=runtime.client, **FIXED)
    assert not list(tmp_path.iterdir())


def test_each_method_is_fitted_as_it_would_be_alone(runtime):
    distances, seen = oracles.distances(X, Y), []
    with hnn_dist.Context(client=runtime.client) as context:
        for each in hnn_dist.fit_each_method(X, Y, csls_k=3, context=context, **FIXED):
            seen.append(each.settings["method"])
            alone = hnn_dist.fit(X, Y, method=seen[-1], csls_k=3, client=runtime.client, **FIXED)
            np.testing.assert_allclose(each.bias, alone.bias, atol=1e-4)
            first = each.search(k=1, context=context).indices[:, 0]
            np.testing.assert_array_equal(first, (each.bias - distances).argmax(axis=1))
    assert seen == ["nn", "isf", "csls", "hnn"]


def test_the_file_keeps_the_released_names_of_its_parts(runtime, tmp_path):
    pairs = np.column_stack([np.arange(70)] * 2)
    options = {"aligned": True, "no_match": 0.9, "client": runtime.client, **FIXED}
    hnn_dist.fit(X, X + 0.1, pairs=pairs, **options).save(tmp_path / "m.h5")
    with h5py.File(tmp_path / "m.h5") as file:
        assert {name: set(group) for name, group in file["parts"].items()} == {
            "confidence": set(),
            "judge": {"order", "favourite", "others", "reranks"},
            "census": {"unit", "nearest", "likeliest"},
            "taught": {"seed", "held_out"},
            "cutoff": {"way_out", "farthest", "least"},
        }
    assert hnn_dist.load(tmp_path / "m.h5").postprocessing[1:] == ("calibration", "no_match")


def test_a_lazy_plan_never_mixes_two_models(runtime, tmp_path):
    file = tmp_path / "m.h5"
    hnn_dist.fit(X, Y, client=runtime.client, **FIXED).save(file)
    plan = hnn_dist.load(file).plan()
    hnn_dist.fit(X[::-1], Y[::-1], client=runtime.client, **FIXED).save(file)
    with pytest.raises(hnn_dist.InputError, match="has changed"):
        plan.compute(scheduler="sync")
