"""Rows and ids pass unchanged through the commands, and through the files that they write."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import hnn_dist
from hnn_dist.io.tables.lexicon import read_lexicon, read_neighbours
from tests import oracles

X, Y = (each.astype(np.float32) for each in oracles.clouds(30, 20))
NN = "--aligned", "--method", "nn"
ODD = ["007", "7", "12.0", "NULL", "nan", "Total", "a b", "a, b", '"q"', "x\ty", "l\nm", "=1", "#"]
ODD += [" pad ", "", "A", "a", "source", "'=2", "a|b"]


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("y.npy", Y)

    def run(*arguments):
        result = cli(*arguments)
        assert result.code == 0, result
        return result

    return run


def pairs(path):
    return [(each.source, each.target) for each in read_lexicon(Path(path)) if each.rank == 1]


def test_zero_rows_and_repeated_ids_shift_and_merge_nothing(run):
    ids = [*(f"s{i}" for i in range(27)), "s0", "s1", "last"]
    x, y = X.copy(), Y.copy()
    x[[4, 29]] = y[0] = 0
    np.savez("x.npz", vectors=x, ids=ids)
    np.save("y.npy", y)
    first = 1 + oracles.distances(X, Y[1:]).argmin(axis=1)
    expected = [(ids[i], str(first[i])) for i in range(30) if x[i].any()]
    run("translate", "x.npz", "y.npy", *NN, "--out", "a")
    run("search", "a", "x.npz", "--top-k", "1", "--out", "b")
    run("export", "a", "--out", "c")
    assert pairs("a/lexicon.tsv") == pairs("b/lexicon.tsv") == pairs("c/lexicon.csv") == expected
    assert read_neighbours(Path("a/lexicon.tsv"), 10).indices.shape == (28, 10)
    assert np.load("c/queries.npy").shape[0] == 30
    with pytest.warns(hnn_dist.DataWarning, match="fewer ranks"):
        assert hnn_dist.diff("a", "b", k=3) == []
    assert hnn_dist.diff("a", "a/model.h5", k=3) == []

    Path("words.txt").write_text("s4\ns1\n")
    Path("test.txt").write_text("s6 1\ns7 2\nlast 3\n")
    chosen = "--words", "words.txt", "--test", "test.txt"
    run("translate", "x.npz", "y.npy", *NN, *chosen, "--out", "d")
    run("export", "d", "--out", "e")
    assert pairs("e/lexicon.csv") == [expected[1], expected[-1]]
    run("compare", "x.npz", "y.npy", "--aligned", "--test", "test.txt", "--out", "f")
    run("evaluate", "hubness", "a/lexicon.tsv", "--hub-k", "5")
    run("evaluate", "lexicon", "a/lexicon.tsv", "--test", "test.txt")


def test_text_ids_stay_text_in_later_commands(run):
    np.savez("x.npz", vectors=X, ids=list(map(str, range(30))))
    run("translate", "x.npz", "y.npy", *NN, "--out", "a")
    run("search", "a", "--reverse", "--lexicon-format", "parquet", "--out", "b")
    schema = pq.read_schema("b/lexicon.parquet")
    assert (schema.field("source").type, schema.field("target").type) == ("int64", "string")


@pytest.mark.parametrize("kind", ["tsv", "parquet"])
def test_odd_ids_are_read_back_as_they_were_written(run, kind):
    np.savez("x.npz", vectors=Y, ids=ODD)
    run("translate", "x.npz", "x.npz", *NN, "--lexicon-format", kind, "--out", "a")
    run("export", "a", "--out", "b")
    assert pairs(f"a/lexicon.{kind}") == pairs("b/lexicon.csv") == [(w, w) for w in ODD]
    assert hnn_dist.diff("a", "a/model.h5", k=10) == []
    for file in f"a/lexicon.{kind}", "b/lexicon.csv":
        run("translate", "x.npz", "x.npz", *NN, "--pin", file, "--out", "c")
        assert hnn_dist.load("c").pins.tolist() == [[i, i] for i, w in enumerate(ODD) if w]
    # MUSE's format has no place for a line break, nor for a space at the end of a word.
    run("translate", "x.npz", "x.npz", *NN, "--pin", "b/dictionary.txt", "--out", "c")
    plain = [[i, i] for i, w in enumerate(ODD) if w not in ("", " pad ", "l\nm")]
    assert hnn_dist.load("c").pins.tolist() == plain


def test_row_numbers_are_no_spellings(run):
    np.save("x.npy", np.random.default_rng(0).standard_normal((80, 8)))
    Path("seed.txt").write_text("".join(f"{i} {i}\n" for i in range(80)))
    run("translate", "x.npy", "x.npy", *NN, "--train", "seed.txt", "--confidence", "--out", "a")
    parts = hnn_dist.loading.load_saved(Path("a")).parts
    assert "reranker" in parts and "spelling_reranker" not in parts
