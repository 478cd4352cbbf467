import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hnn_dist import InputError
from hnn_dist.io.rendering import LineRenderer
from hnn_dist.io.tables import lexicon
from hnn_dist.io.tables.lexicon import LexiconWriter, read_lexicon

WORDS = st.lists(
    st.text('a日"\t\n ,=<\\\x85\u2028\ufeff', min_size=1, max_size=5), min_size=3, max_size=6
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(WORDS, WORDS, st.booleans())
def test_any_words_survive_for_us_and_for_a_csv_reader(
    tmp_path_factory, sources, targets, with_probability
):
    path = tmp_path_factory.getbasetemp() / "lexicon.tsv"
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(sources))
    indices = rng.integers(len(targets), size=(len(rows), 2))
    scores, chances = rng.integers(-99, 99, (2, *indices.shape)) / 8
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lexicon, "LINES_AT_ONCE", 4)
        with LexiconWriter(path, sources, targets, with_probability) as writer:
            writer.write(rows[:0], indices[:0, :1], scores[:0, :1], chances[:0, :1])  # fewer ranks
            for part in np.s_[:1, 1:1, 1:]:
                writer.write(rows[part], indices[part], scores[part], chances[part])
    expected = [
        (
            sources[rows[i]],
            r + 1,
            targets[j],
            scores[i, r],
            chances[i, r] if with_probability else None,
        )
        for (i, r), j in np.ndenumerate(indices)
    ]
    assert [entry[:5] for entry in read_lexicon(path)] == expected
    with path.open(encoding="utf-8", newline="") as file:
        header, *lines = csv.reader(file, delimiter="\t")
    assert header == ["source", "rank", "target", "score"] + ["probability"] * with_probability
    assert [(line[0], line[2]) for line in lines] == [(e[0], e[2]) for e in expected]


def test_a_source_that_starts_like_a_byte_order_mark_is_its_own_word(tmp_path, monkeypatch):
    monkeypatch.setattr("hnn_dist.io.text.BLOCK_BYTES", 64)
    sources = ["the", *["\ufeff", "\ufeffthe", "\ufeff\ufeff"] * 9]
    lines = "".join(f"{word}\t1\tdie\t0.5\n" for word in sources)
    (tmp_path / "file").write_text("source\trank\ttarget\tscore\n" + lines, "utf-8-sig")
    assert [entry.source for entry in read_lexicon(tmp_path / "file")] == sources


def test_places_that_the_search_left_empty_are_not_written(tmp_path):
    path = tmp_path / "lexicon.tsv"
    with LexiconWriter(path, ["a"], ["x", "y"], False) as writer:
        writer.write([0], np.array([[1, 0, -1]]), np.array([[0.5, -np.inf, 0]]))
    assert path.read_text() == "source\trank\ttarget\tscore\na\t1\ty\t0.5\n"


def test_texts_may_be_empty_or_very_long():
    texts = ["é" * 40_000, "a", ""]
    written = LineRenderer(texts, " ").render(np.array([[0, 2], [2, 1]]), np.ones((2, 1)))
    assert bytes(written).decode() == f"{texts[0]}  1\n a 1\n"


def test_numbers_are_written_as_printf_writes_them():
    anything = np.random.default_rng(0).integers(2**32, size=20_000, dtype=np.uint32).view("f4")
    tens = (10.0 ** np.arange(-44, 39)).astype(np.float32)
    edges = [tens, np.nextafter(tens, 0), -np.nextafter(tens, np.inf), [0, 1200, 0.1234567]]
    values = np.concatenate([anything[np.isfinite(anything)], *edges], dtype=np.float32)
    cells = np.zeros((len(values), 1), int)
    written = bytes(LineRenderer(["w"], " ").render(cells, values[:, None])).decode()
    assert written.splitlines() == [f"w {value:.7g}" for value in values.tolist()]


@pytest.mark.parametrize(
    ("data", "message"),
    [("a b\n", "not a lexicon"), ("source\trank\ttarget\tscore\na\t1\tb\t0\nc\t1\n", "line 3")],
)
def test_another_file_is_refused(tmp_path, data, message):
    (tmp_path / "file").write_text(data)
    with pytest.raises(InputError, match=message):
        list(read_lexicon(tmp_path / "file"))
