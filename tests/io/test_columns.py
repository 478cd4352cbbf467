"""One rule picks the columns of every kind of table: an option, a heading, or the only reading."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hnn_dist import InputError, read_vectors
from hnn_dist.io.corpus import open_parallel, read_corpus, split_corpus
from hnn_dist.io.parquet import find_parts
from hnn_dist.io.tables.columns import naming_columns
from hnn_dist.io.tables.dictionary import read_pairs
from hnn_dist.io.tables.exports import write_muse, write_spreadsheet
from hnn_dist.io.tables.lexicon import COLUMNS, Entry, LexiconWriter, read_lexicon
from hnn_dist.io.tables.names import read_row_names, read_weights, read_word_list
from hnn_dist.io.tables.vocabulary import Vocabulary
from hnn_dist.io.vectors.tabular import frame_vectors
from hnn_dist.locations import locate

pytestmark = pytest.mark.usefixtures("notes")

ROWS = np.random.default_rng(0).standard_normal((12, 6)).astype(np.float32)
SKUS = list(range(700, 712))


@pytest.fixture
def file(tmp_path):
    def write(data):
        (tmp_path / "file").write_bytes(data.encode() if isinstance(data, str) else data)
        return tmp_path / "file"

    return write


@pytest.fixture(params=["csv", "tsv", "parquet", "pandas", "arrow"])
def table(request, tmp_path):
    def make(columns):
        frame, path = pd.DataFrame(columns), tmp_path / "table"
        if request.param in ("pandas", "arrow"):
            return frame if request.param == "pandas" else pa.Table.from_pandas(frame)
        if request.param == "parquet":
            frame.to_parquet(path)
        else:
            frame.to_csv(path, index=False, sep="," if request.param == "csv" else "\t")
        return path

    return make


def vectors(source, **options):
    with naming_columns(**options):
        is_frame = isinstance(source, pd.DataFrame | pa.Table)
        ids, rows = frame_vectors(source) if is_frame else read_vectors(source)
    np.testing.assert_allclose(rows, ROWS, rtol=1e-6)
    return list(map(str, ids or range(len(rows))))


@pytest.mark.parametrize(
    "values",
    [
        {"embedding": ROWS.tolist()},
        {"v": list(map(str, ROWS.tolist()))},
        {"v": ROWS[:, None].tolist()},
        {f"dim_{n}": ROWS[:, n] for n in (3, 0, 1, 2, 4, 5)},
    ],
)
def test_the_ids_of_vectors_are_named_or_refused(table, values):
    brands = ["north", "south"] * 6
    source = table({"brand": brands, "sku": np.float64(SKUS)} | values)
    with pytest.raises(InputError, match=r"1 \(brand.*2 \(sku.*id.column"):
        vectors(source)
    assert vectors(source, id_column="sku") == vectors(source, id_column="2") == [*map(str, SKUS)]
    assert vectors(source, id_column="brand") == brands
    with pytest.raises(InputError, match="no column called 'skew'"):
        vectors(source, id_column="skew")
    assert vectors(table({"brand": brands, "id": SKUS} | values)) == [*map(str, SKUS)]
    with pytest.raises(InputError, match="mostly repeats"):
        vectors(source := table({"brand": brands} | values))
    assert vectors(source, id_column="none") == [*map(str, range(12))]


def test_a_range_settles_columns_of_numbers(table):
    source = table(
        {"name": list("abcdefghijkl"), "year": SKUS} | dict(zip("uvwxyz", ROWS.T, strict=True))
    )
    with pytest.raises(InputError, match=r"vector.column"):
        vectors(source)
    assert vectors(source, vector_column="u:z", id_column="name")[0] == "a"


def test_fractions_under_headings_that_are_no_series_are_refused(table):
    columns = dict(zip("uvwxyz", ROWS.T, strict=True))
    assert vectors(table({"id": SKUS} | columns))[0] == "700"
    source = table({"id": SKUS, "price": ROWS[:, 0] + 9} | columns)
    with pytest.raises(InputError, match=r"price.*vector.column"):
        vectors(source)
    assert vectors(source, vector_column="u:z")[0] == "700"


def test_an_empty_weight_is_refused(table):
    source = table({"source": ["a", "b"], "target": ["x", "y"], "probability": [0.5, None]})
    with pytest.raises(InputError, match=r"no weight.*weight_column='none'"):
        read_pairs(source)


def test_a_frame_gives_ids_of_their_own_type():
    assert frame_vectors(pd.DataFrame(ROWS))[0] is None
    assert frame_vectors(pd.Series(list(ROWS), [*SKUS[::-1][:11], 3]))[0][-2:] == [701, 3]
    assert frame_vectors(pd.DataFrame({"id": ["07"] * 12, "v": list(ROWS)}))[0][0] == "07"
    assert vectors(pd.DataFrame(ROWS).reset_index(names="Unnamed: 0"))[-1] == "11"


def test_pairs_are_named_or_refused_and_a_label_of_0_is_no_match(table):
    ids = {"a": [7, 3, 5], "b": [4.0, 9.0, None]}
    named = {"_id": [0, 1, 2], "rtable_id": ids["b"], "ltable_id": ids["a"], "label": [0, 1, 1]}
    assert read_pairs(table(named)) == [("3", "9", 1)]
    with pytest.raises(InputError, match=r"1 \(n.*source.column and .*target.column"):
        read_pairs(source := table({"n": [8, 2, 6]} | ids))
    with naming_columns(source_column="b", target_column="a"):
        assert read_pairs(source) == [("4", "7", 1), ("9", "3", 1)]
    source = table({"source": [7, 3], "target": [4, 9], "same": [False, True]})
    with pytest.raises(InputError, match=r"weight.column"):
        read_pairs(source)
    with naming_columns(weight_column="same"):
        assert read_pairs(source) == [("3", "9", 1)]
    with naming_columns(weight_column="none"):
        assert len(read_pairs(source)) == 2


def test_names_and_weights_come_from_any_table(table):
    source = table({"sku": [7, 3], "title": ["Hat, red", "Apollo 11"], "count": [5, 2]})
    with pytest.raises(InputError, match=r"id.column"):
        read_row_names(source, 2)
    with naming_columns(id_column="title"):
        assert read_row_names(source, 2) == read_word_list(source) == ["Hat, red", "Apollo 11"]
        assert read_weights(source, ["Apollo 11", "Hat, red"] * 2).tolist() == [2, 5] * 2
    assert read_row_names(table({"name": ['a "b", c', "d"]}), 2) == ['a "b", c', "d"]


def test_further_columns_of_words_are_translations_only_if_named(file):
    rows = "key,taste,tonart\nfoot,fuß\n"
    with pytest.raises(InputError, match=r"3 \('tonart'\)"):
        read_pairs(file(rows))
    with naming_columns(source_column="1", target_column=("2", "3")):
        assert len(read_pairs(file(rows))) == 3
    assert len(read_pairs(file("source,target1,target2\n" + rows))) == 3
    assert read_pairs({"key": "taste"}) == [("key", "taste", 1)]


@pytest.mark.parametrize("form", ["{}\n{}\n", "0\n{}\n\n{}", "2\n{}\t0\n{}\t1\n", "\n{}\n{}\n\n"])
@pytest.mark.parametrize("names", [["Apollo 11", "Boeing 747"], ["Yes, he said.", "No, she did."]])
def test_names_stay_whole(file, form, names):
    assert read_row_names(file(form.format(*names)), 2) == names
    assert read_word_list(file("\n".join(names)), Vocabulary(names)) == names


def test_numbers_that_may_be_counts_or_weights_are_refused(file):
    path = file("".join(f"w{n} {90 - n}\n" for n in range(9)))
    with pytest.raises(InputError, match="id_column='1'"):
        read_row_names(path, 9)
    with naming_columns(id_column="1"):
        assert read_row_names(path, 9)[0] == "w0"
    for data in ("en,de,year\na,b,1999\nc,d,2001\n", "source,target,state\na,b,non-match\n"):
        with pytest.raises(InputError, match=r"weight.column"):
            read_pairs(file(data))
    assert read_pairs(file("id,en,de\n7,a,b\n3,c,d\n")) == [("a", "b", 1), ("c", "d", 1)]


def test_names_that_state_other_rows_are_refused(file):
    with pytest.raises(InputError, match="out of order"):
        read_row_names(file("b\t1\nc\t2\na\t0\n"), 3)


def test_what_is_written_is_read_back(tmp_path):
    words = ["+43", "'-ing", "'", " a", "", "b\r\nc", '"a,b"', "x" * 200_000, "source"]
    with LexiconWriter(path := tmp_path / "out", words, words, False) as writer:
        writer.write(slice(None), np.arange(9)[:, None], np.ones((9, 1)))
    entries = [Entry(word, 1, word, 1, None) for word in words]
    path.write_bytes(path.read_bytes() * 2)
    assert list(read_lexicon(path)) == entries * 2
    write_spreadsheet(path, entries, COLUMNS[:4])
    assert list(read_lexicon(path)) == entries
    write_muse(path, kept := [*entries[:3], entries[6]])
    assert [pair.target for pair in read_pairs(path)] == [entry.target for entry in kept]


def test_lists_totals_and_quoted_words_in_text(file):
    def lines(pattern):
        return "".join(
            pattern.format(n=n, row=json.dumps(row)) for n, row in enumerate(ROWS.tolist(), 5)
        )

    for pattern in ("{n}|{row}\n", "{n},{row}\n", '"{n}\nmore, text","{row}"\n'):
        assert vectors(file(lines(pattern)))[0].startswith("5")
    frame = pd.DataFrame(ROWS, [*"abcdefghij", "big city", '12"'])
    assert vectors(file(frame.to_csv(sep=" ", header=False))) == list(frame.index)
    frame.loc["Total"] = frame.sum()
    assert vectors(file(frame.to_csv()))[-1] == '12"'


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_raw_values_of_another_type_are_refused(file, dtype):
    path = file(ROWS.astype(dtype).tobytes())
    with pytest.raises(InputError, match=r"raw.dtype.*float16"):
        read_vectors(path, raw_dimension=6)
    rows = read_vectors(path, raw_dimension=6, raw_dtype=dtype)[1]
    np.testing.assert_array_equal(rows, ROWS.astype(dtype))


def test_data_after_an_array_is_refused(tmp_path):
    with (tmp_path / "batches").open("wb") as file:
        np.save(file, ROWS), np.save(file, ROWS)
    with pytest.raises(InputError, match="more data after"):
        read_vectors(tmp_path / "batches")


def test_a_corpus_is_utf8_and_its_lines_end_at_line_feeds(file):
    text = "дом стоит у дороги\n" * 3
    assert "".join(read_corpus(file(b"\x96" + text.encode()))) == "\ufffd" + text
    assert read_word_list(file(text.encode() + b"\x96"))[0] == "дом стоит у дороги"
    with pytest.raises(InputError, match=r"not UTF-8.*encoding"):
        list(read_corpus(file(text.encode("cp1251"))))
    path = file("a\rb\r\nc\n")
    assert "".join(read_corpus(path)) == split_corpus(path)[0]() == "a b\nc\n"


def test_a_corpus_may_be_a_table(file, tmp_path):
    path = file('id,text\n1,"a, b\nc"\n2,\n')
    assert "".join(read_corpus(path, by_record=True)) == "a, b c\n\n" and not split_corpus(path)
    pq.write_table(pa.table({"id": ["0"], "translation": [{"en": "yes", "de": "ja"}]}), path)
    with pytest.raises(InputError, match=r"translation\.de.*text.column"):
        list(read_corpus(path))
    assert list(read_corpus(path, language="de")) == ["ja\n"]
    with naming_columns(text_column="translation.en"):
        assert split_corpus(path)[0]() == "yes\n"
    path = file("Go.\tGeh.\tby Ann\nHi.\tHallo!\tby Bob\nRun!\tLauf!\tby Cy\n")
    with pytest.raises(InputError, match=r"source.column"):
        open_parallel([path])
    with naming_columns(source_column="2", target_column="1"):
        assert open_parallel([path]).source[1] == ["Geh.\nHallo!\nLauf!\n"]


@pytest.mark.parametrize("protocol", ["", "local://"])
def test_only_committed_parts_are_read(tmp_path, protocol):
    names = [f"part-0-tid-{write}-x.parquet" for write in (1, 2, 3)]
    for write, name in enumerate(names, 1):
        pq.write_table(pa.table({"v": list(ROWS * write / 2)}), tmp_path / name)
        (tmp_path / f"_started_{write}").touch()
    (tmp_path / "_committed_1").write_text(json.dumps({"added": names[:1], "removed": []}))
    (tmp_path / "_committed_2").write_text(json.dumps({"added": names[1:2], "removed": names[:1]}))
    folder = locate(f"{protocol}{tmp_path}")
    assert [part.name for part in find_parts(folder)] == names[1:2]
    np.testing.assert_array_equal(read_vectors(folder)[1], ROWS)
