"""``embed`` on workers that cannot see the driver's files."""

import gzip
import json
import os
import signal
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

import hnn_dist
from hnn_dist.cluster import communicator
from hnn_dist.embedding.svd import writing
from hnn_dist.embedding.svd.bidiagonal import Bidiagonalization
from hnn_dist.embedding.svd.solver import Manifest
from hnn_dist.embedding.text import counts
from hnn_dist.io import corpus, streams
from hnn_dist.io.stored.checkpoint import Checkpoint
from jobs.benchmarks.text import Topics
from tests.cluster.blind import blind_cluster

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def apart(tmp_path_factory):
    """A client of three workers, and a folder that is hidden from them."""
    hidden = tmp_path_factory.mktemp("hidden")
    with blind_cluster(hidden, workers=3) as client:
        yield client, hidden


@pytest.fixture
def embed(apart, cli, monkeypatch, tmp_path):
    """Runs the command in a hidden folder, on the workers or, for the reference, with none."""
    client, hidden = apart
    (hidden / tmp_path.name).mkdir()
    monkeypatch.chdir(hidden / tmp_path.name)
    assert not any(client.run(os.path.exists, Path.cwd()).values())
    monkeypatch.setattr(communicator, "CHUNK_BYTES", 200_000)
    model = Topics(300, 20)
    for number, name in enumerate("ab"):
        Path(name).write_text("".join(model.text(number, 12_000)))
    pairs = list(zip(*(model.spellings(n).astype(str)[::3] for n in (0, 1)), strict=True))
    Path("pairs").write_text("\n".join(map(" ".join, pairs)))

    def run(arguments, out, code=0):
        where = "--scheduler", client.scheduler.address, "--min-workers", 2
        where = ("--threads", 1) if out == "reference" else where
        outcome = cli("embed", *arguments.split(), "--tol", 1e-8, "--out", out, *where)
        assert outcome.code == code, outcome.err
        return outcome.err

    return run


def assert_like_the_reference(out):
    ours, theirs = hnn_dist.load(out), hnn_dist.load("reference")
    assert (ours.words, ours.induced) == (theirs.words, theirs.induced)
    assert ours.report["nonzeros"] == theirs.report["nonzeros"]
    for name in ours:
        np.testing.assert_allclose(ours.vectors(name), theirs.vectors(name), atol=2e-3)
    for name in "USV" if ours.decomposition else ():
        found, expected = (getattr(each.decomposition, name) for each in (ours, theirs))
        np.testing.assert_allclose(found, expected, atol=1e-5)
    return ours


def write_in_small_bands():
    writing._ROWS_A_BATCH = 7


@pytest.mark.parametrize("preset", ["", " --preset paper"])
def test_all_kinds_of_input_give_what_a_shared_disk_does(embed, apart, monkeypatch, preset):
    apart[0].run(write_in_small_bands)
    monkeypatch.setattr(corpus, "PIECE_BYTES", 1)
    monkeypatch.setattr(counts, "PIECE_BYTES", 1 << 60)  # one piece a turn
    Path("more").write_bytes(gzip.compress(Path("a").read_bytes()[:9000]))
    Path("both").write_text(Path("pairs").read_text().replace(" ", "\t"))
    job = "--corpus a=a --corpus a=more --corpus b=b --parallel a-b=both --rank 9 --grow 1"
    job += preset
    embed(job, "reference")
    embed(job, "out")
    space = assert_like_the_reference("out")
    header, *lines = map(str.split, Path("out/b.vec").read_text().splitlines())
    assert (header, [line[0] for line in lines]) == ([str(len(lines)), "9"], space.words["b"])
    np.testing.assert_allclose(np.array(lines)[:, 1:].astype(float), space.vectors("b"), rtol=1e-6)


def test_the_workers_read_urls_and_the_driver_writes_to_one(embed, monkeypatch, tmp_path):
    monkeypatch.setattr(streams, "MIN_RANGE_BYTES", 8_000)
    a, b = (Path(name).read_text().splitlines() for name in "ab")
    (tmp_path / "text").write_bytes("\r\n".join(["\ufeffIŞIK ışık"] * 400 + a[:300]).encode())
    (tmp_path / "json").write_text("".join(json.dumps({"text": line}) + "\n" for line in a[300:]))
    (tmp_path / "parts").mkdir()
    pq.write_table(pa.table({"text": b}), tmp_path / "parts/0.parquet", row_group_size=100)
    job = "--corpus a={0}/text --corpus a={0}/json --corpus b={0}/parts --dictionary a-b=pairs"
    embed(job.format(tmp_path) + " --rank 9", "reference")
    monkeypatch.delattr(counts, "write_pieces")
    embed(job.format(f"local://{tmp_path}") + " --rank 9", out := f"memory://{tmp_path.name}")
    assert "ışık" in assert_like_the_reference(out).words["a"]


def test_the_driver_reads_a_url_that_the_workers_cannot(embed, tmp_path):
    (tmp_path / "odd").write_text('{"text": "a"}\n' * 3 + "no JSON\n")
    assert "odd, line 4: JSON" in embed(f"--corpus a=local://{tmp_path}/odd", "out", code=2)
    assert "a worker cannot" in embed(f"--corpus a=local://{Path.cwd()}/a --rank 2", "out")


def test_a_matrix_resumes_from_the_pieces_that_the_driver_kept(embed, monkeypatch):
    sparse.save_npz("x.npz", sparse.random_array((500, 600), density=0.05, rng=0).tocsr())
    embed(job := "--matrix x.npz --rank 4", "reference")
    save = Checkpoint.save

    def save_and_stop(checkpoint, state):
        save(checkpoint, state)
        if isinstance(state, Manifest):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", save_and_stop)
        embed(job, "out", code=130)
    embed(job, "out")
    assert assert_like_the_reference("out").report["resumed"]


def test_from_python(apart, monkeypatch):
    client, hidden = apart
    monkeypatch.setattr(tempfile, "tempdir", str(hidden))
    text = {"en": "".join(Topics(100, 5).text(0, 5000)).splitlines()}
    ours, theirs = (hnn_dist.embed(text, rank=4, **w) for w in ({"client": client}, {"threads": 1}))
    np.testing.assert_allclose(ours.vectors("en"), theirs.vectors("en"), atol=1e-4)


def die_while_counting():
    counts._count = lambda *arguments, **options: os.kill(os.getpid(), signal.SIGKILL)


def die_after_a_restart():
    extend = Bidiagonalization.extend

    def extend_or_die(bases):
        if bases.restarts:
            time.sleep(1)  # for the driver to take the other piece
            os.kill(os.getpid(), signal.SIGKILL)
        extend(bases)

    Bidiagonalization.extend = extend_or_die


def test_workers_that_are_lost_while_counting_and_solving_are_refilled(embed, apart):
    """It comes last, since the workers stay lost."""
    client, job = apart[0], "--corpus a=a --corpus b=b --dictionary a-b=pairs --rank 30"
    embed(job, "reference")
    for address, fate in zip(
        client.nthreads(), (die_while_counting, die_after_a_restart), strict=False
    ):
        client.run(fate, workers=[address])
    said = embed(job, "out")
    assert said.count("has left") == 2
    assert "goes on from its last checkpoint" in said
    assert_like_the_reference("out")
