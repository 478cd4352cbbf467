import csv
import io
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hnn_dist import InputError
from hnn_dist.io.tables.dictionary import match_dictionary, read_pairs, read_similarities
from hnn_dist.io.tables.names import read_row_names, read_word_list
from hnn_dist.io.tables.vocabulary import Vocabulary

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
    "quoted": (each_line('"{}" "{}"\n'), 0),
    "empty margins": (each_line(";{};{};;\n") + ";;;;\n", 0),
    "phrase": (CLEAN + "size in voller größe\n", 1),
    "half a pair": (each_line("{},{}\n") + "size,\n", 1),
    "header": ("source target\n" + CLEAN, 0),
    "languages": ("en\tde\n" + each_line("{}\t{}\n"), 0),
    "columns by name": ("Target,Source\n" + each_line("{1},{0}\n"), 0),
    "pandas": (",src_word,tgt_word\n" + each_line("{n},{},{}\n"), 0),
    "title": ("Seed words;\n;\nEnglish;Deutsch\n" + each_line("{};{}\n"), 1),
    "comments": ("# Exported: today\n# by hand\n" + CLEAN, 2),
    "excel": (("sep=;\r\nEnglish;German\r\n" + each_line("{};{}\r\n")).encode("cp1252"), 2),
    "excel unicode": (each_line("{}\t{}\r\n").encode("utf-16"), 0),
    "lexicon": ("source\trank\ttarget\tscore\n" + each_line("{}\t1\t{}\t-0.3\n"), 0),
    "triple bars": (each_line("{} ||| {}\n"), 0),
    "empty column": (each_line("{},,{}\n"), 0),
    "score first": (each_line("1.1{n}\t{}\t{}\n"), 0),
    "spaced decimal commas": (each_line("{} {} 0,5\n"), 0),
    "phrase among tabs": (each_line("{}\t{}\n") + "size größe fluss\n", 1),
    "R": ("target source\n" + each_line("{n} {1} {0}\n"), 0),
    "R, some rows": ('"source","target"\n' + each_line('"{n}7","{}","{}"\n'), 0),
    "R, no names": ('"V1" "V2"\n' + each_line('"{}" "{}"\n'), 0),
    "pandas, no names": ("0,1\n" + each_line("{},{}\n"), 0),
    "frequency ranks": ("rank,source,target\n" + each_line("{n},{},{}\n"), 0),
    "weight 0": (each_line("{} {} 3\n") + "size größe 0\n", 1),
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
        (each_line("{};{};900\n") + "size;größe;1.200\n", "line 5.*thousands"),
        (each_line("{} {} 2\n") + "size größe -1\n", "line 5.*negative weight"),
        (each_line("{} {} 0\n"), "every pair .* has the weight 0"),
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
    assert read_pairs(file(";0;1\n;7;4\n")) == [("0", "1", 1), ("7", "4", 1)]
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
    ],
)
def test_word_lists(file, data):
    assert read_word_list(file(data)) == ["key", "new york", "fuß"]


@pytest.mark.parametrize(
    "first", ["it es", "he el", "from de", "de de", "word wort", "source source"]
)
def test_a_pair_that_resembles_a_header_is_kept(file, first):
    assert len(read_pairs(file(first + "\n" + CLEAN))) == 5


def test_the_index_of_a_data_frame_is_no_weight_and_no_word(file):
    found = read_pairs(file(",en,de\n3,key,fluss\n9,foot,fuß\n"))
    assert found == [("key", "fluss", 1), ("foot", "fuß", 1)]
    for data in (",0\n3,key\n9,foot\n", '"","x"\n"1","key"\n"2","foot"\n', "0\tkey\n1\tfoot\n"):
        assert read_word_list(file(data)) == read_row_names(file(data), 2) == ["key", "foot"]


@pytest.mark.parametrize("mark", [", ", ",", "; ", "|", " / ", "/"])
def test_a_cell_may_hold_several_translations(notes, file, mark):
    path = file(f"key\tschlüssel{mark}brücke\nfoot\tfuß\nriver\tfuß/m\n")
    assert match_dictionary(path, ENGLISH, GERMAN).pairs.tolist() == [[0, 4], [0, 2], [1, 3]]
    assert notes["a cell was split into several translations"]["count"] == 1
    whole = [*GERMAN, f"schlüssel{mark}brücke"]
    assert match_dictionary(path, ENGLISH, whole).pairs.tolist() == [[0, 5], [1, 3]]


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


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_row_name_loses_a_byte_order_mark_only_if_it_stays_distinct(file, end):
    names = ["the", "\ufeff", "\ufeffthe", "\ufeff\ufeff"]
    data = "\ufeff" + end.join([*names, "\ufeffjoined", ""])
    assert read_row_names(file(data), 5) == [*names, "joined"]


def test_a_word_is_found_as_written_then_composed_then_in_any_case():
    vocabulary = Vocabulary(["Bank", "bank", "cafe\u0301", "café", "Über", "masse"])
    wanted = {"bank": 1, "BANK": 0, "café": 3, "CAFÉ": 2, "u\u0308ber": 4, "maße": None}
    assert {word: vocabulary.find(word) for word in wanted} == wanted


