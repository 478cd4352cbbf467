import pytest

from hnn_dist import InputError
from hnn_dist.api.embedding.links import read_parallel, translations_of
from hnn_dist.formats.io.corpus import parse_file, parse_files, split_pair
from hnn_dist.formats.tables.vocabulary import Vocabulary
from hnn_dist.tilsa.settings import CountingOptions

PAIR = ("en", "es")
VOCABULARIES = {"en": Vocabulary(["the", "house", "red"]), "es": Vocabulary(["la", "casa", "roja"])}
ENGLISH, SPANISH = "The red house.\n\nthe  house !\n", "La casa roja.\n\n¡ la casa\n"
JOINT = "The red house. ||| La casa roja.\n\nthe  house ! ||| ¡ la casa\n"
LINKS = "0-0 1-2 2-1\n\n0-1 1-2 2-0\n"


def weights(table):
    return table.links(VOCABULARIES).weights.toarray().tolist()


def read(folder, *texts):
    paths = [folder / name for name in "abc"[: len(texts)]]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text, encoding="utf-8")
    return read_parallel(paths, PAIR, CountingOptions())


@pytest.mark.parametrize("texts", [(ENGLISH, SPANISH), (JOINT,)])
def test_pharaoh_links_are_counted_over_tokens_between_spaces(tmp_path, texts):
    assert weights(read(tmp_path, *texts, LINKS)) == [[2, 0, 0], [0, 2, 0], [0, 0, 1]]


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


def test_labels():
    assert split_pair("pt-BR-en", ["en", "pt-BR"], "") == ("pt-BR", "en")
    assert [str(path) for path in parse_file("en=a,b=c").paths] == ["a,b=c"]
    files = parse_files("en-es=a,b")
    assert len(files.paths) == 2
    assert parse_files(files) == files
