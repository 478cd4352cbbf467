import gzip
import io
import pickle
import tracemalloc
import zipfile
from contextlib import contextmanager

import ml_dtypes
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
from gensim.models import KeyedVectors
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import hnn_dist
from hnn_dist import InputError
from hnn_dist.data_warnings import collecting
from hnn_dist.io import streams, text
from hnn_dist.io.stored.store import create_store
from hnn_dist.io.vectors import batches, word2vec
from hnn_dist.io.vectors.load import ReadOptions, load_vectors, split_vectors
from hnn_dist.io.vectors.word2vec import write_vec

WORDS = ["sun", "größe", "1990", "#"]
ROWS = np.array([[0.5, -1.25, 3], [1.5, 2.25, -0.125], [0.25, 0.5, 1], [-4, 0, 0.75]], np.float32)
BODY = "sun 0.5 -1.25 3\ngröße 1.5 2.25 -0.125\n1990 0.25 0.5 1\n# -4 0 0.75\n"
CLEAN = "4 3\n" + BODY

seeded = settings(derandomize=True, deadline=None, max_examples=25)
LETTERS = st.characters(codec="utf-8", exclude_characters=" \t\n\r\v\f")
WORD = st.text(LETTERS, min_size=1, max_size=6).map("w{}".format)
VALUE = st.floats(-(2.0**40), 2.0**40, width=32)


@st.composite
def vocabularies(draw):
    words = draw(st.lists(WORD, min_size=1, max_size=12, unique=True))
    return words, draw(arrays(np.float32, (len(words), draw(st.integers(1, 6))), elements=VALUE))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("vectors") / "vectors.dat"


