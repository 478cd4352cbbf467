"""Every kind of table is read alike, however it was saved."""

import pytest

from hnn_dist.errors import InputError
from hnn_dist.io.tables.dictionary import read_pairs, read_similarities
from hnn_dist.io.tables.lexicon import read_lexicon, read_neighbours
from hnn_dist.io.tables.names import read_weights, read_word_list


def neighbours(path):
    lists = read_neighbours(path, 2)
    return [(s, lists.targets[j]) for s, (j,) in zip(lists.sources, lists.indices, strict=True)]


PAIRS = [("key", "taste", 0.5), ("foot", "fuß", 2.25)]
KINDS = {
    "dictionary": (read_pairs, "source target weight", PAIRS, PAIRS),
    "similarities": (read_similarities, "word1 word2 score", PAIRS, PAIRS),
    "neighbours": (neighbours, "source target score", PAIRS, [pair[:2] for pair in PAIRS]),
    "words": (read_word_list, "word count", [("key", 9), ("foot", 4)], ["key", "foot"]),
    "weights": (
        lambda path: read_weights(path, ["foot", "key"]).tolist(),
        "word count",
        [("key", 0.5), ("foot", 900)],
        [900, 0.5],
    ),
    "lexicon": (
        lambda path: [entry[:5] for entry in read_lexicon(path)],
        "source rank target score",
        [("key", 1, "taste", -0.5), ("key", 2, "fuß", -2.25)],
        [("key", 1, "taste", -0.5, None), ("key", 2, "fuß", -2.25, None)],
    ),
}


def joined(rows, mark, line="{}\n"):
    return "".join(line.format(mark.join(map(str, row))) for row in rows)


FORMS = {
    "spaces": lambda rows: joined(rows, " "),
    "tabs": lambda rows: joined(rows, "\t"),
    "comma and space": lambda rows: joined(rows, ", "),
    "bars": lambda rows: joined(rows, " ||| "),
    "quoted": lambda rows: joined(rows, '","', '"{}"\r\n'),
    "decimal commas": lambda rows: joined(rows, ";").replace(".", ","),
    "margins and empty rows": lambda rows: joined(rows, ";", ";{};;\n;;;\n"),
    "empty columns": lambda rows: joined(rows, ",,"),
    "title and comment": lambda rows: "Results\n# saved by hand\n\n" + joined(rows, "\t"),
    "reversed columns": lambda rows: joined([row[::-1] for row in rows], ","),
    "row numbers": lambda rows: joined([(n or "", *row) for n, row in enumerate(rows)], ","),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_in_every_form(tmp_path, kind, form):
    read, header, rows, expected = KINDS[kind]
    (tmp_path / "table").write_bytes(FORMS[form]([header.split(), *rows]).encode())
    assert read(tmp_path / "table") == expected


@pytest.mark.parametrize("mark", [" ", "\t", ","])
def test_counts_may_come_first_with_no_header(tmp_path, mark):
    path = tmp_path / "counts"
    path.write_text(joined([(900, "key"), (40, "new york")], mark, "   {}\n"))
    assert read_word_list(path) == ["key", "new york"]
    assert read_weights(path, ["new york", "key"]).tolist() == [40, 900]


def test_the_layout_of_the_first_lines_holds_for_the_rest(notes, tmp_path):
    path = tmp_path / "long"
    path.write_text(joined([("a", "b", 1)] * 1500 + [("c", "d", 2, "late"), ("e",)], "\t"))
    assert read_similarities(path)[1500:] == []
    assert "line 1501" in str(notes) and [entry["count"] for entry in notes.values()] == [2]


def test_names_may_look_like_fractions(tmp_path):
    path = tmp_path / "papers"
    path.write_text("2301.00107 12\n2302.00934 70\n")
    assert read_weights(path, ["2302.00934", "2301.00107"]).tolist() == [70, 12]
    assert read_pairs(path) == [("2301.00107", "12", 1), ("2302.00934", "70", 1)]
    assert neighbours(path) == [("2301.00107", "12"), ("2302.00934", "70")]


def test_a_missing_weight_is_refused(tmp_path):
    (tmp_path / "table").write_text("key,taste,0.5\nfoot,fuß,\nsize,maß,2\n", "utf-8")
    with pytest.raises(InputError, match=r"line 2.* has no weight"):
        read_pairs(tmp_path / "table")
