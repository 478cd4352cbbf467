import json

import numpy as np
import pytest

from hnn_dist.io.vectors.load import write_vec
from jobs.benchmarks import accuracy
from tests.languages import languages


@pytest.fixture
def command(tmp_path):
    data = languages(400, 16, stretch=0.6)
    names = [f"name{i}" if i % 5 == 0 else f"a{i}" for i in range(400)]
    partners = [name.replace("a", "b") if name[0] == "a" else name for name in names]
    write_vec(tmp_path / "aa.vec", names, data.x)
    write_vec(tmp_path / "bb.vec", partners, data.y[data.truth])
    lines = [f"{a} {b}\n" for a, b in zip(names, partners, strict=True)]
    (tmp_path / "aa-bb.0-5000.txt").write_text("".join(lines[:150]))
    (tmp_path / "aa-bb.txt").write_text("".join(lines))
    folders = "--vectors", tmp_path, "--dictionaries", tmp_path, "--out", tmp_path / "out"
    return "bench", "accuracy", *folders, "--pair", "aa-bb"


def test_the_benchmark_scores_unseen_words_and_resumes(cli, command, tmp_path, monkeypatch):
    assert "run this again" in cli(*command, "--stop-after", 1e-9).out
    first = cli(*command)
    tables = json.loads((tmp_path / "out" / "accuracy.json").read_text())["tables"]
    row = tables["P@1 on the development pairs"][0]
    assert row["Words"] == 250
    assert min(row["HNN"], row["VecMap"]) > row["Procrustes + CSLS"]
    assert len(tables["What each part adds to HNN"]) == len(accuracy.ABLATION) + 1

    monkeypatch.delattr(accuracy, "run_variant")
    assert cli(*command).out == first.out


def test_a_missing_file_is_named_before_any_run(cli, command):
    outcome = cli(*command, "--other-pair", "aa-cc")
    assert outcome.code == 2
    assert "cc.vec" in outcome.err


def test_mining_sets_no_match_beside_the_ratio_margin(cli, tmp_path):
    data = languages(600, 48, rotate=False, noise=0.6)
    for name, rows in ("x", data.x), ("y", data.y[data.truth]):
        np.save(tmp_path / name, rows)
    files = tmp_path / "x.npy", tmp_path / "y.npy", "--out", tmp_path
    assert cli("bench", "mining", *files, "--share", 0.2, "--draws", 1).code == 0
    ((row,),) = json.loads((tmp_path / "mining.json").read_text())["tables"].values()
    assert row["mutual NN"] < 70 < row["no labels"] <= row["ours, best"]
    assert row["ratio margin, best"] > 90