@contextmanager
def as_if_large(block=24):
    """Send even a tiny file through many blocks, the threads and the compiled scanner."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_BYTES", block)
        patch.setattr(word2vec, "BLOCKS_BEFORE_COMPILING", 0)
        patch.setattr(batches, "BATCH_BYTES", block)
        yield


@pytest.fixture(params=["small", "large"])
def either_size(request):
    if request.param == "small":
        yield
    else:
        with as_if_large(48):
            yield


def load(path, data=None, *, words_file=None, keep_zero=False, **options):
    """Return the words, the rows and the warnings of a file."""
    if data is not None:
        path.write_bytes(data.encode() if isinstance(data, str) else data)
    with collecting() as notes:
        reading = ReadOptions(**options)
        store = load_vectors(path, reading, words_file=words_file, keep_zero=keep_zero)
    return store.words, store.rows[:], notes


def binary(words, rows, end=b"\n"):
    records = (
        w.encode() + b" " + r.astype("<f4").tobytes() + end
        for w, r in zip(words, rows, strict=True)
    )
    return b"%d %d\n" % rows.shape + b"".join(records)


def saved(save, /, *arrays, **named):
    buffer = io.BytesIO()
    save(buffer, *arrays, **named)
    return buffer.getvalue()


def with_model(vec):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("wiki.bin", b"\xba\x16\x4f\x2f")
        archive.writestr("wiki.vec", vec)
    return buffer.getvalue()


def fvecs(rows):
    return b"".join(np.int32(len(row)).tobytes() + row.tobytes() for row in rows)


CSV = BODY.replace(" ", ",")
ORDINARY = {
    "csv": CSV,
    "csv from a spreadsheet": "\ufeff" + CSV.replace("\n", ",,\r\n") + ",,,,,\r\n",
    "csv with decimal commas": BODY.replace(" ", ";").replace(".", ","),
    "csv in quotes": "".join('"' + '","'.join(x.split()) + '"\n' for x in BODY.splitlines()),
    "unicode text from a spreadsheet": BODY.replace(" ", "\t").replace(".", ",").encode("utf-16"),
    "a tab and then commas": "".join(x.replace(",", "\t", 1) for x in CSV.splitlines(True)),
    "clean": CLEAN,
    "no header": BODY,
    "no final line end": CLEAN.rstrip(),
    "windows": "\ufeff" + CLEAN.replace("\n", " \r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.encode("utf-16"),
    "tabs": CLEAN.replace(" ", "\t"),
    "padded": CLEAN.replace(" ", "   ").replace("\n", "\n "),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n \n"),
    "other spellings": CLEAN.replace(" 0.5", " +.5")
    .replace(" 3\ng", " 3.\ng")
    .replace("-4", "-40E-1"),
    "gzip": gzip.compress(CLEAN.encode()),
    "zip with a model": with_model(CLEAN),
    "binary": binary(WORDS, ROWS),
    "binary with no line ends": binary(WORDS, ROWS, b""),
    "binary in gzip": gzip.compress(binary(WORDS, ROWS)),
    "npz": saved(np.savez_compressed, matrix=ROWS, names=WORDS, counts=np.arange(4)),
    "npz of bytes": saved(np.savez, vectors=ROWS, other=ROWS.T, words=[w.encode() for w in WORDS]),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_file_reads_as_a_clean_one(path, either_size, name):
    words, rows, warnings = load(path, ORDINARY[name])
    assert (words, rows.tolist(), warnings) == (WORDS, ROWS.tolist(), {})


@pytest.mark.parametrize(
    ("data", "warning", "example"),
    [
        ("5 3\n" + BODY, "may be cut short", "says 5 and the file has 4"),
        ("2 3\n" + BODY, "all were read", "says 2 and the file has 4"),
        ("5 3\n" + BODY + "sun 9 9 9\n", "keep their first vector", "line 6: 'sun'"),
        ("5 3\npad 0 -0.0 0e0\n" + BODY, "zero vectors", "line 2: 'pad'"),
    ],
)
def test_a_flaw_that_can_be_mended_gives_a_warning(path, either_size, data, warning, example):
    words, rows, warnings = load(path, data)
    assert (words, rows.tolist()) == (WORDS, ROWS.tolist())
    ((kind, entry),) = warnings.items()
    assert warning in kind and example in entry["example"] and entry["count"] == 1


@pytest.mark.parametrize("header", ["11 3\n", ""])
def test_words_may_hold_or_be_any_space(path, either_size, header):
    odd = ["new\xa0york", "\xa0", "x\x85y", ". . .", "apollo 11", "a\u2028b", " "]
    words, rows, warnings = load(path, header + BODY + "".join(f"{w} 1 2 3\n" for w in odd))
    assert (words, warnings) == (WORDS + odd, {})
    assert rows[4:].tolist() == [[1, 2, 3]] * len(odd)


def test_a_word_cut_inside_a_character_loads(path, either_size):
    words, _, warnings = load(path, BODY.encode() + b"caf\xc3 1 2 3\n")
    assert words[-1] == "caf\ufffd" and "U+FFFD" in next(iter(warnings))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-be"])
def test_vectors_are_utf8_unless_told_otherwise(path, either_size, encoding):
    path.write_bytes(CLEAN.encode(encoding))
    if encoding == "cp1252":
        words, _, warnings = load(path)
        assert words[1] == "gr\ufffd\ufffde" and "--encoding" in next(iter(warnings))
    with text.decoding(encoding):
        words, rows, warnings = load(path)
    assert (words, rows.tolist(), warnings) == (WORDS, ROWS.tolist(), {})


def test_the_words_of_binary_vectors_take_a_stated_encoding(path):
    data = binary(WORDS, ROWS).replace("größe".encode(), "größe".encode("cp1252"))
    with text.decoding("cp1252"):
        assert load(path, data)[0] == WORDS


def test_zero_vectors_can_be_kept(path):
    assert load(path, "a 1 2\npad 0 0\n", keep_zero=True)[0] == ["a", "pad"]


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ("x -nan -nan -nan", "'x' has NaN"),
        ("x 1 inf 2", "infinite"),
        ("x 1 1e60 2", "infinite"),
        ("x 0 1e-60 0", "beyond the range"),
        ("x 0.1 0.2", "2 values where 3"),
        ("x 0.1 0.2 0.3 0.4", "4 values where 3"),
        ("x 0.1 0.2 0.3y 0.1 0.2 0.3", "6 values where 3"),
        ("x 0,1 0,2 0,3", "'0,3' where a number"),
        ("x 0.1 0.2 -", "'-' where a number"),
        ("x 0.1 0.2 1e", "'1e' where a number"),
        ("x 0.1 0.2-0.3", "2 values"),
        ("x", "0 values"),
    ],
)
def test_a_damaged_row_is_refused_by_line_or_skipped_on_request(path, either_size, row, problem):
    data = "5 3\n\n" + BODY.replace("1990", row + "\n1990")
    with pytest.raises(InputError, match=f"line 5: .*{problem}.*skip.bad.rows"):
        load(path, data)
    words, rows, warnings = load(path, skip_bad_rows=True)
    assert (words, rows.tolist()) == (WORDS, ROWS.tolist())
    assert [entry["count"] for entry in warnings.values()] == [1]


def test_max_words_counts_kept_words_and_judges_nothing_after_them(path, either_size):
    data = "900 2\na 1 2\npad 0 0\na 3 4\nb 5 6\nc nan nan\nb 1 1\nd 0."
    words, rows, warnings = load(path, data, max_words=2)
    assert (words, rows.tolist()) == (["a", "b"], [[1, 2], [5, 6]])
    assert [entry["count"] for entry in warnings.values()] == [1, 1]


def test_max_words_stops_reading(path):
    lines = "".join(f"w{n} {n} 0.5\n" for n in range(60_000))
    with as_if_large(4096):
        assert len(load(path, gzip.compress(lines.encode(), 1)[:-1000], max_words=10)[0]) == 10


def npy_claiming(shape, by_columns=False):
    header = {"descr": "<f4", "fortran_order": by_columns, "shape": shape}
    return saved(np.lib.format.write_array_header_1_0, header) + bytes(64)


REFUSED = {
    "cut short .*Parquet": b"PAR1\x15\x04" + bytes(99),
    "is Parquet.*plain file": gzip.compress(b"PAR1\x15\x04" + bytes(99)),
    "is Arrow": b"ARROW1\0\0\xff",
    "SQLite": b"SQLite format 3\0" + bytes(99),
    "JSON Lines": '{"word": "a", "embedding": [0.5, 1.5, 2.5, 1, 2]}\n' * 3,
    "is JSON": "[[0.5, 1.5],\n [2.5, 3.5]]",
    "raw.dimension.*npy$": ROWS.tobytes(),
    "binary, in no format": fvecs(np.arange(12, dtype="i4").reshape(4, 3)),
    "whole rows of 3 float32": fvecs(ROWS)[:-4],
    "safetensors, but is damaged": safetensors.numpy.save({"a": ROWS})[:-4],
    r"several arrays \(a, b\)": safetensors.numpy.save({"a": ROWS, "b": ROWS}),
    "does not hold vectors.*'sun 0.5'": "sun 0.5,1.5,2.5\nmoon 1.5,0.5,2.5\n",
    "line 3: '1990' has '' where a number": CSV.replace("0.25,0.5", "0.25,"),
    "line 3: '1' has 5 cells": CSV.replace("1990", "1,990"),
    "line 4: '#' has 2 values": CSV[:-6],
    "row 0: '0' has .* beyond the range": saved(np.save, np.float64(ROWS) * 1e-170),
    "abbreviated.*tolist": "word,vector\nsun,[0.5 ... 1.5]\nmoon,[1.5 ... 2.5]\n",
    "is empty": b"\n \n",
    "no usable vectors": b"3 2\n",
    "does not hold vectors": b"house haus\nwater wasser\n",
    "bare matrix": saved(np.savetxt, ROWS),
    "3 values where 4": "4 4\n" + BODY,
    "limit is 1 to 65,536": b"3 900000000\na 1 2\n",
    "fastText model.*print-word-vectors": b"\xba\x16\x4f\x2f\x0c" + bytes(100),
    "pickle.*save_word2vec_format": pickle.dumps({"a": [1.0]}),
    "row 4: '#' is cut short": binary(WORDS, ROWS)[:-5],
    "row 5: no word": binary(WORDS, ROWS) + bytes(1 << 17),
    "row 1: '1' has NaN": saved(np.save, [[1, 2], [np.nan, 1]]),
    "Python objects": saved(np.save, np.array([{}])),
    "Python objects.*dtype=str": saved(np.savez, vectors=ROWS, words=np.array(WORDS, object)),
    r"shape \(3,\)": saved(np.save, ROWS[0]),
    "complex": saved(np.save, ROWS * 1j),
    "several arrays": saved(np.savez, en=ROWS, de=ROWS),
    "4 vectors and 3 words": saved(np.savez, vectors=ROWS, words=WORDS[:3]),
    "sparse matrix": saved(np.savez, data=[1.0], indices=[0], indptr=[0, 1]),
    "damaged header": b"\x93NUMPY\x02\x00\xff\xff\xff\xff{",
    "is cut short": npy_claiming((2 * 10**9, 300)),
    "cut short: copy": npy_claiming((2 * 10**9, 300), by_columns=True),
    "is damaged": b"\x89HDF\r\n\x1a\n" + bytes(100),
    "only as a plain file": gzip.compress(b"\x89HDF\r\n\x1a\n"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_the_cause_and_allocates_little(path, message):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            load(path, REFUSED[message])
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


def test_a_header_that_claims_many_rows_allocates_nothing_for_them(path):
    assert load(path, "99999999999 3\n" + BODY)[0] == WORDS


@pytest.mark.parametrize("listing", ["{}\n", "{},17\r\n", "{}\t17\n\n"])
def test_a_word_list_names_the_rows_of_an_array(path, tmp_path, listing):
    names = tmp_path / "names.txt"
    names.write_bytes("".join(map(listing.format, WORDS)).encode())
    assert load(path, saved(np.save, ROWS), words_file=names)[0] == WORDS
    with pytest.raises(InputError, match="4 words for 3 vectors"):
        load(path, saved(np.save, ROWS[:3]), words_file=names)
    with pytest.raises(InputError, match="has its own words"):
        load(path, CLEAN, words_file=names)


def lines(pattern):
    rows = zip(WORDS, ROWS.tolist(), strict=True)
    return "".join(
        pattern.format(*row, n=n, w=w, row=row) + "\n" for n, (w, row) in enumerate(rows)
    )


TABLES = {
    "pandas": ",0,1,2\n" + CSV,
    "pandas with tabs": (",0,1,2\n" + CSV).replace(",", "\t"),
    "padded": (",0,1,2.0\n" + CSV).replace(",", ", "),
    "swedish": ("ord x y z\n" + BODY).translate(str.maketrans(" .-", ";,−")),
    "a named index": "word,0,1,2\n" + CSV,
    "named columns": "token\tx\ty\tz\n" + CSV.replace(",", "\t"),
    "titles": "sep=;\nMy vectors;;;\n;;;\nword;d1;d2;d3\n" + CSV.replace(",", ";"),
    "word2vec's counts": "4,3,,\n" + CSV,
    "row numbers": ",word,0,1,2\n" + lines("{n},{w},{},{},{}"),
    "words last": ",0,1,2,word\n" + lines("{n},{},{},{},{w}"),
    "R": '"V1" "V2" "V3"\n' + lines('"{w}" {} {} {}'),
    "a count beside the vectors": "word,count,d1,d2,d3\n" + lines("{w},7{n},{},{},{}"),
    "a label beside the vectors": ",0,1,2,label\n" + lines("{w},{},{},{},{n}"),
    "a count beside lists": "text,tokens,embedding\n" + lines('{w},3,"{row}"'),
    "arrays over several lines": "text,embedding\n" + lines('{w},"[{}\n {}\n {}]"'),
    "columns out of order": "word,d10,d8,d9\n" + lines("{w},{2},{0},{1}"),
    "postgres": "word,vector\n" + lines('{w},"{{{},{},{}}}"'),
    "a column of lists": "text,embedding\n" + lines('{w},"{row}"'),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_is_read_below_its_header(path, name):
    words, rows, warnings = load(path, TABLES[name] + "\n")
    assert (words, rows.tolist()) == (WORDS, ROWS.tolist())
    assert len(warnings) == (name in ("titles", "word2vec's counts") or "beside" in name)


def test_whole_numbers_in_front_are_ids_unless_they_are_values(path):
    assert load(path, ",id,0,1,2\n0,17,1.5,2,1\n1,5,3,4.5,1\n")[0] == ["17", "5"]
    assert load(path, "3,-7,2\n-5,1,4\n")[1].tolist() == [[3, -7, 2], [-5, 1, 4]]


def test_a_quotation_mark_that_is_a_word_swallows_no_rows(path):
    body = '" 0.5 1 2\nsun 1.5 1 2\n"x 2.5 1 2\n'
    assert load(path, "Vectors\n" + body, skip_bad_rows=True)[0] == ['"', "sun", '"x']
    assert load(path, "word a b c\n" + body)[0] == ['"', "sun", '"x']


def test_words_with_commas_do_not_make_a_table(path):
    words = [",", "the", "1,000,000,000", "a;1;2", "of"]
    assert load(path, "".join(f"{word} 0.5 1.5\n" for word in words))[0] == words


def test_a_table_may_quote_any_word_and_have_ids(path):
    assert load(path, '"a, ""b""",1.5,2\n"two\nlines",3,4\n')[0] == ['a, "b"', "two\nlines"]
    assert load(path, "17,1.5,2\n5,3,4.5\n")[0] == ["17", "5"]
    assert load(path, " 0 1 2 3\na 1.5 2 3 4\nb 0.5 2 3 4\n")[0] == ["a", "b"]
    assert load(path, '"\t1\t2\nb\t0.5\t2\n"x\t1\t1\n')[0] == ['"', "b", '"x']


