import numpy as np
import pytest

from hnn_dist import InputError
from hnn_dist.embedding.dictionaries import translations_of
from hnn_dist.embedding.settings import CountingOptions
from hnn_dist.embedding.text.parallel import read_parallel
from hnn_dist.io.corpus import parse_file, parse_files, split_pair
from hnn_dist.io.tables.vocabulary import Vocabulary

PAIR = ("en", "es")
VOCABULARIES = {"en": Vocabulary(["the", "house", "red"]), "es": Vocabulary(["la", "casa", "roja"])}
ENGLISH, SPANISH = "The red house.\n\nthe  house !\n", "La casa roja.\n\n¡ la casa\n"
JOINT = "The red house. ||| La casa roja.\n\nthe  house ! ||| ¡ la casa\n"
TABBED = JOINT.replace(" ||| ", "\t")
LINKS = "0-0 1-2 2-1\n\n0-1 1-2 2-0\n"


def weights(table):
    return table.links(VOCABULARIES).weights.toarray().tolist()


def read(folder, *texts):
    paths = [folder / name for name in "abc"[: len(texts)]]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text, encoding="utf-8")
    return read_parallel(paths, PAIR, CountingOptions())


@pytest.mark.parametrize(
    "texts", [(ENGLISH, SPANISH), (JOINT,), (TABBED,), (ENGLISH.replace(" ", "\t"), SPANISH)]
)
def test_pharaoh_links_are_counted_over_tokens_between_spaces(tmp_path, texts):
    assert weights(read(tmp_path, *texts, LINKS)) == [[2, 0, 0], [0, 2, 0], [0, 0, 1]]


@pytest.mark.parametrize("line", ["1.04\t{}\t{}", "7\t{}\t8\t{}\t"])
def test_columns_of_ids_and_scores_are_named_and_ignored(tmp_path, notes, line):
    text = line.format("the house", "la casa") + "\n"
    assert weights(read(tmp_path, text, "0-0 1-1\n")) == [[1, 0, 0], [0, 1, 0], [0, 0, 0]]
    assert "column of parallel text was ignored" in next(iter(notes))


@pytest.mark.parametrize(
    ("english", "links", "expected"),
    [
        (
            "the\u2009red house",
            "0-0 1-2 2-1",
            [[2, 0, 0], [0, 1, 0], [0, 0, 1]],
        ),  # as eflomal counts
        ("the\x01\x02the red house", "1-2 2-1", [[1, 0, 0], [0, 1, 0], [0, 0, 1]]),  # as both
        ("the\x1fthe red house", "2-2 3-1", [[1, 0, 0], [0, 1, 0], [0, 0, 1]]),  # as eflomal
        ("the \u00a0 red house", "0-0 2-2 3-1", [[2, 0, 0], [0, 1, 0], [0, 0, 1]]),  # as fast_align
        ("the \u00a0 red house", "0-0 2-1", [[1, 0, 0], [0, 0, 0], [0, 0, 0]]),  # as either might
    ],
)
def test_unicode_spaces_never_shift_a_link(tmp_path, notes, english, links, expected):
    table = read(tmp_path, f"the\n{english}\n", "la\nla casa roja\n", f"0-0\n{links}\n")
    assert weights(table) == expected
    assert any("U+00A0" in kind for kind in notes) == (links == "0-0 2-1")


