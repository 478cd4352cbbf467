"""A small file that unpacks to a huge one is refused, under caps on memory and processor time."""

import bz2
import gzip
import io
import lzma
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

import hnn_dist
from hnn_dist.io import streams
from hnn_dist.io.stored.model_file import kind_of
from hnn_dist.io.tables.dictionary import read_pairs
from hnn_dist.io.tables.names import read_word_list
from hnn_dist.io.vectors.load import ReadOptions, load_vectors

STORED = Path(__file__).parents[1] / "stored" / "1"
MB = 1 << 20
OVER = "over 200 times its size"

CAPPED = """
import resource, sys, time
from pathlib import Path
import psutil, pyarrow.parquet
from hnn_dist import InputError, load
from hnn_dist.io.corpus import read_corpus
from hnn_dist.io.stored.matrices import read_matrix
from hnn_dist.io.tables.dictionary import read_pairs as pairs
from hnn_dist.io.tables.names import read_row_names
from hnn_dist.io.tables.lexicon import read_neighbours
from hnn_dist.io.vectors.load import ReadOptions, load_vectors

vectors = lambda path: load_vectors(path, ReadOptions())
names = lambda path: read_row_names(path, 3)
corpus = lambda path: sum(map(len, read_corpus(path)))
neighbours = lambda path: read_neighbours(path, 5)
# Address space that libraries only reserve counts too, so the test checks the peak as well.
before = psutil.Process().memory_info()
resource.setrlimit(resource.RLIMIT_DATA, (before.data + (2 << 30),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 30,) * 2)
try:
    globals()[sys.argv[1]](Path(sys.argv[2]))
except InputError as error:
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    print(int(peak) * 1024 - before.rss, error)
"""


def refusal(reader, path, **how):
    command = [sys.executable, "-c", CAPPED, reader, str(path)]
    done = subprocess.run(command, capture_output=True, timeout=300, **how)
    assert done.returncode == 0 and done.stdout, done.stderr.decode()
    grown, message = done.stdout.decode().split(" ", 1)
    assert int(grown) < 600 * MB
    return message


