"""The benchmarks of retrieval, at toy size."""

import json

import numpy as np
import pytest

from hnn_dist.cli.entry import run
from jobs.benchmarks import large_peers, million, retrieval


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("languages")
    assert run(["generate", "--words", "600", "--dimension", "16", "--out", str(folder)]) == 0
    return folder


def tables(path):
    return list(json.loads(path.read_text())["tables"].values())


def test_the_peers_solve_the_same_problem(cli, data, tmp_path, monkeypatch):
    pair = data / "source.h5", data / "target.h5", "--train", data / "train.txt"
    monkeypatch.setattr(retrieval, "BUDGETS", (30 * 10**6,))
    assert cli("bench", "retrieval", *pair, "--repeats", 1, "--out", tmp_path).code == 0
    _, solves, searches, (memory,) = tables(tmp_path / "retrieval.json")
    assert max(row["error"] for row in solves) < 1.1e-3
    assert [row["same top 1 %"] for row in searches[1:]] == [100, 100]
    assert memory["traced MB"] < memory["--memory MB"]


def test_approximate_is_set_beside_exact_whatever_an_earlier_run_left(cli, data, tmp_path):
    (tmp_path / "nn-exact").mkdir()
    earlier = {"command": "translate", "seconds": dict.fromkeys(("solve", "search", "total"), -1)}
    (tmp_path / "nn-exact" / "report.json").write_text(json.dumps({"format_version": 1} | earlier))
    options = ["--method", "nn", "--out", tmp_path, "--encoding", "utf-16-le"]
    for name in ("train", "test"):
        (tmp_path / name).write_bytes((data / f"{name}.txt").read_text().encode("utf-16-le"))
        options += [f"--{name}", tmp_path / name]
    assert cli("bench", "large", data / "source.h5", data / "target.h5", *options).code == 0
    (exact, approximate), (_, *peers) = tables(tmp_path / "large.json")
    assert peers[0]["search"].startswith("FAISS IVF15,PQ8x4fs,RFlat")
    assert min(peer["same as exact run %"] for peer in peers) > 95
    assert exact["total s"] > 0
    assert approximate["P@1"] == exact["P@1"] > 0
    assert approximate["same as exact run %"] == 100


def test_a_peer_that_is_not_installed_is_left_out(monkeypatch, caplog):
    monkeypatch.setattr(large_peers, "find_spec", lambda module: None)
    assert not list(large_peers.race(np.eye(3), np.eye(3)))
    assert "pip install scann" in caplog.text


def test_the_skewness_is_named_after_the_depth_that_was_counted(tmp_path, monkeypatch):
    report = {"hubness": {"k": 5, "sources": 9, "skewness": 2.0}, "passes": 3}
    monkeypatch.setattr(million, "run_translate", lambda *_: report)
    assert million._hardness(tmp_path, "source", "target", "seed")["NN's N_5 skewness"] == 2


def test_synthetic_jobs_are_set_beside_an_exact_pass(cli, tmp_path):
    assert (
        cli("bench", "million", "--words", 1000, "--encoding", "utf-16", "--out", tmp_path).code
        == 0
    )
    ((row,),) = tables(tmp_path / "million.json")
    assert 99.5 < row["agreement %"] <= 100  # the bias is an estimate, however small the job
    assert row["exact pass s"] > 0


def test_the_driver_is_alone_only_while_no_task_runs(cli, tmp_path):
    arguments = "--measure", "driver-time", "--words", 1000, "--out", tmp_path
    assert cli("bench", "million", *arguments).code == 0
    (rows,) = tables(tmp_path / "driver-time.json")
    stages = {row["stage"]: (row["driver alone s"], row["wall s"]) for row in rows}
    assert 0 < stages["align"][0] < stages["align"][1]
    assert stages["write"][0] == stages["write"][1] > 0
