"""``compare``, and the commands that must agree with it."""

import json

import numpy as np
import pytest

from hnn_dist.io.vectors.word2vec import write_vec
from tests import oracles

SIZE = 150
EXACT = ["--normalize", "none", "--epsilon", "0.05", "--balance", "1", "--csls-k", "10"]


def report(folder):
    return json.loads((folder / "report.json").read_text())


@pytest.fixture
def spaces(tmp_path, monkeypatch):
    """Three noisy copies of one cloud, in which word i translates word i."""
    monkeypatch.chdir(tmp_path)
    cloud, rng = oracles.clouds(SIZE, 1)[0], np.random.default_rng(1)
    spaces = {
        name: cloud + rng.normal(0, 0.6, cloud.shape).astype("f") for name in ("en", "de", "fr")
    }
    for a, rows in spaces.items():
        write_vec(tmp_path / f"{a}.vec", [f"<{a}>x{i}" for i in range(SIZE)], rows)
        for b in spaces:
            lines = [f"<{a}>x{i} <{b}>x{i}\n" for i in range(SIZE)]
            (tmp_path / f"{a}-{b}.train").write_text("".join(lines[:40]))
            (tmp_path / f"{a}-{b}.test").write_text("".join(lines[30:]))
    return spaces


def test_all_four_methods_match_dense_float64(cli, spaces, tmp_path):
    outcome = cli(
        "compare",
        "en.vec",
        "de.vec",
        "--aligned",
        "--test",
        "en-de.test",
        *EXACT,
        "--tol",
        "1e-5",
        "--hub-k",
        "3",
        "--out",
        "out",
    )
    assert outcome.code == 0, outcome.err
    found, d = report(tmp_path / "out"), oracles.distances(spaces["en"], spaces["de"])
    right, n_k = {}, {}
    for method, result in found["methods"].items():
        top = np.argsort(d - oracles.bias(d, method, 0.05), axis=1)
        right[method] = (top[:, 0] == np.arange(SIZE))[30:]
        n_k[method] = np.bincount(top[:, :3].ravel(), minlength=SIZE)
        assert result["precision"]["1"] == pytest.approx(100 * right[method].mean())
        assert result["hubness"]["largest"] == n_k[method].max()
        assert f"{result['precision']['1']:.2f}" in outcome.out
    assert list(right) == ["nn", "isf", "csls", "hnn"]
    for test in found["tests"]:
        assert test["wins"] == np.sum(right[test["method"]] & ~right[test["against"]])
    worst = n_k["nn"].argmax()
    assert found["hubs"][0]["occurrences"] == {name: each[worst] for name, each in n_k.items()}
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert f"&lt;de&gt;x{worst}<" in page
    assert "<de>" not in page


def test_a_tiny_vocabulary_needs_no_test_dictionary(cli, spaces, tmp_path):
    assert cli("compare", "en.vec", "de.vec", "--aligned", "--max-words", 2, "--out", "o").code == 0
    found = report(tmp_path / "o")
    assert (found["tests"], found["methods"]["hnn"]["hubness"]["k"]) == ([], 2)
    assert "leave --method out" in cli("compare", "a", "b", "--method", "nn", "--out", "o").err


@pytest.mark.parametrize("extra", [[], ["--marginals", "rank"]])
@pytest.mark.slow
def test_each_method_is_what_translate_would_run(cli, spaces, tmp_path, extra):
    inputs = "en.vec", "de.vec", "--train", "en-de.train", "--test", "en-de.test"
    inputs += "--mapping", "procrustes"
    assert cli("compare", *inputs, *extra, "--out", "all").code == 0
    compared = report(tmp_path / "all")
    for method, result in compared["methods"].items():
        own = extra if method == "hnn" else []
        assert cli("translate", *inputs, *own, "--method", method, "--out", method).code == 0
        alone = report(tmp_path / method)
        assert (alone["precision"], alone["hubness"]) == (result["precision"], result["hubness"])
        assert alone["samples"][0]["source"].replace("<", "&lt;").replace(">", "&gt;") in (
            tmp_path / method / "report.html"
        ).read_text(encoding="utf-8")

    lexicons = [f"{method}/lexicon.tsv" for method in compared["methods"]]
    assert cli("evaluate", "lexicon", *lexicons, *inputs[2:6], "--out", "scores").code == 0
    scores = report(tmp_path / "scores")
    assert (scores["tests"], scores["bands"]) == (compared["tests"], compared["bands"])
    assert cli("evaluate", "hubness", *lexicons, "--target", "de.vec", "--out", "hubs").code == 0
    hubs = report(tmp_path / "hubs")
    assert hubs["hubs"] == compared["hubs"]
    assert hubs["lists"]["hnn"] == compared["methods"]["hnn"]["hubness"]


GRID = [
    *("paper", "grid", "--train", "{pair}.train", "--test", "{pair}.test", "--out", "grid"),
    *(f"--vectors={name}={name}.vec" for name in ("en", "de", "fr")),
    *("--preset", "paper", "--epsilon", "0.1"),
]
