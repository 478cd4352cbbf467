import json
from pathlib import Path

import pytest

from jobs.benchmarks import fasttext
from tests.inflected import CONCEPTS, dictionary, forms, text


@pytest.mark.slow
def test_both_methods_are_scored_and_kept_vectors_keep_their_time(script):
    pytest.importorskip("gensim")
    words = forms("en")
    files = {name: text(name) for name in ("en", "es")}
    files["train"] = map(" ".join, dictionary("en", "es", range(80)))
    files["test"] = map(" ".join, dictionary("en", "es", range(80, CONCEPTS)))
    files["ratings"] = [f"{words[i][0]} {words[i + i % 2][1]} {1 - i % 2}" for i in range(40)]
    for name, lines in files.items():
        Path(name).write_text("\n".join(lines))
    line = "en=en es=es --train train --test test --similarity ratings --rank 32 --keep kept"
    ((ours, theirs),) = script(fasttext, line)
    assert ours["test words"] == theirs["test words"] == 140
    assert ours["P@1"] > 80
    assert ours["similarity"] > 0.8

    for record in Path("kept").glob("*.json"):
        record.write_text(json.dumps({"processor seconds": 5000}))
    ((_, again),) = script(fasttext, line, "again")
    assert again["processor seconds"] > 10_000
    assert again["P@1"] == theirs["P@1"]