NAMELESS = {
    "safetensors": safetensors.numpy.save({"embedding.weight": ROWS, "bias": ROWS[0]}),
    "bfloat16": safetensors.numpy.save({"vectors": ROWS.astype(ml_dtypes.bfloat16), "b": ROWS * 2}),
    "fvecs": fvecs(ROWS),
    "raw": ROWS.tobytes(),
    "csv": saved(np.savetxt, ROWS, delimiter=","),
    "tsv": saved(np.savetxt, ROWS, delimiter="\t"),
}


@pytest.mark.parametrize("name", NAMELESS)
def test_a_bare_matrix_is_numbered_or_named_by_a_list(path, tmp_path, either_size, name):
    words, rows, warnings = load(path, NAMELESS[name], raw_dimension=3)
    assert (words, rows.tolist(), warnings) == (list("0123"), ROWS.tolist(), {})
    (tmp_path / "names").write_bytes("\n".join(WORDS).encode())
    assert load(path, words_file=tmp_path / "names", raw_dimension=3)[0] == WORDS


def test_the_raw_dimension_applies_only_to_raw_files(path):
    assert load(path, CLEAN, raw_dimension=2)[1].shape == (4, 3)
    assert load(path, ROWS.tobytes(), raw_dimension=2)[1].shape == (6, 2)
    with pytest.raises(InputError, match="whole rows of 5"):
        load(path, raw_dimension=5)


