import json
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hnn_dist.data_warnings import collecting
from hnn_dist.errors import InputError
from hnn_dist.io.tables import lexicon
from hnn_dist.io.tables.columns import InputOptions
from hnn_dist.io.tables.dictionary import Pair, read_pairs
from hnn_dist.io.tables.lexicon import ParquetLexiconWriter, read_lexicon
from hnn_dist.io.tables.names import read_row_names
from hnn_dist.io.vectors.load import ReadOptions, load_vectors

WORDS = ["null", "two words", "größe", "007"]
ROWS = [[1, 2, 3], [4, 5, 6], [7, 8, 9], [10, 11, 12]]
FLOATS = pa.array(ROWS, pa.list_(pa.float32()))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "vectors"


def save(path, columns, metadata=None, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns, metadata=metadata), path, **settings)


def load(path, columns=None, words_file=None, **options):
    if columns:
        save(path, columns, row_group_size=3)
    with collecting() as notes, InputOptions.taken_from(options).applied():
        store = load_vectors(path, ReadOptions(**options), words_file=words_file)
    return store.words, store.rows[:].tolist(), notes


def pandas_range(name, start, stop):
    index = {"kind": "range", "name": name, "start": start, "stop": stop, "step": 1}
    return {"pandas": json.dumps({"index_columns": [index]})}


@pytest.mark.parametrize("value", ["float16", "float32", "float64", "int8", "uint64"])
@pytest.mark.parametrize("layout", [pa.list_, pa.large_list, lambda value: pa.list_(value, 3)])
def test_any_list_of_numbers(path, value, layout):
    lists = pa.array(list(np.array(ROWS, value)), layout(pa.type_for_alias(value)))
    assert load(path, {"v": lists, "w": WORDS}) == (WORDS, ROWS, {})


def test_decimals_and_tensors(path):
    halves = [[Decimal(value) / 2 for value in row] for row in ROWS]
    assert load(path, {"v": halves})[1] == halves
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(ROWS, float))
    assert load(path, {"v": tensors}) == (["0", "1", "2", "3"], ROWS, {})


NUMBERS = [2**63 + 1, 0, 7, 2**53 + 1]
UUIDS = [uuid.UUID(int=number) for number in NUMBERS]


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (pa.array(WORDS, pa.large_string()), WORDS),
        (pa.array(WORDS).dictionary_encode(), WORDS),
        (pa.array(WORDS, pa.binary()), WORDS),
        (pa.array([-1, 0, 5, 3], pa.int8()), [-1, 0, 5, 3]),
        (pa.array(NUMBERS, pa.uint64()), NUMBERS),
        (pa.array(NUMBERS, pa.decimal128(38, 0)), NUMBERS),
        (pa.array([each.bytes for each in UUIDS], pa.uuid()), UUIDS),
    ],
)
def test_any_ids(path, ids, expected):
    assert load(path, {"id": ids, "v": FLOATS})[0] == list(map(str, expected))


def test_the_first_column_of_ids_and_the_list_of_floats_are_chosen(path):
    columns = {"score": [0.5] * 4, "tokens": [[1]] * 4, "id": [9, 8, 7, 6], "v": FLOATS, "w": WORDS}
    words, rows, notes = load(path, columns)
    assert (words, rows) == (["9", "8", "7", "6"], ROWS)
    assert "5 (w: 'null')" in str(notes)
    named = load(path, id_column=("absent", "w"), vector_column=("tokens",))
    assert named == (WORDS, [[1]] * 4, {})
    (path.parent / "names").write_text("a\nb\nc\nd\n")
    assert load(path, words_file=path.parent / "names")[0] == list("abcd")


def test_the_index_of_pandas(path):
    assert load(path, {"v": FLOATS, "__index_level_0__": WORDS}) == (WORDS, ROWS, {})
    assert load(path, {"__null_dask_index__": [0] * 4, "w": WORDS, "v": FLOATS})[::2] == (WORDS, {})
    save(path, {"v": FLOATS}, pandas_range("id", 5, 9))
    assert load(path)[0] == list("5678")
    save(path, {"v": FLOATS, "w": WORDS}, pandas_range("id", 0, 4))
    assert (load(path)[0], load(path, id_column=("id",))[0]) == (WORDS, list("0123"))


def test_a_folder_is_read_in_the_order_of_its_numbers(path):
    names = "day=2/part-9.snappy.parquet", "day=2/part-10.snappy.parquet", "day=10/000000_0"
    for name, rows in zip(names, (slice(0, 2), slice(2, 3), slice(3, 4)), strict=True):
        columns = {"w": WORDS[rows], "v": FLOATS[rows]}
        save(path / name, dict(reversed(columns.items())) if rows.start else columns)
    save(path / "day=1/part-0.parquet", {"w": [], "v": []})
    save(path / "_metadata", {"w": ["hidden"], "v": FLOATS[:1]})
    for name in ("_SUCCESS", ".part-9.snappy.parquet.crc", "README.md", "dataset_info.json"):
        (path / name).touch()
    assert load(path) == (WORDS, ROWS, {})
    save(path / "day=11/part-0.parquet", {"w": ["new", "null"], "v": FLOATS[:2]})
    words, _, notes = load(path)
    assert words == [*WORDS, "new", "null"]
    assert "day=11/part-0.parquet, row 1: 'null'" in str(notes)
    (path / "day=11/part-0.parquet").write_bytes(b"PAR1")
    assert load(path, max_words=3)[0] == WORDS[:3]
    with pytest.raises(InputError, match=r"day=11/part-0\.parquet is damaged or cut short"):
        load(path)


