"""A space after it is built."""

import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest

import hnn_dist
from hnn_dist import Embedding, InputError
from hnn_dist.alignment.projection import Projection
from hnn_dist.cluster.rows import mapped

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def released(tmp_path):
    shutil.unpack_archive(STORED / "1" / "embed" / "finished.zip", tmp_path / "released")
    return tmp_path / "released"


def test_a_released_space_is_saved_whole_in_the_first_layout(released, tmp_path):
    space = replace(hnn_dist.load(released), power=1.0)
    space.save(tmp_path / "copy.h5")
    copy = hnn_dist.load(tmp_path / "copy.h5")
    assert (copy.words, copy.induced, copy.power) == (space.words, space.induced, 1.0)
    np.testing.assert_array_equal(copy.vectors("es"), space.vectors("es"))
    np.testing.assert_array_equal(copy.decomposition.V, space.decomposition.V)
    with h5py.File(tmp_path / "copy.h5") as file:
        assert file.attrs["format_version"] == 1


def test_ready_vectors_are_saved_at_a_url():
    raw, steps = (
        np.arange(6.0).reshape(3, 2),
        Projection().then("unit").then("linear", np.eye(2, 4)),
    )
    space = Embedding({"en": ["a", "b", "c"]}, {"en": mapped(raw, steps.apply)}, {"note": 1})
    space.save("memory://spaces/ready.h5")
    copy = hnn_dist.load("memory://spaces/ready.h5")
    assert (copy.words, copy.report, copy.decomposition) == (space.words, {"note": 1}, None)
    np.testing.assert_array_equal(copy.vectors("en"), steps.apply(raw))


def test_a_space_does_not_replace_a_retrieval_model(tmp_path):
    shutil.copy(STORED / "1" / "model.h5", tmp_path)
    with pytest.raises(InputError, match="would be lost"):
        Embedding.from_vectors({"en": ["a"]}, {"en": [[1, 0]]}).save(tmp_path)


@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        ({"en": [[1, 0]]}, "same languages"),
        ({"en": [[1, 0]], "es": [[1, 0], [0, 1]]}, "a row for each"),
        ({"en": [[1, 0]], "es": [[1, 0, 0]]}, "dimension"),
        ({"en": [[1, 0]], "es": [[np.nan, 0]]}, "NaN"),
    ],
)
def test_vectors_that_make_no_space_are_refused(vectors, message):
    with pytest.raises(InputError, match=message):
        Embedding.from_vectors({"en": ["a"], "es": ["b"]}, vectors)


def test_a_space_is_indexed_by_language_and_word(released):
    space = hnn_dist.load(released, mmap=True)
    word = space.words["es"][3]
    np.testing.assert_array_equal(space["es"][word], space.vectors("es")[3])
    assert (list(space), space["es"].key_to_index[word], word in space["es"]) == (
        ["en", "es"],
        3,
        True,
    )
    with pytest.raises(KeyError, match="no vector in es"):
        space["es"]["no such word"]
    with pytest.raises(InputError, match="use one of en, es"):
        space["fr"]


def test_changing_returned_vectors_leaves_the_space_alone():
    space = Embedding.from_vectors({"en": ["a", "b"]}, {"en": np.eye(2)})
    space.vectors("en")[:] = space["en"]["a"][:] = 7
    np.testing.assert_array_equal(space.vectors("en"), np.eye(2))


def test_a_space_describes_itself_in_a_notebook(released):
    space = Embedding.from_vectors({"en": ["<b>", "cat"]}, {"en": np.eye(2, 3)})
    assert repr(space) == "<hnn_dist.Embedding: en 2 words in 3 dimensions>"
    assert "&lt;b&gt;, cat" in space._repr_html_()
    assert "Largest residual" in hnn_dist.load(released)._repr_html_()