def test_integer_ids_in_an_archive_are_names(path):
    ids = np.array([2**62 + 1, 7, -1, 0])
    assert load(path, saved(np.savez, x=ROWS, doc_ids=ids))[0] == list(map(str, ids))
    words, _, warnings = load(path, saved(np.savez, x=ROWS, counts=ids))
    assert words == list("0123") and "call it ids" in next(iter(warnings))


@pytest.mark.parametrize("scale", [1e-25, 1e20])
def test_rows_of_any_scale_that_float32_holds_are_kept(path, scale):
    rows = ROWS * np.float32(scale)
    _, found, warnings = load(path, saved(np.save, rows))
    assert (found.tolist(), warnings) == (rows.tolist(), {})


def test_gensim_reads_words_that_held_spaces(tmp_path, notes):
    write_vec(tmp_path / "out.vec", ["new york", "new_york", "new york 2", " a\xa0b"], ROWS)
    found = KeyedVectors.load_word2vec_format(str(tmp_path / "out.vec"))
    assert found.index_to_key == ["new_york_2", "new_york", "new_york_2_2", "_a\xa0b"]
    assert found.vectors.tolist() == ROWS.tolist()
    assert [entry["count"] for entry in notes.values()] == [2, 1]


def test_only_a_vocabulary_loses_its_zero_and_repeated_rows(path):
    assert load(path, saved(np.save, [[1, 2], [0, 0], [3, 4]]))[0] == ["0", "1", "2"]
    rows = "a 1.5 2.5\nb 0.0 0.0\na 3.5 4.5\n"
    assert load(path, rows)[0] == ["a"]
    for mark in ",\t":
        assert load(path, rows.replace(" ", mark))[0] == ["a", "b", "a"]
        assert load(path, max_words=2)[0] == ["a", "b"]


