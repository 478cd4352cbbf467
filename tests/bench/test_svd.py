import json

import pytest

from hnn_dist.bench.sparse_data import Topics

TEXT = ("--corpus", "a=a", "--corpus", "b=b", "--dictionary", "a-b=pairs", "--repeats", 1)


@pytest.fixture
def tables(cli, tmp_path, monkeypatch):
    """Run a benchmark beside a small corpus, and return the tables that it wrote."""
    monkeypatch.chdir(tmp_path)
    model = Topics(300, 30)
    for number, name in enumerate("ab"):
        (tmp_path / name).write_text("".join(model.text(number, 20_000)))
    pairs = list(map(" ".join, zip(*(model.spellings(i).astype(str) for i in (0, 1)), strict=True)))
    (tmp_path / "pairs").write_text("\n".join(pairs[::2]))

    def run(name, *arguments):
        assert cli("bench", name, *arguments, "--out", "out").code == 0
        return list(json.loads((tmp_path / "out" / f"{name}.json").read_text())["tables"].values())

    return run


def test_every_solver_reaches_the_same_residual(tables):
    best, _ = tables("svd", *TEXT, "--rank", 20)
    assert [row["solver"] for row in best] == ["hnn_dist", "arpack", "propack", "randomized"]
    assert all(row["residual"] <= 1e-3 for row in best)


def test_products_end_with_ten_copies(tables):
    (counting,), (one, two, copies) = tables("products", *TEXT)
    assert counting["tokens"] == 2 * (20_000 + 300)
    assert one["non-zeros"] < two["non-zeros"] == copies["non-zeros"] / 10


def test_generated_text_has_every_word(tables):
    (row,), _ = tables("embed", "--words", 1000, "--rank", 10)
    assert (row["words"], row["converged"]) == (1000, True)
