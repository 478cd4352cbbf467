import json

import numpy as np
import pytest
from scipy import sparse

from hnn_dist.bench.synthetic.text import Topics
from jobs.benchmarks.svd_peers import SciPyOperator

TEXT = ("--corpus", "a=a", "--corpus", "b=b", "--dictionary", "a-b=pairs")


@pytest.fixture
def tables(cli, tmp_path, monkeypatch):
    """Run a benchmark beside a small corpus, and return the tables that it wrote."""
    monkeypatch.chdir(tmp_path)
    model = Topics(300, 30)
    for number, name in enumerate("ab"):
        (tmp_path / name).write_text("".join(model.text(number, 20_000)))
    pairs = list(map(" ".join, zip(*(model.spellings(i).astype(str) for i in (0, 1)), strict=True)))
    (tmp_path / "pairs").write_text("\n".join(pairs[::2]))
    (tmp_path / "test").write_text("\n".join(pairs[:100]))

    def run(name, *arguments):
        assert cli("bench", name, *arguments, "--out", "out").code == 0
        return list(json.loads((tmp_path / "out" / f"{name}.json").read_text())["tables"].values())

    return run


def test_every_solver_reaches_the_same_residual(tables):
    best, _ = tables("svd", *TEXT, "--rank", 10, "--repeats", 1)
    assert [row["solver"] for row in best] == ["hnn_dist", "arpack", "propack", "randomized"]
    assert all(row["residual"] <= 1e-3 for row in best)


def test_products_end_with_ten_copies(tables):
    (counting,), (one, two, copies) = tables("products", *TEXT, "--repeats", 1)
    assert counting["tokens"] == 2 * (20_000 + 300)
    assert one["non-zeros"] < two["non-zeros"] == copies["non-zeros"] / 10


def test_generated_text_has_every_word(tables):
    (row,), _ = tables("embed", "--words", 1000, "--rank", 10)
    assert (row["words"], row["converged"]) == (1000, True)


def test_growth_is_scored_on_words_outside_the_seed(tables):
    (rows,) = tables("grow", *TEXT, "--test", "test", "--rank", 30, "--grow", 1)
    assert [row["words"] for row in rows] == [50, 50]
    assert all(row["P@10"] > 30 for row in rows)  # chance is 3


def test_the_peers_multiply_in_float32():
    identity = sparse.eye_array(3, dtype="f4", format="csr")
    assert SciPyOperator(identity, identity).matvec(np.ones(3, "f4")).dtype == "f4"