def repeated(line, megabytes, pack=gzip.compress):
    return pack(line * (4 * MB // len(line))) * (megabytes // 4)


def npy_header(shape, descr="|i1"):
    header = io.BytesIO()
    fields = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


def packed_array(shape):
    return gzip.compress(npy_header(shape)) + repeated(b"\1", np.prod(shape) // MB)


def zipped(members, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method, compresslevel=1 + 8 * (len(members) == 1)) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def sparse_with(**changed):
    sparse.save_npz(file := io.BytesIO(), sparse.eye_array(3, format="csr"))
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    return zipped(members | {f"{name}.npy": data for name, data in changed.items()})


def parquet(columns, **options):
    pq.write_table(pa.table(columns), file := io.BytesIO(), compression="zstd", **options)
    return file.getvalue()


def long_list(count, short_rows=0):
    ends = [*range(short_rows + 1), count]
    return parquet({"v": pa.ListArray.from_arrays(ends, np.ones(count, np.int8))})


def repeated_string(**options):
    column = pa.DictionaryArray.from_arrays(np.arange(20_000).clip(0, 1), ["a", "word " * MB])
    return parquet({"text": column, "target": ["b"] * 20_000}, write_statistics=False, **options)


def repeated_prefix():
    column = pa.chunked_array([pa.array(["word " * MB])] * 100)
    encoding = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    return parquet({"text": column}, write_statistics=False, **encoding)


def noise(lines):
    return b"".join(
        b"%x %x\n" % tuple(p) for p in np.random.default_rng(0).integers(1 << 60, size=(lines, 2))
    )


BOMBS = {
    "gzip": ("pairs", lambda: repeated(b"t1 t2\n", 1000), OVER),
    "bzip2": ("pairs", lambda: repeated(b"t1 t2\n", 1000, bz2.compress), OVER),
    "xz": ("pairs", lambda: repeated(b"t1 t2\n", 1000, lzma.compress), OVER),
    "zip": ("pairs", lambda: zipped({"a": b"t1 t2\n" * (10 * MB)}), OVER),
    "zip of bzip2": ("pairs", lambda: zipped({"a": b"a b\n"}, zipfile.ZIP_BZIP2), "not deflate"),
    "a bomb after honest lines": (
        "pairs",
        lambda: gzip.compress(noise(10_000)) + repeated(b"t1 t2\n", 1000),
        OVER,
    ),
    "a table of 100 MB": ("pairs", lambda: repeated(b"t1 t2\n", 100), OVER),
    "names": ("names", lambda: repeated(b"ab\n", 100), OVER),
    "millions of cells": ("pairs", lambda: b"ab " * MB, "131,072 cells"),
    "an endless line": ("vectors", lambda: repeated(b"a", 1000), "limit"),
    "a corpus": ("corpus", lambda: repeated(b"a b\n", 1000), OVER),
    "text vectors": ("vectors", lambda: repeated(b"a 1 2\n", 100), "more rows than bytes"),
    "an array": ("vectors", lambda: packed_array((MB, 1000)), OVER),
    "an array of short rows": ("vectors", lambda: packed_array((50 * MB, 2)), "more rows than"),
    "short neighbour lists": ("neighbours", lambda: packed_array((100 * MB,)), "more rows than"),
    "a header's claim": ("vectors", lambda: npy_header((10**12, 300)) + bytes(99), "cut short"),
    "many arrays": (
        "vectors",
        lambda: zipped({f"{n}.npy": npy_header((0,)) for n in range(20_000)}),
        "20,000 arrays",
    ),
    "a sparse matrix": (
        "read_matrix",
        lambda: sparse_with(data=npy_header((200 * MB,)) + bytes(200 * MB)),
        OVER,
    ),
    "a sparse header's claim": (
        "read_matrix",
        lambda: sparse_with(shape=npy_header((10**12,), "<i8")),
        "cut short",
    ),
    "a Parquet list": ("vectors", lambda: long_list(20 * MB), OVER),
    "a Parquet list among short ones": ("vectors", lambda: long_list(20 * MB, 5000), OVER),
    "Parquet rows": (
        "pairs",
        lambda: parquet({name: np.ones(5 * MB, np.int8) for name in ("source", "target")}),
        "more rows than bytes",
    ),
    "a Parquet string": ("corpus", lambda: repeated_string(store_schema=False), OVER),
    "a Parquet category": ("pairs", repeated_string, OVER),
    "a Parquet prefix": ("corpus", repeated_prefix, OVER),
}


@pytest.mark.parametrize("name", BOMBS)
@pytest.mark.slow
def test_it_is_refused_in_little_memory_and_time(name, tmp_path):
    reader, make, message = BOMBS[name]
    (tmp_path / "file").write_bytes(make())
    assert message in refusal(reader, tmp_path / "file")


@pytest.mark.slow
def test_a_pipe_has_the_limit_too():
    assert OVER in refusal("pairs", "/dev/stdin", input=repeated(b"t1 t2\n", 1000))


def test_a_file_that_shrinks_well_within_the_limit_is_read_whole(tmp_path):
    words = [f"{'a_long_prefix_' * 8}{n}" for n in range(100_000)]
    text = "".join(f"{word}\n" for word in words).encode()
    (tmp_path / "words").write_bytes(packed := gzip.compress(text))
    assert len(text) > max(streams.TABLE_ALLOWANCE, 16 * len(packed))
    assert read_word_list(tmp_path / "words") == words


def test_a_packed_pipe_is_read():
    reader, writer = os.pipe()
    with os.fdopen(writer, "wb") as pipe:
        pipe.write(gzip.compress(b"house haus\n"))
    with os.fdopen(reader, "rb"):
        assert read_pairs(Path(f"/dev/fd/{reader}")) == [("house", "haus", 1)]


def test_a_sparse_matrix_too_large_to_decompose_is_refused_before_its_map_is_read(cli, tmp_path):
    empty = tmp_path / "empty.npz"
    sparse.save_npz(empty, sparse.coo_array((2**31 - 1,) * 2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sparse, "load_npz", None)
        outcome = cli("embed", "--matrix", empty, "--word-map", empty, "--out", tmp_path / "out")
    assert outcome.code == 2 and "--memory" in outcome.err


def test_a_folder_of_parquet_that_is_still_being_written_is_refused(tmp_path):
    (tmp_path / "part-0.parquet").write_bytes(parquet({"v": list(np.eye(3))}))
    (tmp_path / "_temporary").mkdir()
    with pytest.raises(hnn_dist.InputError, match="parts may be missing"):
        load_vectors(tmp_path, ReadOptions())
    (tmp_path / "_SUCCESS").touch()
    assert load_vectors(tmp_path, ReadOptions()).words == ["0", "1", "2"]


HDF5 = [("load", "model.h5"), ("load", "embedding.h5"), ("vectors", "source.h5")]


@pytest.mark.parametrize(("reader", "name"), HDF5)
@pytest.mark.slow
def test_a_damaged_string_does_not_hang_hdf5(reader, name, tmp_path):
    path = Path(shutil.copyfile(STORED / name, tmp_path / name))
    with h5py.File(path, "r+") as file:  # so that each reader meets a string
        file.attrs["checksums"] = "{}"
    data = bytearray(path.read_bytes())
    start = -1
    while (start := data.find(b"GCOL", start + 1)) >= 0:
        data[start + 16 : start + 32] = bytes(16)  # free space of no size, as a lost sector has
    path.write_bytes(data)
    assert "is damaged" in refusal(reader, path)
    assert kind_of(path) is None


@pytest.mark.parametrize(("reader", "name"), HDF5)
@pytest.mark.slow
def test_a_string_of_a_damaged_type_does_not_crash_hdf5(reader, name, tmp_path):
    data = (STORED / name).read_bytes().replace(b"\x19\x01\x01\0\x10", b"\x19\xff\x01\0\x10")
    (tmp_path / name).write_bytes(data)
    assert "is not a string" in refusal(reader, tmp_path / name)


@pytest.mark.parametrize(("reader", "name"), HDF5)
@pytest.mark.parametrize("fault", ["huge", "external"])
@pytest.mark.slow
def test_hdf5_holds_no_more_than_its_own_file_can(reader, name, fault, tmp_path):
    path = Path(shutil.copyfile(STORED / name, tmp_path / name))
    with h5py.File(path, "r+") as file:
        words = next(each for each in ("source_words", "languages", "words") if each in file)
        del file[words]
        if fault == "huge":
            file.create_dataset(words, (10**11,), "u1", chunks=(MB,))
        else:
            (tmp_path / "other").write_text('["a"]')
            file.create_dataset(words, (5,), "u1", external=str(tmp_path / "other"))
    assert {"huge": OVER, "external": "not a plain array"}[fault] in refusal(reader, path)