def test_text_alone_is_aligned(tmp_path, runtime):
    bitext = read(
        tmp_path, "the red house\nthe house\nred\n" * 5, "la casa roja\nla casa\nroja\n" * 5
    )
    assert weights(bitext.align(runtime)) == [[10, 0, 0], [0, 10, 0], [0, 0, 10]]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ((ENGLISH, SPANISH + "más\n"), r"/a has 3 lines and .*/b has 4, so line 4"),
        ((ENGLISH, SPANISH, "0-0\n"), r"/c has 1 lines"),
        ((ENGLISH, SPANISH, "0-0\n\n1-3\n"), r"/c, line 3: '1-3' is out of range: the second"),
        ((ENGLISH, SPANISH, "0-0\n0-0\n\n"), r"/c, line 2: '0-0' is out of range: the first"),
        ((ENGLISH, SPANISH, "0-0 -1-2\n\n\n"), r"/c, line 1: '-1-2' is not a link"),
        ((JOINT + "no separator\n",), r"/a, line 4: a line must be"),
        ((TABBED + "a\tb\tc\n",), r"/a, line 4: a line must be 2 columns"),
        (('<?xml version="1.0"?>\n<tmx></tmx>\n',), "/a is XML, such as TMX"),
        ((ENGLISH, '{"text": "casa"}\n' * 3), "/b is JSON"),
        (("the\u00a0red house\n", "la casa roja\n", "1-1\n"), "no-break space"),
        ((ENGLISH,), "two files"),
        (("", ""), "/a has no words"),
    ],
)
def test_bad_parallel_text_is_named(tmp_path, texts, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, *texts)


def test_lists_count_a_pair_once_and_tables_add_weights():
    listed = [("The", "la"), ("red", "roja"), ("red", "roja"), ("dog", "perro")]
    assert weights(translations_of("t", PAIR, listed)) == [[1, 0, 0], [0, 0, 0], [0, 0, 1]]
    assert weights(translations_of("t", PAIR, np.array(listed))) == np.diag([1, 0, 1]).tolist()
    weighted = [("the", "la", 2), ("the", "la", 0.5), ("red", "roja", 0)]
    assert weights(translations_of("t", PAIR, weighted)) == [[2.5, 0, 0], [0, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ([("la", "the"), ("casa", "house")], "look swapped.*Give it as es-en"),
        ([("dog", "perro")], "no pair of words from the vocabularies"),
        ([("the", "la", -2.3)], "not their logarithms"),
        ([("the", "la", float("nan"))], "the weight nan"),
        (["the la"], "two words"),
        ([], "is empty"),
    ],
)
def test_useless_tables_are_refused(pairs, message):
    with pytest.raises(InputError, match=message):
        weights(translations_of("t", PAIR, pairs))


def test_a_cell_may_hold_several_translations():
    listed = [("the", "la"), ("house", "casa, roja; hogar")]
    assert weights(translations_of("t", PAIR, listed)) == [[1, 0, 0], [0, 1, 1], [0, 0, 0]]


def test_labels():
    assert split_pair("pt-BR-en", ["en", "pt-BR"], "") == ("pt-BR", "en")
    assert [str(path) for path in parse_file("en=a,b=c").paths] == ["a,b=c"]
    files = parse_files("en-es=a,b")
    assert len(files.paths) == 2
    assert parse_files(files) == files


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("id\ten\tes\n", "{2}\t{0}\t{1}"),
        ("0\t2019\t2019\n", "{2}\t{0}\t{1}"),
        ("the\t\tCC-BY\n", "{0}\t{1}\tCC-BY"),
        ("", "eng\tspa\t{0}\t{1}"),
        ("", "en/{2}.xml.gz\thttp://a.es/b\t{0}\t{1}\t0.9"),
    ],
)
def test_most_lines_decide_which_columns_are_the_sides(tmp_path, header, line):
    pairs = [("the house", "la casa"), ("red", "roja"), ("house", "casa")]
    text = header + "".join(line.format(*pair, n) + "\n" for n, pair in enumerate(pairs))
    links = "\n" * bool(header) + "0-0 1-1\n0-0\n0-0\n"
    assert weights(read(tmp_path, text, links)) == [[1, 0, 0], [0, 2, 0], [0, 0, 1]]


@pytest.mark.parametrize("start", ["<i>the</i>", '["the"]'])
def test_text_may_start_with_a_tag_or_a_bracket(tmp_path, start):
    assert weights(read(tmp_path, f"{start} house\n", "la casa\n", "1-1\n"))[1] == [0, 1, 0]