@seeded
@given(
    vocabularies(),
    st.sampled_from(["{!r}", "{:.9g}", "{:.18e}", "{:+.25E}", "{:.4f}", "{:.30f}"]),
    st.sampled_from([" ", "\t", "  "]),
    st.sampled_from(["\n", " \n", "\r\n", "\r"]),
    st.integers(16, 400),
)
def test_text_reads_as_python_reads_each_number(path, vocabulary, style, gap, end, block):
    words, rows = vocabulary
    cells = [[style.format(value) for value in row] for row in rows.tolist()]
    lines = [
        "{} {}".format(*rows.shape),
        *map(gap.join, ([w, *c] for w, c in zip(words, cells, strict=True))),
    ]
    expected = np.array([list(map(float, row)) for row in cells], np.float32)
    with as_if_large(block):
        found = load(path, end.join(lines), keep_zero=True)
    assert found[0] == words and not found[2]
    assert found[1].tobytes() == expected.tobytes()


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.text("0123456789 .-+eEx\t", max_size=14), max_size=6))
def test_the_compiled_scanner_agrees_with_python_on_any_line(lines):
    block = "".join(f"w {line}\n" for line in lines).encode()
    fast, plain = (word2vec.parse_block(block, compiled, dimension=2) for compiled in (True, False))
    assert (fast.words, fast.faults, fast.length) == (plain.words, plain.faults, plain.length)
    assert (fast.rows.tobytes(), list(fast.lines)) == (plain.rows.tobytes(), list(plain.lines))


