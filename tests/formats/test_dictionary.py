import csv
import io
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hnn_dist import InputError
from hnn_dist.formats.tables.dictionary import (
    match_dictionary,
    read_pairs,
    read_row_names,
    read_similarities,
    read_word_list,
)
from hnn_dist.formats.tables.vocabulary import Vocabulary

ENGLISH = ["key", "foot", "bridge", "river", "size"]
GERMAN = ["größe", "fluss", "brücke", "fuß", "schlüssel"]
CLEAN = "key schlüssel\nfoot fuß\nbridge brücke\nriver fluss\n"
MATCHED = [[0, 4], [1, 3], [2, 2], [3, 1]]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table.txt"

    def write(data):
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return path

    return write


def each_line(template):
    return "".join(template.format(*line.split(), n=n) for n, line in enumerate(CLEAN.splitlines()))


ORDINARY = {
    "clean": (CLEAN, 0),
    "tabs and blank lines": (each_line("{}\t{}\n\n"), 0),
    "tabs and spaces mixed": (CLEAN.replace(" ", "\t", 2), 0),
    "padded": (each_line("  {}   {} \t\n"), 0),
    "no-break padding": (each_line("{}\xa0,\xa0{}\n"), 0),
    "capitals": (CLEAN.title(), 0),
    "decomposed": (unicodedata.normalize("NFD", CLEAN), 0),
    "repeated": (CLEAN * 2, 0),
    "weights": (each_line("{} {} 0.5\n"), 0),
    "remarks": (each_line("{},{},a noun\n"), 1),
    "quoted": (each_line('"{}" "{}"\n'), 0),
    "empty margins": (each_line(";{};{};;\n") + ";;;;\n", 0),
    "phrase": (CLEAN + "size in voller größe\n", 1),
    "half a pair": (each_line("{},{}\n") + "size,\n", 1),
    "header": ("source target\n" + CLEAN, 1),
    "languages": ("en\tde\n" + each_line("{}\t{}\n"), 1),
    "columns by name": ("Target,Source\n" + each_line("{1},{0}\n"), 1),
    "pandas": (",src_word,tgt_word\n" + each_line("{n},{},{}\n"), 1),
    "title": ("Seed words;\n;\nEnglish;Deutsch\n" + each_line("{};{}\n"), 2),
    "comments": ("# Exported: today\n# by hand\n" + CLEAN, 2),
    "excel": (("sep=;\r\nEnglish;German\r\n" + each_line("{};{}\r\n")).encode("cp1252"), 3),
    "excel unicode": (each_line("{}\t{}\r\n").encode("utf-16"), 0),
    "lexicon": ("source\trank\ttarget\tscore\n" + each_line("{}\t1\t{}\t-0.3\n"), 0),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_dictionary_matches_as_a_clean_one(notes, file, name):
    data, warned = ORDINARY[name]
    matched = match_dictionary(file(data), ENGLISH, GERMAN)
    assert (matched.pairs.tolist(), matched.source_count) == (MATCHED, 4)
    assert sum(entry["count"] for entry in notes.values()) == warned


def test_unknown_words_count_against_coverage(notes, file):
    data = "key schlüssel\nKey fluss\nfoot pfote\ndragon drache\n"
    matched = match_dictionary(file(data), ENGLISH, GERMAN)
    assert (matched.pairs.tolist(), matched.source_count) == ([[0, 4], [0, 1]], 3)
    assert [entry["count"] for entry in notes.values()] == [2]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("\n", "is empty"),
        ("key\nfoot\n", "line 1: 'key' is no pair"),
        ("clé llave\npied pie\n", "no pair whose words both have vectors"),
        (each_line("{1} {0}\n"), "look swapped"),
        ("key schlüssel\n" + each_line("{1} {0}\n"), "look swapped"),
        (each_line("{}\t{}\t2\n") + "size\tgröße\tn/a\n", "line 5.*must be a number"),
        (each_line("{}\t{}\t2\n") + "size\tgröße\t1,200\n", "line 5.*thousands"),
    ],
)
def test_a_useless_dictionary_is_refused(file, data, message):
    with pytest.raises(InputError, match=message):
        match_dictionary(file(data), ENGLISH, GERMAN)


