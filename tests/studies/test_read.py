import json

import numpy as np

from hnn_dist.formats.vectors.load import write_vec
from hnn_dist.studies.bench import read


def test_the_readers_are_timed_and_agree(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(read, "_in_new_process", lambda reader, *arguments: reader(*arguments))
    rows = np.random.default_rng(0).standard_normal((30, 5))
    write_vec(tmp_path / "a.vec", [f"w{n}" for n in range(30)], rows)
    options = "--out", tmp_path / "out", "--repeats", 1, "--max-words", 20
    assert cli("bench", "read", tmp_path / "a.vec", *options).code == 0
    (result,) = (tmp_path / "out").iterdir()
    (table,) = json.loads(result.read_text())["tables"].values()
    assert [row["words"] for row in table] == [20, 20, 20]
    assert table[-1]["same"] is True