@seeded
@given(vocabularies(), st.sampled_from([b"", b"\n"]), st.integers(1, 100))
def test_binary_reads_back(path, vocabulary, end, block):
    words, rows = vocabulary
    rows[0, 0] = 1  # A file of a few floats whose bytes all happen to be letters is taken for text.
    with as_if_large(block):
        found = load(path, binary(words, rows, end), keep_zero=True)
    assert (found[0], found[1].tobytes(), found[2]) == (words, rows.tobytes(), {})


@seeded
@given(
    vocabularies(),
    st.sampled_from(["<f4", ">f4", "<f8", "<i8"]),
    st.sampled_from("CF"),
    st.sampled_from([bytes, gzip.compress]),
)
def test_arrays_read_back(path, vocabulary, dtype, order, pack):
    rows = vocabulary[1].astype(dtype, order=order)
    with as_if_large():
        words, found, _ = load(path, pack(saved(np.save, rows)), keep_zero=True)
    assert words == [str(row) for row in range(len(rows))]
    np.testing.assert_array_equal(found, rows.astype(np.float32))


@seeded
@given(vocabularies(), st.text(st.characters(codec="utf-8")))
def test_a_store_reads_back_with_any_words(path, vocabulary, last):
    words, rows = [*vocabulary[0][:-1], " " + last], vocabulary[1]
    with create_store(path) as writer:
        writer.append(words, rows)
    found = load(path, keep_zero=True)
    assert (found[0], found[1].tobytes()) == (words, rows.tobytes())


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.sampled_from(sorted(ORDINARY)), st.data())
def test_a_corrupted_file_loads_or_is_bad_input(path, name, data):
    content = ORDINARY[name]
    content = bytearray(content.encode() if isinstance(content, str) else content)
    at = data.draw(st.integers(0, len(content) - 1))
    content[at : at + data.draw(st.sampled_from([0, 1, 2, 1000]))] = data.draw(
        st.binary(max_size=2)
    )
    try:
        words, rows, _ = load(path, bytes(content))
    except InputError as error:
        assert str(path) in str(error)
    else:
        assert len(words) == len(rows) and np.isfinite(rows).all()