def test_every_word_is_found_at_its_first_position():
    words = [f"w{n}" for n in np.random.default_rng(0).integers(3000, size=5000)]
    vocabulary, first = Vocabulary(words), {w: i for i, w in reversed(list(enumerate(words)))}
    assert all(vocabulary.find(f"w{n}") == first.get(f"w{n}") for n in range(3000))
    assert Vocabulary([]).find("w1") is None


def test_near_spellings_are_suggested():
    vocabulary = Vocabulary([f"w{n}" for n in range(2000)] + ["", "mouse", "House", "horses"])
    assert vocabulary.suggest("huose")[0] == "House"
    assert vocabulary.suggest("zebra") == []


@pytest.mark.parametrize(
    "data",
    [
        "key fluss 0.25\nfoot fuß 3\n",
        "0.25\tkey\tfluss\n3\tfoot\tfuß\n",
        "weight,source,target\n0.25,key,fluss\n3,foot,fuß\n",
        "Target;Prob;Source\nfluss;0,25;key\nfuß;3;foot\n",
        "id,source,target,score\n17,key,fluss,0.25\n4,foot,fuß,3\n",
        "source,target,score,count\nkey,fluss,-1,0.25\nfoot,fuß,-2,3\n",
        "Englisch\tDeutsch\tCount\nkey\tfluss\t0.25\nfoot\tfuß\t3\n",
        "key ||| fluss ||| 0.9 0.1 0.25 1e-05 ||| 0-0\nfoot ||| fuß ||| 1 1 3 1 ||| 0-0\n",
        "source,target,p(t|s)\nkey,fluss,25%\nfoot,fuß,300%\n",
        "key ||| fluss ||| 0.25\nfoot ||| fuß ||| 3\n",
    ],
)
def test_weights_are_found_in_any_column(file, data):
    assert read_pairs(file(data)) == [("key", "fluss", 0.25), ("foot", "fuß", 3)]


@pytest.mark.parametrize(
    ("data", "name"),
    [
        ("source,target,checker\n" + each_line("{0},{1},c{n}\n"), "column 3 (checker"),
        ("source,target,year\n" + each_line("{},{},199{n}\n"), "column 3 (year"),
    ],
)
def test_an_ignored_column_is_named(notes, file, data, name):
    assert read_pairs(file(data)) == [(*line.split(), 1) for line in CLEAN.splitlines()]
    assert name in notes["columns that are not needed were ignored"]["example"]


def test_an_aligners_null_is_no_word_but_the_german_one_is(notes, file):
    data = "zero null 0.7\nI NULL 0.3\nNULL doch 0.1\n<eps> ja 0.1\n"
    assert read_pairs(file(data)) == [("zero", "null", 0.7)]
    assert [entry["count"] for entry in notes.values()] == [3]
    assert read_pairs(file("ZERO NULL\nzero Null\n")) == [("ZERO", "NULL", 1), ("zero", "Null", 1)]


def test_a_seed_keeps_likely_translations_and_a_test_keeps_all(notes, file):
    data = "key schlüssel 0.5\nkey größe 0.3\nkey fluss 0.2\nsize fuß 0.01\n"
    path = file(data + "foot pfote 0.8\nfoot brücke 0.2\n")
    assert match_dictionary(path, ENGLISH, GERMAN).pairs.tolist() == [[0, 4], [0, 0]]
    assert notes["improbable translations were left out of the seed"]["count"] == 3
    assert len(match_dictionary(path, ENGLISH, GERMAN, seed=False).pairs) == 5
    counts = file("key schlüssel 900\nkey fluss 2\nfoot fuß 2\n")
    assert match_dictionary(counts, ENGLISH, GERMAN).pairs.tolist() == [[0, 4], [1, 3]]


@pytest.mark.parametrize("chance", ["", "\t0.05"])
def test_a_lexicon_gives_its_first_ranks_unless_they_can_be_weighed(notes, file, chance):
    header = "source\trank\ttarget\tscore" + "\tprobability" * bool(chance)
    path = file(header + each_line("\n{0}\t2\tgröße\t-2" + chance + "\n{0}\t1\t{1}\t-1" + chance))
    for seed in (True, False):
        assert match_dictionary(path, ENGLISH, GERMAN, seed=seed).pairs.tolist() == MATCHED
    assert "only the first rank" in str(notes)
    assert [pair.weight for pair in read_pairs(path)] == ([0.05] * 8 if chance else [1] * 4)


def test_keys_are_shown_when_nothing_matches(file):
    with pytest.raises(InputError, match="'/c/en/key' and 'fuß_NOUN'"):
        match_dictionary(file(CLEAN), ["/c/en/key"], ["fuß_NOUN"])


def test_case_folds_as_the_language_does():
    turkish = Vocabulary(["istanbul", "ışık", "ilik", "ılık", "Irmak", "İzmir", "Internet"])
    asked = ["İstanbul", "IŞIK", "İLİK", "ILIK", "ırmak", "izmir", "internet", "Istanbul"]
    assert list(map(turkish.find, asked)) == [0, 1, 2, 3, 4, 5, 6, 0]
    english = Vocabulary([*(f"w{n}" for n in range(200)), "sır", "sir", "kır"])
    assert [english.find("SIR"), english.find("KIR")] == [201, None]
