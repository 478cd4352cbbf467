"""Python calls that write files replace none, and take no URL for a path."""

from pathlib import Path

import numpy as np
import pytest

import hnn_dist

WORDS = [a + b for a in "abcde" for b in "aeiou"]
ROWS = np.random.default_rng(0).standard_normal((len(WORDS), 4)).astype(np.float32)
SPACE = hnn_dist.Embedding.from_vectors({"en": WORDS}, {"en": ROWS})
BOTH = {"en": (WORDS, ROWS), "de": (WORDS, ROWS)}

# name: (the call, and the place that makes it write the file en.vec)
CALLS = {
    "fit": (lambda out: hnn_dist.fit(ROWS, ROWS, file=out), "en.vec"),
    "embed": (lambda out: hnn_dist.embed({"en": WORDS}, rank=2, out=out), "."),
    "align": (lambda out: hnn_dist.align(BOTH, out=out), "."),
    "encode": (lambda out: SPACE.encode(WORDS, "en", out=out), "en.vec"),
    "save_vectors": (SPACE.save_vectors, "."),
}


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", CALLS)
def test_a_file_that_exists_is_kept(name):
    call, out = CALLS[name]
    Path("en.vec").write_text("mine")
    with pytest.raises(hnn_dist.InputError, match=r"en\.vec exists"):
        call(out)
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


@pytest.mark.parametrize("name", CALLS)
def test_a_url_is_refused_without_its_secret(name):
    with pytest.raises(hnn_dist.InputError, match="local path") as refusal:
        CALLS[name][0]("memory://bucket/result?signature=SECRET")
    assert "SECRET" not in str(refusal.value) and not list(Path().iterdir())


def test_encoding_that_fails_leaves_no_file():
    def sentences():
        yield WORDS[0]
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        SPACE.encode(sentences(), "en", out="vectors.npy")
    assert not list(Path().iterdir())