@pytest.mark.parametrize("as_binary", [False, True])
def test_gensim_and_we_read_each_other(tmp_path, as_binary):
    words = [f"wört{n}" for n in range(300)]
    rows = np.random.default_rng(0).standard_normal((300, 20)).astype(np.float32) ** 5
    theirs = KeyedVectors(20)
    theirs.add_vectors(words, rows)
    theirs.save_word2vec_format(str(tmp_path / "theirs"), binary=as_binary)
    with as_if_large(1000):
        found = load(tmp_path / "theirs")
    assert (found[0], found[1].tobytes()) == (words, rows.tobytes())

    write_vec(tmp_path / "ours", words, rows)
    again = KeyedVectors.load_word2vec_format(str(tmp_path / "ours"))
    assert again.index_to_key == words
    np.testing.assert_allclose(again.vectors, rows, rtol=6e-7)


def test_binary_is_told_from_text_whatever_its_values():
    values = np.random.default_rng(0).standard_normal((3000, 4, 10))
    assert all(word2vec.is_binary(binary(WORDS, rows)) for rows in values)
    for body in ("é 1\n日本 1 2 3\n", "é nan nan nan\n", "a\t0,5\t1,5 \n\x1f 1 2"):
        assert not word2vec.is_binary(b"2 3\n" + body.encode())


def test_a_line_break_in_a_word_is_not_written(tmp_path):
    with pytest.raises(InputError, match="line break"):
        write_vec(tmp_path / "out.vec", ["a\nb"], ROWS[:1])


def test_a_word_that_starts_like_a_byte_order_mark_is_kept_wherever_a_piece_begins(
    path, monkeypatch
):
    words = ["the", "\ufeffthe", *("\ufeff" * count for count in range(1, 9))]
    data = "\ufeff10 3\n" + "".join(f"{word} 0.5 1.5 2.5\n" for word in words)
    monkeypatch.setattr(streams, "MIN_RANGE_BYTES", 20)
    with as_if_large():
        assert load(path, data)[0] == words
    pieces = split_vectors(path, None).batches()
    assert [word for batch in pieces for word in batch.words] == words


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("header", ["", "4 3\n"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_pieces_hold_every_row_however_the_file_starts(path, monkeypatch, mark, header, end):
    path.write_bytes((mark + header + BODY).replace("\n", end).encode())
    for size in 1, 2, 20, 1000:
        monkeypatch.setattr(streams, "MIN_RANGE_BYTES", size)
        pieces = split_vectors(path, None).batches()
        assert [word for batch in pieces for word in batch.words] == WORDS


def test_read_vectors_gives_ids_and_an_array_of_its_own(tmp_path):
    path = tmp_path / "words.vec"
    path.write_text(BODY + "zero 0 0 0\n", encoding="utf-8")
    for given_as in (path, str(path), f"local://{path}"):
        ids, array = hnn_dist.read_vectors(given_as)
        assert ids == [*WORDS, "zero"]
        np.testing.assert_array_equal(array, np.pad(ROWS, [(0, 1), (0, 0)]), strict=True)
        array[:] = 9  # which must not reach the cache
    ids, array = hnn_dist.read_vectors(path, max_words=2)
    assert (ids, array.tolist()) == (WORDS[:2], ROWS[:2].tolist())


def test_read_vectors_names_the_rows_of_a_bare_array(tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    (tmp_path / "ids").write_text("\n".join(WORDS), encoding="utf-8")
    assert hnn_dist.read_vectors(tmp_path / "rows.npy")[0] == ["0", "1", "2", "3"]
    assert hnn_dist.read_vectors(tmp_path / "rows.npy", words=tmp_path / "ids")[0] == WORDS


def test_read_vectors_takes_the_options_of_the_commands(tmp_path):
    old, table = tmp_path / "old.vec", tmp_path / "table.parquet"
    old.write_text(BODY + "bad nan 0 1\n", encoding="cp1252")
    assert hnn_dist.read_vectors(old, encoding="cp1252", skip_bad_rows=True)[0] == WORDS
    pq.write_table(pa.table({"n": range(4), "word": WORDS, "a": [*-ROWS], "b": [*ROWS]}), table)
    ids, array = hnn_dist.read_vectors(table, id_column="word", vector_column="b")
    assert (ids, array.tolist()) == (WORDS, ROWS.tolist())
    with pytest.raises(InputError, match=r"max.words"):
        hnn_dist.read_vectors(old, max_words=0)
    with pytest.raises(InputError, match="does not exist"):
        hnn_dist.read_vectors(tmp_path / "missing.vec")
