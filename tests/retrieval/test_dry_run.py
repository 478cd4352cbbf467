import gzip

import numpy as np
import pytest

from hnn_dist import InputError
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.io.vectors.load import ReadOptions
from hnn_dist.io.vectors.word2vec import write_vec
from hnn_dist.retrieval import dry_run
from hnn_dist.settings import Settings


def planned(dimensions=(100, 100), words=50_000, k=10, memory=2 * 10**9, **settings):
    sides = [dry_run.Outline(np.ones((99, each), np.float32), words) for each in dimensions]
    cluster = ClusterOptions(threads=2, device="cpu", memory=memory)
    return dry_run.plan(*sides, Settings(**settings), cluster, k)


def test_long_lists_need_room():
    short, long = (planned(k=k)["blocks"] for k in (10, 2000))
    assert int(long.split()[0]) > int(short.split()[0])
    with pytest.raises(InputError, match="too small"):
        planned(k=50_000, approximate=True, memory=10**8)


def test_unequal_dimensions_count_as_the_larger():
    assert "80 dimensions" in planned((50, 80), metric="sqeuclidean")["matrix"]


@pytest.mark.parametrize(
    ("settings", "passes"),
    [({"method": "nn"}, 0), ({"method": "csls"}, 1), ({}, 5), ({"max_passes": 3}, 3)],
)
def test_the_passes_follow_the_method(settings, passes):
    assert planned(**settings)["passes"] == f"about {passes}, and the search"


@pytest.mark.parametrize("kind", ["vec", "glove.gz", "cut", "npy", "f32", "parquet"])
def test_a_large_file_is_sized_from_its_head(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(dry_run, "LARGE_BYTES", 0)
    monkeypatch.setattr(dry_run, "_ROWS", 100)
    monkeypatch.setattr(dry_run, "_SAMPLE_BYTES", 2 << 20)
    rows, path = np.random.default_rng(0).random((20_000, 30), np.float32), tmp_path / f"x.{kind}"
    words = [f"w{i}" for i in range(len(rows))]
    if kind == "npy":
        np.save(path, rows.astype(np.float16))
    elif kind == "f32":
        rows.tofile(path)
    elif kind == "parquet":
        pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
        pq.write_table(pa.table({"id": words, "vector": list(rows)}), path)
    else:
        write_vec(path, words, rows)
        body = path.read_bytes().partition(b"\n")[2]
        if kind != "vec":
            path.write_bytes(b"2000000 30\n" + body if kind == "cut" else gzip.compress(body, 1))
    options = ReadOptions(cache=tmp_path / "cache", raw_dimension=30 if kind == "f32" else None)
    found = dry_run.outline(path, options, None)
    assert found.words == pytest.approx(len(rows), rel=0.2)
    assert found.sample == pytest.approx(rows[:100], abs=1e-3)
    assert not (tmp_path / "cache").exists()
