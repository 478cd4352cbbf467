import gzip
import lzma

import numpy as np
import pytest

from hnn_dist import InputError
from hnn_dist.cluster import timing
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.embedding import dry_run as embedding
from hnn_dist.embedding.settings import CountingOptions, EmbeddingOptions
from hnn_dist.embedding.text import sampling
from hnn_dist.embedding.text.counts import Source, count_corpora
from hnn_dist.io.corpus import Labelled
from hnn_dist.io.vectors.load import ReadOptions, write_vec
from hnn_dist.options import build
from hnn_dist.retrieval import outline
from hnn_dist.retrieval.dry_run import Request, plan
from hnn_dist.retrieval.inputs import FitOptions

CLUSTER = {"threads": 2, "device": "cpu", "memory": 2 * 10**9}


@pytest.fixture(autouse=True)
def _steady_probes(monkeypatch):
    """Each probe runs, and is said to have taken the same time."""
    monkeypatch.setattr(timing, "cpu_seconds", lambda action: (action(), 0.01)[1])
    monkeypatch.setattr(timing, "pace", lambda: 1.0)


def planned(dimensions=(100, 100), words=50_000, request=None, **options):
    sides = [outline.Outline(np.ones((99, each), np.float32), words) for each in dimensions]
    return plan(*sides, build(FitOptions, CLUSTER | options), request or Request())


def test_long_lists_need_room():
    short, long = (planned(request=Request(k))["blocks"] for k in (10, 2000))
    assert int(long.split()[0]) > int(short.split()[0])
    with pytest.raises(InputError, match="too small"):
        planned(request=Request(50_000), approximate=True, memory=10**8)


def test_unequal_dimensions_count_as_the_larger():
    assert "80 dimensions" in planned((50, 80), metric="sqeuclidean")["matrix"]


def test_the_time_follows_what_is_asked():
    usual = planned()["seconds"]
    assert usual.pop("total") == pytest.approx(sum(usual.values()))
    assert list(usual) == ["startup", "load", "align", "solve", "search", "write"]
    assert planned(aligned=True)["seconds"]["align"] < usual["align"] / 3
    whole, few = (planned(method="nn", request=Request(queries=q))["seconds"] for q in (None, 9))
    assert whole["solve"] == few["search"] == 0 < whole["search"]
    assert planned(request=Request(rivals=("nn", "isf")))["seconds"]["solve"] > usual["solve"]
    exact, rough = (planned(words=500_000, approximate=a)["seconds"] for a in (False, True))
    assert exact["solve"] > 50 * usual["solve"] and rough["solve"] < exact["solve"] / 5


@pytest.mark.parametrize("kind", ["vec", "glove.gz", "cut", "npy", "f32", "parquet"])
def test_a_large_file_is_sized_from_its_head(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(outline, "LARGE_BYTES", 0)
    monkeypatch.setattr(outline, "_ROWS", 100)
    monkeypatch.setattr(outline, "_SAMPLE_BYTES", 2 << 20)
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
    found = outline.outline(path, options, None)
    assert found.words == pytest.approx(len(rows), rel=0.2)
    assert found.sample == pytest.approx(rows[:100], abs=1e-3)
    assert not (tmp_path / "cache").exists()


@pytest.fixture(scope="module")
def counted(tmp_path_factory, runtime):
    """A compressed corpus of Zipf's words, and its real matrix."""
    folder = tmp_path_factory.mktemp("corpus")
    lines = np.random.default_rng(0).zipf(1.25, (50_000, 12))
    text = "".join(" ".join(f"word{n:x}" for n in line) + "\n" for line in lines.tolist())
    (folder / "en.xz").write_bytes(lzma.compress(text.encode(), preset=0))
    matrix = count_corpora(runtime, [Source("en", "en", [text])], CountingOptions(), folder).rows
    return [Labelled("en", (folder / "en.xz",))], matrix.width, matrix.row_sizes.sum()


@pytest.mark.parametrize(("sample", "within"), [(1, 0.3), (10**8, 0)])
def test_a_corpus_is_sized_from_its_head(counted, monkeypatch, sample, within):
    corpora, words, nonzeros = counted
    monkeypatch.setattr(sampling, "_SAMPLE_CHARACTERS", sample)
    problem = embedding.estimate(corpora, CountingOptions())
    assert (problem.shape[0], problem.nonzeros) == pytest.approx((words, nonzeros), rel=within)


def test_an_embedding_has_a_time_for_each_stage():
    def seconds(**options):
        problem = embedding.Problem((40_000,) * 2, 10**7, False, (20_000,) * 2, 1.0, 4.0)
        where = ClusterOptions(**CLUSTER)
        return embedding.describe(problem, build(EmbeddingOptions, options), where)["seconds"]

    usual, grown = seconds(), seconds(grow=2)
    assert list(usual) == ["startup", "load", "count", "svd", "write", "total"]
    assert seconds(rank=50)["svd"] < usual["svd"] / 2
    assert grown["svd"] > usual["svd"] and grown["grow"] > 0
