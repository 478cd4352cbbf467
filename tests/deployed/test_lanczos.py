"""Lanczos on real worker processes."""

import os
import shutil
import signal
import time
from pathlib import Path
from threading import get_ident

import numpy as np
import pytest
from scipy import sparse

import hnn_dist
from hnn_dist.cli.entry import run
from hnn_dist.cluster.connect import connect
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.embedding.svd.bidiagonal import Bidiagonalization
from hnn_dist.embedding.svd.solver import Manifest
from hnn_dist.io.stored.checkpoint import Checkpoint
from jobs.benchmarks.text import Topics
from tests.keys import flags_to_join

pytestmark = pytest.mark.slow


def joining(runtime, workers):
    return *flags_to_join(runtime.client), "--min-workers", workers, "--max-workers", workers


def tasks_so_far(dask_scheduler):
    return sum(each.state_counts["processing"] for each in dask_scheduler.task_prefixes.values())


def test_tasks_do_not_grow_with_the_steps(embedding, three_workers, cli, tmp_path):
    tasks, steps = [], []
    for rank in (4, 60):
        before = three_workers.client.run_on_scheduler(tasks_so_far)
        more = "--rank", rank, *joining(three_workers, 2)
        assert cli(*embedding.arguments(tmp_path, *more)).code == 0
        tasks.append(three_workers.client.run_on_scheduler(tasks_so_far) - before)
        steps.append(embedding.report(tmp_path)["team"]["steps"])
    assert steps[1] > steps[0]
    assert 2 <= tasks[0] == tasks[1] <= 60


def test_a_small_matrix_gets_one_worker_unless_more_are_stated(
    embedding, three_workers, cli, tmp_path
):
    for more, workers in ((joining(three_workers, 3), 3), (flags_to_join(three_workers.client), 1)):
        outcome = cli(*embedding.arguments(tmp_path, *more))
        embedding.check(tmp_path)
        assert embedding.report(tmp_path)["team"]["workers"] == workers
        assert ("uses 1 of the 3 workers" in outcome.err) == (workers == 1)


def test_three_workers_grow_and_write_what_one_does(three_workers, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = Topics(300, 20)
    for number, name in enumerate("ab"):
        Path(name).write_text("".join(model.text(number, 30_000)))
    pairs = zip(*(model.spellings(number).astype(str)[::3] for number in (0, 1)), strict=True)
    Path("pairs").write_text("\n".join(map(" ".join, pairs)))
    job = "embed --corpus a=a --corpus b=b --dictionary a-b=pairs --rank 9 --power 1 --grow 1"
    job += " --preset paper"
    for n in (1, 3):
        assert cli(*job.split(), "--tol", 1e-6, "--out", n, *joining(three_workers, n)).code == 0
    one, three = hnn_dist.load("1"), hnn_dist.load("3")
    assert three.induced == one.induced
    np.testing.assert_allclose(three.decomposition.V, one.decomposition.V, atol=1e-4)
    for name in "ab":
        header, *lines = map(str.split, Path(f"3/{name}.vec").read_text().splitlines())
        assert header == [str(len(lines)), "9"]
        assert [line[0] for line in lines] == one.words[name]
        written = np.array([line[1:] for line in lines], float)
        np.testing.assert_allclose(written, three.vectors(name), rtol=1e-6)
        np.testing.assert_allclose(written, one.vectors(name), atol=1e-2)


def test_the_driver_writes_for_workers_that_may_only_read(embedding, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("hnn_dist.cluster.runtime._can_write", lambda path: False)
    writers, original = set(), Checkpoint.save

    def save(checkpoint, state):
        writers.add(get_ident())
        original(checkpoint, state)

    monkeypatch.setattr(Checkpoint, "save", save)
    assert cli(*embedding.arguments(tmp_path)).code == 0
    embedding.check(tmp_path)
    assert writers == {get_ident()}


@pytest.fixture(scope="module")
def interrupted(embedding, three_workers, tmp_path_factory):
    """The folder of a run on two workers, at its first checkpoint."""
    out, kept = tmp_path_factory.mktemp("out"), tmp_path_factory.mktemp("kept")
    save = Checkpoint.save

    def save_then_copy(checkpoint, state):
        save(checkpoint, state)
        if isinstance(state, Manifest) and not any(kept.iterdir()):
            folder = kept / checkpoint.path.parent.relative_to(out)
            (pieces,) = checkpoint.path.parent.glob(f"*/{state.name}")
            shutil.copytree(pieces, folder / pieces.parent.name / pieces.name)
            shutil.copy(checkpoint.path, folder)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Checkpoint, "save", save_then_copy)
        assert run(embedding.arguments(out, *joining(three_workers, 2))) == 0
    return kept


@pytest.mark.parametrize("workers", [1, 3])
def test_another_number_of_workers_resumes(
    embedding, interrupted, three_workers, cli, tmp_path, workers
):
    shutil.copytree(interrupted, tmp_path, dirs_exist_ok=True)
    assert cli(*embedding.arguments(tmp_path, *joining(three_workers, workers))).code == 0
    embedding.check(tmp_path)
    report, whole = embedding.report(tmp_path), embedding.report()
    assert (report["resumed"], report["products"]) == (True, whole["products"])
    assert report["team"]["steps"] < whole["team"]["steps"]


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("damage", [flip_a_bit, Path.unlink])
def test_one_damaged_piece_sends_all_workers_to_the_start(
    embedding, interrupted, three_workers, cli, tmp_path, damage
):
    shutil.copytree(interrupted, tmp_path, dirs_exist_ok=True)
    damage(*tmp_path.rglob("worker1.*"))
    outcome = cli(*embedding.arguments(tmp_path, *joining(three_workers, 2)))
    assert "ignoring the damaged checkpoint" in outcome.err
    embedding.check(tmp_path)
    assert not embedding.report(tmp_path)["resumed"]


def die_after_a_restart():
    extend = Bidiagonalization.extend

    def extend_or_die(bases):
        if bases.restarts:
            time.sleep(0.5)  # for the news of its piece to leave
            os.kill(os.getpid(), signal.SIGKILL)
        extend(bases)

    Bidiagonalization.extend = extend_or_die


@pytest.fixture(scope="module")
def mortal():
    with connect(ClusterOptions(workers=2, threads=1, device="cpu")) as runtime:
        yield runtime


def doom(runtime, victims):
    runtime.client.wait_for_workers(2, timeout=60)
    runtime.client.run(die_after_a_restart, workers=sorted(runtime.client.nthreads())[:victims])


@pytest.mark.parametrize("victims", [1, 2], ids=["one worker", "every worker"])
def test_a_new_attempt_goes_on_from_the_checkpoint(embedding, mortal, cli, tmp_path, victims):
    doom(mortal, victims)
    outcome = cli(*embedding.arguments(tmp_path, *joining(mortal, 2)))
    assert "goes on from its last checkpoint" in outcome.err
    embedding.check(tmp_path)
    assert embedding.report(tmp_path)["team"]["steps"] < embedding.report()["team"]["steps"]


def test_decompose_survives_a_lost_worker_with_no_disk(mortal, caplog):
    X = sparse.random_array((500, 600), density=0.05, rng=0)
    doom(mortal, 1)
    result = hnn_dist.decompose(X, rank=20, tol=1e-8, client=mortal.client, min_workers=2)
    assert "goes on from the start" in caplog.text
    np.testing.assert_allclose(result.U * result.S, X @ result.V, atol=1e-7)
    np.testing.assert_allclose(result.S, np.linalg.svd(X.toarray(), compute_uv=False)[:20])