def test_rows_with_no_ids_are_numbered_through_the_parts(path):
    for part in (0, 1):
        save(path / f"{part}.parquet", {"v": FLOATS}, pandas_range(None, 0, 4))
    assert load(path)[0] == list("01234567")


@pytest.mark.parametrize(
    ("word", "row", "problem"),
    [
        (None, [1.0, 2, 3], "the id is null"),
        ("x", None, "'x' has null for its vector"),
        ("x", [], "'x' has 0 values where 3 are expected"),
        ("x", [1.0, 2, 3, 4], "'x' has 4 values where 3 are expected"),
        ("x", [1.0, None, 3], "'x' has NaN"),
        ("x", [1e300, 2, 3], "'x' has NaN, or values that are infinite"),
    ],
)
@pytest.mark.parametrize("place", [0, 4])
def test_a_bad_row_is_refused_or_left_out(path, word, row, problem, place):
    columns = {
        "w": [*WORDS[:place], word, *WORDS[place:]],
        "v": [*ROWS[:place], row, *ROWS[place:]],
    }
    columns["v"] = pa.array(columns["v"], pa.list_(pa.float64()))
    with pytest.raises(InputError, match=f"vectors, row {place}: {problem}.*skip.bad.rows"):
        load(path, columns)
    assert load(path, skip_bad_rows=True)[:2] == (WORDS, ROWS)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"a": FLOATS, "b": FLOATS}, {}, r"1 \(a: floats\), 2 \(b.*vector.column"),
        ({"w": WORDS, "x": [0.5] * 4}, {}, r"does not hold vectors.*1 \(w.*2 \(x"),
        ({"v": [[[1.0], [2.0]]]}, {}, "is a matrix"),
        ({"v": [{"type": 1, "values": [1.0]}]}, {}, "vector_to_array"),
        ({"v": FLOATS}, {"id_column": ("id",)}, "no column called 'id'"),
        ({"v": FLOATS}, {"vector_column": ("x",)}, "no column called 'x'"),
        ({"v": FLOATS[:0]}, {}, "is empty"),
        ({"v": pa.array([None, []], FLOATS.type)}, {}, "only nulls and empty lists"),
    ],
)
def test_what_holds_no_vectors_is_explained(path, columns, options, message):
    with pytest.raises(InputError, match=message):
        load(path, columns, **options)


def test_a_folder_that_would_give_wrong_rows_is_refused(path):
    save(path / "0.parquet", {"w": WORDS, "v": FLOATS})
    save(path / "1.parquet", {"word": WORDS, "v": FLOATS})
    with pytest.raises(InputError, match=r"1\.parquet must have one column called 'w'"):
        load(path)
    (path / "_delta_log").mkdir()
    with pytest.raises(InputError, match="deleted rows"):
        load(path)


@pytest.mark.parametrize(
    ("ids", "as_text", "expected"),
    [
        (["5", "-1"], False, [5, -1]),
        (["5", str(2**63)], False, [5, 2**63]),
        (["5", "-1"], True, ["5", "-1"]),
        (["5", "007"], False, ["5", "007"]),
    ],
)
def test_a_lexicon_is_written_a_group_at_a_time(path, monkeypatch, ids, as_text, expected):
    monkeypatch.setattr(lexicon, "ROW_GROUP_SIZE", 2)
    with ParquetLexiconWriter(path, ids, WORDS, False, (as_text, True)) as writer:
        writer.write(np.array([1]), np.array([[2, 0]]), np.array([[0.5, 0.25]]))
        writer.write(slice(0, 1), np.array([[3, -1]]), np.array([[-1.0, -np.inf]]))
    assert pq.read_table(path).to_pydict() == {
        "source": [expected[1], expected[1], expected[0]],
        "rank": [1, 2, 1],
        "target": ["größe", "null", "007"],
        "score": [0.5, 0.25, -1],
    }
    described = pq.read_metadata(path)
    assert (described.num_row_groups, described.metadata[b"hnn_dist.format_version"]) == (2, b"1")
    assert next(read_lexicon(path))[:5] == (ids[1], 1, "größe", 0.5, None)
    save(path, {"source": WORDS}, {"hnn_dist.format_version": "2"})
    with pytest.raises(InputError, match="format version 2"):
        list(read_lexicon(path))


def test_a_dictionary_in_parquet(path, notes):
    save(path / "0.parquet", {"left": [0, 1], "doc": [10**12, 5], "__index_level_0__": [7, 9]})
    save(path / "1.parquet", {"left": [2, None], "doc": [6, 6], "__index_level_0__": [1, 2]})
    assert read_pairs(path) == [Pair("0", "1000000000000"), Pair("1", "5"), Pair("2", "6")]
    assert "vectors, row 3" in str(notes)
    save(file := path / "one", {"weight": [0.5, 2], "target": ['"', "a\tb"], "source": WORDS[:2]})
    assert read_pairs(file) == [("null", '"', 0.5), ("two words", "a\tb", 2)]
    save(file, {"name": WORDS})
    assert read_row_names(file, 4) == WORDS
