import json
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from gensim.models import KeyedVectors
from scipy.spatial.distance import cdist

import hnn_dist
from jobs.papers import grid, mixture, triples

CONFIGS = Path(__file__).parents[2] / "configs" / "papers"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_the_mixture_follows_algorithm_1_as_the_paper_writes_it(script):
    table, curve, _ = script(mixture, "--classes 200 --dimension 30 --noise 0.16 --iterations 7")
    kernel = np.exp(-cdist(*mixture.draw_mixture(200, 30, 0.16, 7), "sqeuclidean") / 0.1)
    plan, precision = kernel, []
    for _ in range(8):
        precision.append(100 * np.mean(plan.argmax(axis=1) == np.arange(200)))
        plan = plan / plan.sum(axis=0)
        plan = plan / plan.sum(axis=1, keepdims=True)
    nn, isf, primal, dual = (row["P@1"] for row in table)
    assert [nn, isf, primal] == pytest.approx([precision[0], precision[1], precision[7]])
    assert dual == pytest.approx(primal, abs=2)
    assert [row["P@1"] for row in curve] == pytest.approx([precision[i] for i in (1, 2, 3, 5, 7)])
    found = json.loads(Path("out/results.json").read_text())["log_normalizers"]["isf"]
    expected = np.log(kernel.sum(axis=0))
    np.testing.assert_allclose(found, (expected - expected.mean())[:100], atol=1e-3)
    assert "Published" not in table[0]
    assert all(Path(f"out/figure{number}.svg").exists() for number in (1, 2, 3))


@pytest.mark.slow
def test_the_default_draw_gives_the_published_precision_of_nn():
    x, y = mixture.draw_mixture(*map(mixture.PAPER.get, ("classes", "dimension", "noise", "seed")))
    halves = (y * y).sum(axis=1) / 2
    nearest = np.concatenate([(rows @ y.T - halves).argmax(axis=1) for rows in np.split(x, 10)])
    assert np.sum(nearest == np.arange(10_000)) == 5171


@pytest.mark.slow
def test_the_grid_gathers_the_reports_of_compare(script):
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(60, 4))
    for name in ("en", "es"):
        rows = shared + 0.1 * rng.normal(size=shared.shape)
        Path(name).write_text(
            "".join(f"w{i} {' '.join(map(str, r))}\n" for i, r in enumerate(rows))
        )
    for name, words in {"es-en.train": range(40), "es-en.test": range(40, 60)}.items():
        Path(name).write_text("".join(f"w{i} w{i}\n" for i in words))
    line = "--vectors en=en --vectors es=es --train {pair}.train --test {pair}.test --pair es-en"
    (row, mean), published, _, hubs = script(grid, f"{line} --preset paper --published table2")
    report = json.loads(Path("out/es-en/report.json").read_text())
    assert report["settings"]["preset"] == "paper"
    assert (row["Words"], mean["HNN"]) == (20, report["methods"]["hnn"]["precision"]["1"])
    assert (published[0]["NN"], len(hubs)) == (77.40, 10)


@pytest.mark.slow
def test_hidden_verbs_are_translated_through_their_nouns(script):
    rng = np.random.default_rng(0)
    clauses = [(s, v, o) for v in range(12) for s, o in rng.integers(25, size=(6, 2))]
    for name in ("en", "es"):
        Path(name).write_text("".join(f"{name}_{s} {name}v{v} {name}_{o}\n" for s, v, o in clauses))
    Path("pairs").write_text("".join(f"en{k}{i} es{k}{i}\n" for k in "_v" for i in range(25)))
    line = "--triples en=en --triples es=es --dictionary en-es=pairs"
    with pytest.raises(hnn_dist.InputError, match="rank must be at most 24"):
        script(triples, f"{line} --rank 30")
    _, samples, _, (held_out, _) = script(triples, f"{line} --rank 12")
    assert all(row["Nearest"].startswith(f"{row['Dictionary']},") for row in samples)
    assert (held_out["Verbs"], held_out["P@1"]) == (4, 100)
    english, spanish = (
        KeyedVectors.load_word2vec_format(f"out/verb.{n}.vec") for n in ("en", "es")
    )
    np.testing.assert_allclose(english["env3"], spanish["esv3"], atol=1e-6)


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


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.args")), ids=lambda path: path.stem)
def test_every_file_of_arguments_is_accepted_by_its_script(path):
    name = path.read_text().partition("python -m ")[2].split()[0]
    module = import_module(f"{name}.__main__" if name.endswith("parsing") else name)
    with pytest.raises(FileNotFoundError, match="data/"):
        module.main([f"@{path}"])
