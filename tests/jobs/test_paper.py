import json
from pathlib import Path

import numpy as np
import pytest
from gensim.models import KeyedVectors

from hnn_dist.cli.parser import command_module
from hnn_dist.cli.run import resolve
from hnn_dist.options import build
from jobs.papers.mixture import Options, draw_mixture
from tests import oracles

CONFIGS = sorted((Path(__file__).parents[2] / "configs" / "papers").glob("*.yaml"))


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def report():
    return json.loads(Path("out/report.json").read_text())


def test_the_mixture_follows_algorithm_1_as_the_paper_writes_it(cli):
    sizes = {"classes": 200, "dimension": 30, "noise": 0.16, "iterations": 30}
    outcome = cli("paper", "mixture", *(f"--{k}={v}" for k, v in sizes.items()), "--out", "out")
    assert outcome.code == 0, outcome.err
    kernel = np.exp(-oracles.distances(*draw_mixture(Options(**sizes)), "sqeuclidean") / 0.1)
    plan, precision = kernel, []
    for _ in range(31):
        precision.append(100 * np.mean(plan.argmax(axis=1) == np.arange(200)))
        plan = plan / plan.sum(axis=0)
        plan = plan / plan.sum(axis=1, keepdims=True)
    found = report()
    first = {name: each["precision"]["1"] for name, each in found["methods"].items()}
    expected = {"nn": precision[0], "isf": precision[1], "primal": precision[30]}
    assert first == pytest.approx(expected | {"dual": pytest.approx(precision[30], abs=1)})
    for step, each in found["iterations"].items():
        assert each["1"] == pytest.approx(precision[int(step)])
    normalizers = oracles.centred(np.log(kernel.sum(axis=0)))
    np.testing.assert_allclose(found["normalizers"]["isf"]["first"], normalizers[:100], atol=1e-3)
    assert "Published" not in outcome.out
    assert {"figure1.svg", "figure2.svg", "figure3.svg"} <= set(found["files"])


def test_the_default_draw_gives_the_published_precision_of_nn():
    x, y = draw_mixture(Options())
    halves = (y * y).sum(axis=1) / 2
    nearest = np.concatenate([(rows @ y.T - halves).argmax(axis=1) for rows in np.split(x, 10)])
    assert np.sum(nearest == np.arange(10_000)) == 5171


def test_hidden_verbs_are_translated_through_their_nouns(cli):
    rng = np.random.default_rng(0)
    clauses = [(s, v, o) for v in range(12) for s, o in rng.integers(25, size=(6, 2))]
    for name in ("en", "es"):
        Path(name).write_text("".join(f"{name}_{s} {name}v{v} {name}_{o}\n" for s, v, o in clauses))
    Path("pairs").write_text("".join(f"en{k}{i} es{k}{i}\n" for k in "_v" for i in range(25)))
    command = "paper triples --triples en=en --triples es=es --dictionary en-es=pairs --out out"
    assert cli(*command.split(), "--rank", 12).code == 0
    assert all(each["gold"] == each["found"]["tensor"][:1] for each in report()["samples"])
    held_out = report()["held_out"]
    assert (held_out["words_scored"], held_out["methods"]["tensor"]["precision"]["1"]) == (4, 100)
    english, spanish = (
        KeyedVectors.load_word2vec_format(f"out/verb.{n}.vec") for n in ("en", "es")
    )
    np.testing.assert_allclose(english["env3"], spanish["esv3"], atol=1e-6)
    assert "--rank must be at most 24" in cli(*command.split(), "--rank", 30).err


@pytest.mark.parametrize("links", ["--dictionary=es-en=pairs", "--parallel=en-es=en,es,links"])
def test_projection_takes_a_dictionary_or_alignments(cli, links):
    files = {
        "en.vec": "house 4 0\nhome 0 4\n",
        "es.vec": "casa 1 2 3\ncasas 3 2 1\nperro 1 1 1\n",
        "pairs": "casa house 3\ncasa home 1\n",
        "en": "house\n" * 3 + "my home\n",
        "es": "casa\n" * 4,
        "links": "0-0\n" * 3 + "1-0\n",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    inputs = "--vectors=en=en.vec", "--vectors=es=es.vec", links
    assert cli("baseline", "projection", *inputs, "--out", "out").code == 0
    spanish = KeyedVectors.load_word2vec_format("out/es.vec")
    assert (spanish.index_to_key, spanish.vectors.tolist()) == (["casa", "casas"], [[3, 1]] * 2)
    assert "same dimension" in cli("baseline", "cca", *inputs, "--out", "out").err
    assert "en.vec is an input" in cli("baseline", "projection", *inputs, "--out", ".").err


def test_a_baseline_takes_binary_vectors(cli):
    vectors = KeyedVectors(2)
    vectors.add_vectors(["house", "home"], np.array([[4, 0], [0, 4]]))
    vectors.save_word2vec_format("en.bin", binary=True)
    Path("pairs").write_text("home house\nhouse home\n")
    command = "baseline projection --vectors a=en.bin --vectors b=en.bin --out out --dictionary"
    assert "b: 2 words, 2 linked, 2 written" in cli(*command.split(), "a-b=pairs").out
    assert KeyedVectors.load_word2vec_format("out/b.vec")["house"].tolist() == [0, 4]
    assert "no paraphrases" in cli(*command.split(), "a-a=pairs").err


def test_every_config_is_valid_and_documented():
    manual = (CONFIGS[0].parents[2] / "docs" / "papers.md").read_text(encoding="utf-8")
    outs = [build(command_module(name).Options, given).out for name, given in map(resolve, CONFIGS)]
    assert len(set(outs)) == len(CONFIGS)
    assert [path.name for path in CONFIGS if path.name not in manual] == []
