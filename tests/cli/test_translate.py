import csv
import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.linalg import orthogonal_procrustes
from scipy.stats import ortho_group

import hnn_dist
from hnn_dist.retrieval import engine
from hnn_dist.settings import METHODS
from tests import oracles

PAPER = ("--mapping", "procrustes", "--epsilon", "0.1", "--balance", "1", "--csls-k", "10")
COMMAND = ("translate", "en.vec", "de.vec", "--train", "train.txt", "--out", "out", *PAPER)


def write_vectors(name, prefix, rows):
    lines = (f"{prefix}{i} {' '.join(map(str, row))}\n" for i, row in enumerate(rows))
    Path(name).write_text(f"{len(rows)} {rows.shape[1]}\n{''.join(lines)}")


@pytest.fixture
def pair(tmp_path, monkeypatch):
    """Noisy rotated copies: source e7 translates to target d7."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(120, 8)) + 0.5
    y = (x + 0.5 * rng.normal(size=x.shape)) @ ortho_group.rvs(8, random_state=0)
    write_vectors("en.vec", "e", x)
    write_vectors("de.vec", "d", y)
    Path("train.txt").write_text("".join(f"e{i} d{i}\n" for i in range(40)))
    Path("test.txt").write_text("".join(f"e{i} d{i}\n" for i in range(30, 140)))
    return x, y


def lexicon():
    with Path("out/lexicon.tsv").open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def report():
    return json.loads(Path("out/report.json").read_text())


def normalised(v):
    v = v / np.linalg.norm(v, axis=1, keepdims=True)
    v = v - v.mean(axis=0)
    return v / np.linalg.norm(v, axis=1, keepdims=True)


@pytest.mark.parametrize("method", METHODS)
def test_outputs_match_a_dense_computation(cli, pair, method):
    outcome = cli(*COMMAND, "--test", "test.txt", "--method", method, "--top-k", 3, "--tol", 2e-5)
    assert outcome.code == 0, outcome.err
    x, y = map(normalised, pair)
    d = oracles.distances(x @ orthogonal_procrustes(x[:40], y[:40])[0], y)
    bias = oracles.bias(d, method, 0.1)
    order = np.argsort(d - bias)

    entries = lexicon()
    assert [(e["source"], e["rank"], e["target"]) for e in entries] == [
        (f"e{i}", str(rank + 1), f"d{order[i, rank]}") for i in range(120) for rank in range(3)
    ]
    assert ("probability" in entries[0]) == (method in ("isf", "hnn"))

    facts, hits = report(), order[40:] == np.arange(40, 120)[:, None]
    assert facts["precision"] == pytest.approx(
        {str(k): 100 * hits[:, :k].any(1).mean() for k in (1, 5, 10)}
    )
    assert facts["coverage"] == 0.8  # 10 test words are seeds, and 20 of the others have no vector
    assert f"P@1 {facts['precision']['1']:.2f}" in outcome.out
    seconds = facts["seconds"]
    assert sum(seconds.values()) == pytest.approx(2 * seconds["total"], abs=0.01)
    with h5py.File("out/model.h5") as model:
        assert model.attrs["format_version"] == 1
        np.testing.assert_allclose(
            oracles.centred(model["bias"][:]), oracles.centred(bias), atol=1e-4
        )
    np.testing.assert_array_equal(
        hnn_dist.load("out").search(pair[0][:5], k=3).indices, order[:5, :3]
    )


def test_only_the_listed_words_are_written_but_all_are_scored(cli, pair):
    cli(*COMMAND, "--test", "test.txt")
    whole, precision = lexicon(), report()["precision"]
    Path("words.txt").write_text("e77\nunknown\nE5\ne77\n")
    outcome = cli(*COMMAND, "--test", "test.txt", "--words", "words.txt")
    assert lexicon() == whole[770:780] + whole[50:60]
    assert report()["precision"] == precision
    assert "'unknown'" in outcome.err


def test_aligned_arrays_are_not_mapped(cli, pair):
    x, y = pair[0], pair[1][:50]
    np.save("x.npy", x)
    np.save("y.npy", y)
    arguments = ("--aligned", "--method", "nn", "--metric", "sqeuclidean", "--top-k", 1)
    assert cli("translate", "x.npy", "y.npy", "--out", "out", *arguments).code == 0
    nearest = oracles.distances(x, y, "sqeuclidean").argmin(axis=1)
    assert [int(entry["target"]) for entry in lexicon()] == nearest.tolist()


@pytest.mark.parametrize(
    "options",
    [
        {"train": "train.txt"},
        {"train": "train.txt", "aligned": True, "max_words": 100, "method": "csls"},
        {"train": "train.txt", "approximate": True, "target_weights": "weights.txt"},
    ],
    ids=["defaults", "aligned", "approximate"],
)
@pytest.mark.slow
def test_fit_on_the_commands_files_gives_the_commands_model(cli, pair, options):
    Path("weights.txt").write_text("".join(f"d{i} {1 + i % 3}\n" for i in range(120)))
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    flags = [flag.removesuffix("=True") for flag in flags]
    assert cli("translate", "en.vec", "de.vec", "--out", "out", *flags).code == 0
    options = {name.replace("train", "pairs"): value for name, value in options.items()}
    model = hnn_dist.fit("en.vec", Path("de.vec"), **options)
    np.testing.assert_array_equal(model.bias, hnn_dist.load("out").bias)
    assert model.approximation == report()["approximation"] == hnn_dist.load("out").approximation
    assert (model.approximation is None) == ("approximate" not in options)
    found = [model.target_words[j] for j in model.search().indices.ravel()]
    assert found == [entry["target"] for entry in lexicon()]


def test_no_convergence_is_said_plainly(cli, pair):
    outcome = cli(*COMMAND, "--max-passes", 2)
    assert outcome.code == 0
    assert "NOT CONVERGED" in outcome.out
    assert "warning: HNN has not converged" in outcome.err
    assert report()["converged"] is False


def test_a_very_long_run_names_the_faster_way(cli, pair, monkeypatch):
    assert "--approximate" not in cli(*COMMAND).err
    monkeypatch.setitem(engine._LARGE_JOB, "cpu", 1.0)
    assert "long on this cluster; --approximate" in cli(*COMMAND).err


@pytest.mark.parametrize(
    ("files", "arguments", "message"),
    [
        ({}, ("--test", "absent.txt"), "absent.txt does not exist"),
        (
            {"de.vec": "2 3\nd0 1 2 3\nd1 3 2 1\n"},
            ("--aligned", "--mapping", "auto"),
            "8 dimensions",
        ),
        ({"de.vec": "2 2\nd0 1 2\nd1 nan 2\n"}, (), "line 3"),
        ({"de.vec": "3 2\nd0 1 2\nd1 2\nd2 2 1\n"}, (), "line 3"),
        ({"train.txt": ""}, (), "train.txt is empty"),
        ({"train.txt": "cat chat\n"}, (), "no pair whose words both have vectors"),
        ({}, ("--test", "train.txt"), "none can be scored"),
        ({}, ("--epsilon", "0"), "--epsilon must be greater than 0"),
        ({}, ("--balance", "1.5"), "--balance must be"),
        ({}, ("--memory", "1kB"), "is too small"),
        ({}, ("--memory", "plenty"), "--memory cannot be 'plenty'"),
        ({"words.txt": "cat\n"}, ("--words", "words.txt"), "no word of words.txt"),
    ],
)
def test_bad_input_exits_2_and_leaves_earlier_results(cli, pair, files, arguments, message):
    assert cli(*COMMAND, "--method", "nn").code == 0

    def results():
        return {p: p.read_bytes() for p in Path("out").glob("[!.]*") if p.suffix != ".log"}

    before = results()
    for name, text in files.items():
        Path(name).write_text(text)
    outcome = cli(*COMMAND, *arguments)
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err
    assert results() == before


@pytest.mark.slow
def test_the_demo_shows_hnn_beating_nn_and_taming_its_hubs(cli):
    outcome = cli("demo")
    assert outcome.code == 0, outcome.err
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in outcome.out.splitlines()]
    precision = {
        row[0]: float(row[1]) for row in rows if len(row) == 4 and row[0].lower() in METHODS
    }
    assert len(precision) == 4
    assert precision["HNN"] > precision["NN"] > 40
    _, by_nn, by_hnn = rows[rows.index(["German", "NN", "HNN"]) + 2]
    assert int(by_hnn) < int(by_nn) / 2