@pytest.mark.parametrize("gap", " \t")
def test_punctuation_is_words(file, gap):
    pairs = [("#", "#"), ('"', '"'), (",", ";"), ('"a"', "b"), ("c", "„"), ("\xa0", "=1")]
    pairs += [("=", "-"), ("<b>", "|"), ("a", "b")]
    data = "".join(gap.join(pair) + "\n" for pair in pairs)
    assert [pair[:2] for pair in read_pairs(file(data))] == pairs


def test_row_numbers_are_words_when_they_translate_to_numbers(file):
    found = read_pairs(file("0 5 0.5\n1 3 0,25\n2 4 2\n"))
    assert found == [("0", "5", 0.5), ("1", "3", 0.25), ("2", "4", 2)]


CELL = st.text('aßé日 ,;"=<', max_size=5).map("x{}x".format)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    st.lists(st.tuples(CELL, CELL), min_size=1, max_size=8),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.booleans(),
)
def test_what_a_csv_writer_writes_reads_back(file, pairs, delimiter, quoting, encoding, header):
    pairs = [("plain", "schlicht"), *pairs]
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=delimiter, quoting=quoting)
    writer.writerows([("English", "German")] * header + pairs)
    found = read_pairs(file(buffer.getvalue().encode(encoding)))
    assert [pair[:2] for pair in found] == pairs


def test_a_cell_may_run_over_a_line(file):
    with pytest.raises(InputError, match="line 4"):
        read_pairs(file('a,"two\nlines",1\nc,d,1\ne,f,?\n'))
    assert read_pairs(file('a,"two\nlines"\nc,d\n'))[0].target == "two\nlines"


@pytest.mark.parametrize(
    "data",
    [
        "key\n\nnew york\nfuß",
        "Word\r\nkey\r\nnew york\r\nfuß\r\n",
        "key 20\nnew york 9\nfuß 3\n",
        'word;count\n"key";20\nnew york;9\nfuß;3\n',
        "key\tx\nnew york\ty\nfuß\tz\n",
    ],
)
def test_word_lists(file, data):
    assert read_word_list(file(data)) == ["key", "new york", "fuß"]


def test_words_beside_the_first_are_not_dropped_in_silence(notes, file):
    assert read_word_list(file("key, foot, river")) == ["key"]
    assert "column 2 ('foot'), 3 ('river')" in str(notes)


@pytest.mark.parametrize("first", ["from de", "de de", "word wort", "source source"])
def test_a_pair_that_resembles_a_header_is_kept(file, first):
    assert len(read_pairs(file(first + "\n" + CLEAN))) == 5


def test_names_of_rows_may_be_sentences(file):
    sentences = ["Word", '"Well, no," he said.', "Chapter 2", "a\tb; c"]
    assert read_row_names(file("\n".join(sentences) + "\n\n"), 4) == sentences


@pytest.mark.parametrize(
    "data",
    [
        "cup mug 9.5\nfuß key -1\n",
        "word 1\tword 2\tscore\rcup\tmug\t9.5\rfuß\tkey\t-1",
        "Ratings;;\n\nA;B;Mittel\ncup;mug;9,5\nfuß;key;\N{MINUS SIGN}1\n",
        "w1,w2,POS,score,sd\ncup,mug,N,9.5,0.1\nfuß,key,N,-1,0.2\n",
    ],
)
def test_similarity_sets(file, data):
    assert read_similarities(file(data)) == [("cup", "mug", 9.5), ("fuß", "key", -1)]


@pytest.mark.parametrize(
    ("data", "message"),
    [("a,b,score\nc,d,NaN\ne,f,1\n", "line 2.*must be a number"), (CLEAN, "not a similarity set")],
)
def test_a_bad_similarity_set_is_refused(file, data, message):
    with pytest.raises(InputError, match=message):
        read_similarities(file(data))


def test_a_word_is_found_as_written_then_composed_then_in_any_case():
    vocabulary = Vocabulary(["Bank", "bank", "cafe\u0301", "café", "Über", "masse"])
    wanted = {"bank": 1, "BANK": 0, "café": 3, "CAFÉ": 2, "u\u0308ber": 4, "maße": None}
    assert {word: vocabulary.find(word) for word in wanted} == wanted


def test_near_spellings_are_suggested():
    vocabulary = Vocabulary([f"w{n}" for n in range(2000)] + ["", "mouse", "House", "horses"])
    assert vocabulary.suggest("huose")[0] == "House"
    assert vocabulary.suggest("zebra") == []
