import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hnn_dist
from hnn_dist.io.tables.lexicon import read_lexicon


@pytest.mark.slow
def test_from_parquet_to_parquet_with_integer_ids(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 8))
    y = x @ np.linalg.qr(rng.normal(size=(8, 8)))[0]
    sources, targets = 10**12 + np.arange(300), list(map(str, rng.permutation(300)))
    pq.write_table(pa.table({"query": sources, "v": list(x)}), "x.parquet")
    pq.write_to_dataset(pa.table({"v": list(y), "n": targets, "p": sources % 3}), "y", ["p"])
    pairs = pa.table({"query": sources, "n": targets})
    pq.write_table(pairs[:100], "train")
    pq.write_table(pairs[100:], "test")
    job = ["translate", "x.parquet", "y", "--train", "train", "--top-k", "3", "--threads", "1"]
    assert cli(*job, "--out", "text").code == 0
    assert cli(*job, "--out", "out", "--lexicon-format", "parquet").code == 0

    table = pq.read_table("out/lexicon.parquet")
    assert " ".join(map(str, table.schema.types)) == "int64 int32 string float float"
    assert table["source"].to_pylist()[::3] == sources.tolist()
    assert table["target"].to_pylist()[::3] == targets
    ours, text = (list(read_lexicon(Path(p))) for p in ("out/lexicon.parquet", "text/lexicon.tsv"))
    assert [entry[:3] for entry in ours] == [entry[:3] for entry in text]
    np.testing.assert_allclose([e[3:5] for e in ours], [e[3:5] for e in text], rtol=1e-6)
    assert not Path("out/lexicon.tsv").exists()

    assert (
        cli(
            *["evaluate", "lexicon", "out/lexicon.parquet", "--test", "test", "--out", "scores"]
        ).code
        == 0
    )
    (scores,) = json.loads(Path("scores/report.json").read_text())["methods"].values()
    assert scores["precision"]["1"] == 100
    pq.write_table(pa.concat_tables([table[:3], table[6:]]), "out/lexicon.parquet")
    assert "299 pairs" in cli("export", "out", "--format", "muse", "--out", "pairs").out

    model = hnn_dist.fit("x.parquet", "y", pairs="train", id_column=["query", "n"], threads=1)
    np.testing.assert_allclose(model.bias, hnn_dist.load("out").bias, atol=1e-6)
