"""Vectors at a URL, read by the workers, against the same file read by the driver."""

import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hnn_dist.data_warnings import collecting
from hnn_dist.errors import InputError
from hnn_dist.io import streams
from hnn_dist.io.vectors.load import ReadOptions, load_vectors
from hnn_dist.locations import locate
from hnn_dist.retrieval import inputs, remote
from tests.keys import flags_to_join

ROWS = np.random.default_rng(0).normal(size=(120, 4)).astype(np.float32)
ROWS[30], ROWS[100, 2] = 0, np.nan
WORDS = [f"wört{row % 110}" for row in range(120)]


def text(path, start=b"\xef\xbb\xbf121 4\r\n", end="\r\n"):
    lines = [f"{word} {' '.join(map(str, row))}" for word, row in zip(WORDS, ROWS, strict=True)]
    lines[50:50] = [""] * 900  # Some pieces have no row.
    path.write_bytes(start + end.join(lines).encode().replace("ört7 ".encode(), b"\xc3 ", 1))


def glove(path):
    text(path, b"", "\n")


def npy(path):
    with path.open("wb") as file:
        np.save(file, ROWS.astype(">f8"))


def parquet(path):
    path.mkdir()
    table = pa.table({"w": WORDS, "v": list(ROWS)})
    for part, rows in enumerate([slice(0, 70), slice(0, 0), slice(70, 120)]):
        pq.write_table(table[rows], path / f"{part}.parquet", row_group_size=16)


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    monkeypatch.setattr(streams, "MIN_RANGE_BYTES", 700)


def read(runtime, path, names=None, **options):
    url = locate(f"local://{path}")
    return remote.read_url(runtime, url, ReadOptions(**options), names, keep_zero=False)


@pytest.mark.parametrize("write", [text, glove, npy, parquet])
@pytest.mark.slow
def test_the_workers_find_what_the_driver_does(three_workers, tmp_path, write):
    write(path := tmp_path / "vectors")
    for options in ({"skip_bad_rows": True}, {"max_words": 45}):
        with collecting() as expected:
            store = load_vectors(path, ReadOptions(**options))
        with collecting() as found:
            words, rows, _ = read(three_workers, path, **options)
        assert words == store.words
        assert len(rows.chunks[0]) > 1
        np.testing.assert_array_equal(rows.compute(scheduler=three_workers.client), store.rows)
        assert json.dumps(found, sort_keys=True).replace("local://", "") == json.dumps(
            expected, sort_keys=True
        )
    with pytest.raises(InputError) as expected:
        load_vectors(path, ReadOptions())
    with pytest.raises(InputError) as found:
        read(three_workers, path)
    assert str(found.value) == f"local://{expected.value}"


@pytest.mark.slow
def test_names_and_the_fingerprint(three_workers, tmp_path):
    np.save(path := tmp_path / "x.npy", ROWS[:90])
    (names := tmp_path / "names").write_text("\n".join(WORDS[:90]))
    words, _, fingerprint = read(three_workers, path, names)
    assert words == WORDS[:90]  # the zero row keeps its place
    assert read(three_workers, path, names)[2] == fingerprint
    np.save(path, 2 * ROWS[:90])
    assert read(three_workers, path, names)[2] != fingerprint


def test_a_piece_that_is_read_again_must_be_the_same():
    with pytest.raises(InputError, match="changed while the job ran"):
        remote._kept((ROWS, ([], {}, 4, "new")), np.ones(120, bool), "old", "url")


@pytest.mark.slow
def test_what_cannot_be_cut_is_left_to_the_driver(three_workers, runtime, tmp_path):
    glove(path := tmp_path / "vectors")
    plain = path.read_bytes()
    assert read(runtime, path) is None
    utf16 = plain.decode(errors="replace").encode("utf-16")
    for data in (gzip.compress(plain), plain.replace(b"\n", b"\r"), utf16, b"a,1.5,2\nb,3.5,4\n"):
        path.write_bytes(data)
        assert read(three_workers, path) is None


@pytest.mark.slow
def test_a_job_leaves_its_urls_to_the_workers(three_workers, cli, tmp_path, monkeypatch):
    parquet(tmp_path / "x")
    text(tmp_path / "y")
    job = "--aligned", "--skip-bad-rows", *flags_to_join(three_workers.client)
    assert cli("translate", tmp_path / "x", tmp_path / "y", *job, "--out", tmp_path / "a").code == 0
    monkeypatch.delattr(inputs, "load_vectors")
    urls = (f"local://{tmp_path}/{name}" for name in "xy")
    assert cli("translate", *urls, *job, "--out", tmp_path / "b").code == 0
    ours, theirs = ((tmp_path / out / "lexicon.tsv").read_text().splitlines() for out in "ba")
    assert [line.split("\t")[:3] for line in ours] == [line.split("\t")[:3] for line in theirs]
