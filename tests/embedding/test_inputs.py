"""Frames, tensors, missing text, zero rows and repeated ids, as inputs of the embedding."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml

import hnn_dist
from hnn_dist import Embedding, InputError
from hnn_dist.cluster.context import CallContext
from hnn_dist.embedding.inputs import read_translations
from hnn_dist.embedding.settings import CountingOptions
from hnn_dist.io.tables.columns import naming_columns

pytestmark = pytest.mark.usefixtures("notes")

RNG = np.random.default_rng(0)
X = RNG.standard_normal((60, 6)).astype(np.float32)
Y = X @ np.linalg.qr(RNG.standard_normal((6, 6)))[0].astype(np.float32)
EN, DE = [f"e{n}" for n in range(60)], [f"d{n}" for n in range(60)]
PAIRS = list(zip(EN[:40], DE[:40], strict=True))


class Tensor:
    """Like one of PyTorch in bfloat16 with gradients, NumPy takes it only after two steps."""

    dtype = "torch.bfloat16"

    def __init__(self, rows, steps=0):
        self.rows, self.steps = rows, steps

    def detach(self):
        return Tensor(self.rows, self.steps + 1)

    float = detach

    def cpu(self):
        return self

    def __array__(self, dtype=None, copy=None):
        assert self.steps == 2
        return self.rows


@pytest.fixture
def space():
    return Embedding.from_vectors({"en": EN}, {"en": X})


@pytest.mark.parametrize("rows", [Tensor(X), pd.Series(list(X)), pd.DataFrame(X)])
def test_ready_vectors_may_be_a_tensor_or_a_column(rows):
    assert np.array_equal(Embedding.from_vectors({"en": EN}, {"en": rows}).vectors("en"), X)


@pytest.mark.parametrize(
    "hold",
    [
        list,
        pd.Series,
        pa.array,
        lambda text: pd.Series(text, dtype="string"),
        lambda text: pd.DataFrame({"title": "e9", "text": text}),
        lambda text: pa.table({"title": ["e9"] * 4, "en": text}),
    ],
)
def test_missing_and_repeated_sentences_keep_their_rows(space, hold):
    found = space.encode(hold(["e1 e2", None, "e1 e2", "e3\ne4"]), "en")
    assert np.array_equal(found, space.encode(["e1 e2", "", "e1 e2", "e3 e4"], "en"))
    assert found.any(axis=1).tolist() == [True, False, True, True]


@pytest.mark.parametrize("text", [["e1", 3], [{"text": "e1"}], [b"e1"], {"e1": "e2"}, 3])
def test_what_is_no_text_is_refused(space, text):
    with pytest.raises(InputError, match="the text"):
        space.encode(text, "en")


def test_the_text_column_is_named_or_refused(space):
    frame = pd.DataFrame({"a": ["e1"], "b": ["e2"]})
    with pytest.raises(InputError, match="with text_column"):
        space.encode(frame, "en")
    assert np.array_equal(space.encode(frame, "en", text_column="b"), space.encode(["e2"], "en"))


@pytest.mark.parametrize(
    "given",
    [
        pd.DataFrame({"target": ["x", "y", "z"], "source": list("abc"), "label": [1, 1, 0]}),
        pd.Series({"a": "x", "b": "y"}),
        pd.Series([("a", "x"), ("b", "y")]),
    ],
)
def test_a_dictionary_may_be_a_frame_or_a_series(given):
    (table,) = read_translations(["en", "de"], {"en-de": given}, None, CountingOptions())
    assert table.spellings == (["a", "b"], ["x", "y"])


@pytest.mark.parametrize("method", ["align", "cca", "projection"])
def test_zero_rows_and_repeated_ids_move_no_other_row(method, tmp_path, runtime):
    def join(words, rows):
        np.savez(tmp_path / "en.npz", words=words, vectors=rows)
        vectors = {"en": tmp_path / "en.npz", "de": pd.DataFrame({"word": DE, "vector": list(Y)})}
        if method == "align":
            return hnn_dist.align(vectors, {"en-de": PAIRS}, client=runtime.client)
        return hnn_dist.baseline(method, vectors, {"en-de": PAIRS})

    words, rows = [*EN[:-1], EN[50]], X.copy()
    rows[3] = 0
    found, clean = join(words, rows), join(words[:3] + words[4:], np.delete(rows, 3, 0))
    assert found.words["en"] == words and not found.vectors("en")[3].any()
    assert found.words["de"] == clean.words["de"]
    np.testing.assert_allclose(np.delete(found.vectors("en"), 3, 0), clean.vectors("en"), atol=1e-4)


def test_column_flags_reach_the_reader_the_report_and_the_config(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, words, rows in ("en", EN, X), ("de", DE, Y):
        pd.DataFrame({"a": words[::-1], "b": words, "v": list(rows)}).to_parquet(name)
    pd.DataFrame({"note": "x", "german": DE, "english": EN}).to_csv("pairs", index=False)
    command = "baseline cca --vectors en=en --vectors de=de --dictionary en-de=pairs --out out"
    command += " --id-column b"
    assert "--source-column" in cli(*command.split()).err
    assert cli(*command.split(), "--source-column=english", "--target-column=2").code == 0
    assert hnn_dist.read_vectors("out/en.vec")[0] == EN
    config = yaml.safe_load((tmp_path / "out/config.yaml").read_text())
    settings = json.loads((tmp_path / "out/report.json").read_text())["settings"]
    assert config["source_column"] == settings["source_column"] == ["english"]
    (tmp_path / "again.yaml").write_text(yaml.safe_dump(config | {"vector_column": []}))
    assert cli("run", "again.yaml", "--out", "again").code == 0


def test_another_column_is_another_checkpoint(tmp_path):
    context = CallContext("embed", None)
    context._checkpoint_folder = tmp_path
    plain = context.checkpoint("counts").path
    with naming_columns(text_column="title"):
        assert context.checkpoint("counts").path != plain
    assert context.checkpoint("counts").path == plain
