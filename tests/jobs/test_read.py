import json
from contextvars import Context

import pytest

from jobs.benchmarks import read


@pytest.fixture
def bench(cli, tmp_path, monkeypatch):
    """Run the command on some text. Like a new process, an empty context inherits no setting."""
    monkeypatch.setattr(read, "_in_new_process", lambda *call: Context().run(*call))

    def run(text, *options):
        (tmp_path / "a.vec").write_bytes(text.encode("cp1252"))
        return cli("bench", "read", tmp_path / "a.vec", "--out", tmp_path / "out", *options)

    return run


def test_the_readers_are_timed_and_agree(bench, tmp_path):
    text = "30 2\n" + "".join(f"é{n} {n / 7} -1\n" for n in range(30))
    assert bench(text, "--repeats", 1, "--max-words", 20, "--encoding", "cp1252").code == 0
    (result,) = (tmp_path / "out").iterdir()
    (table,) = json.loads(result.read_text())["tables"].values()
    assert [row["words"] for row in table] == [20, 20, 20]
    assert table[-1]["same"] is True


def test_a_file_that_only_we_can_read_is_refused(bench):
    outcome = bench("cat 1 0\ndog 0 1\n")
    assert (outcome.code, "word2vec text with a header" in outcome.err) == (2, True)
