import json
from pathlib import Path

import pytest


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Run a script's ``main`` in a new folder, and return its tables in order."""
    monkeypatch.chdir(tmp_path)

    def run(module, line, out="out"):
        module.main([*line.split(), "--out", out])
        return list(json.loads(Path(out, "results.json").read_text())["tables"].values())

    return run
