"""The benchmarks of retrieval, at toy size."""

import json

import pytest

from hnn_dist.cli.entry import run
from hnn_dist.studies.bench import retrieval, runs


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("languages")
    assert run(["generate", "--words", "600", "--dimension", "16", "--out", str(folder)]) == 0
    return folder


@pytest.fixture
def pair(data):
    return data / "source.h5", data / "target.h5", "--train", data / "train.txt"


def tables(path):
    return list(json.loads(path.read_text())["tables"].values())


def test_the_peers_solve_the_same_problem(cli, pair, tmp_path, monkeypatch):
    monkeypatch.setattr(retrieval, "BUDGETS", (30 * 10**6,))
    assert cli("bench", "retrieval", *pair, "--repeats", 1, "--out", tmp_path).code == 0
    _, solves, searches, (memory,) = tables(tmp_path / "retrieval.json")
    assert max(row["error"] for row in solves) < 1.1e-3
    assert [row["same top 1 %"] for row in searches[1:]] == [100, 100]
    assert memory["traced MB"] < memory["--memory MB"]


def test_approximate_is_set_beside_exact(cli, data, pair, tmp_path):
    options = "--test", data / "test.txt", "--method", "nn", "--out", tmp_path
    assert cli("bench", "large", *pair, *options).code == 0
    ((exact, approximate),) = tables(tmp_path / "large.json")
    assert approximate["P@1"] == exact["P@1"] > 0
    assert approximate["same as exact run %"] == 100


def test_a_timed_job_never_reports_an_earlier_run(pair, tmp_path):
    arguments = *pair, "--method", "nn", "--mapping", "procrustes"
    first = runs.run_translate(tmp_path, *arguments)
    (tmp_path / "lexicon.tsv").unlink()
    again = runs.run_translate(tmp_path, *arguments)
    assert again["seconds"] != first["seconds"]
    assert (tmp_path / "lexicon.tsv").exists()


def test_synthetic_jobs_are_set_beside_an_exact_pass(cli, tmp_path):
    assert cli("bench", "million", "--words", 1000, "--out", tmp_path).code == 0
    ((row,),) = tables(tmp_path / "million.json")
    assert row["agreement %"] == 100
    assert row["exact pass s"] > 0
