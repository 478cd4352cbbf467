import itertools
import json
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import yaml

from hnn_dist.cli.commands.job import Job
from hnn_dist.errors import InputError
from hnn_dist.options import option


@dataclass(frozen=True)
class Options:
    out: Path = option(help="")
    source: Path = option(Path("en.vec"), help="")


@dataclass(frozen=True)
class State:
    passes: int


def finish(out, command="translate", **files):
    with Job(command, Options(out), *files) as job:
        for name, text in files.items():
            job.output(name).write_text(text)
        return job.finish({})


def contents(out):
    return {path.name: path.read_text() for path in out.iterdir() if path.is_file()}


def test_a_finished_folder_holds_results_and_their_record_only(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Job("translate", Options(Path("out"))) as job:
        job.output("lexicon").write_text("words")
        job.checkpoint("solve").save(State(1))
        assert not Path("out/lexicon").exists()
        job.finish({"error": np.float32("nan"), "passes": np.int64(3)})
    assert {p.name for p in Path("out").iterdir()} == {"lexicon", "config.yaml", "report.json"}
    report = json.loads(Path("out/report.json").read_text())
    assert (report["error"], report["passes"]) == (None, 3)
    assert report["versions"]["numpy"] == np.__version__
    config = yaml.safe_load(Path("out/config.yaml").read_text())
    assert (config["command"], config["source"]) == ("translate", str(tmp_path / "en.vec"))


def test_nested_stages_are_counted_once(tmp_path, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    with Job("translate", Options(tmp_path)) as job:
        now[0] += 1
        with job.stage("search"):
            now[0] += 10
            for _ in range(2):
                with job.stage("write"):
                    now[0] += 100
        assert job.finish({})["seconds"] == {"search": 10, "write": 200, "other": 1, "total": 211}


def test_a_failed_run_leaves_the_results_and_its_checkpoint(tmp_path):
    finish(tmp_path, lexicon="old")
    before = contents(tmp_path)
    with pytest.raises(KeyboardInterrupt), Job("translate", Options(tmp_path)) as job:
        job.output("lexicon").write_text("half")
        job.checkpoint("solve").save(State(4))
        raise KeyboardInterrupt
    assert contents(tmp_path) == before
    with Job("translate", Options(tmp_path)) as job:
        assert job.checkpoint("solve").load(State) == State(4)
        assert job.finish({})["resumed"]


def test_a_refused_run_leaves_no_folder(tmp_path):
    with pytest.raises(InputError), Job("translate", Options(tmp_path / "out")):
        raise InputError
    assert not list(tmp_path.iterdir())


def test_a_run_killed_while_publishing_is_completed_by_the_next(tmp_path, monkeypatch):
    def dying(path, target, move=Path.replace):
        if next(left) <= 0:
            raise KeyboardInterrupt
        return move(path, target)

    begun = 0
    for moves in itertools.count():
        finish(tmp_path, lexicon="old", model="old")
        left = itertools.count(moves, -1)
        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(Path, "replace", dying)
            finish(tmp_path, lexicon="new", model="new")
            break
        expected = "old" if (tmp_path / "report.json").exists() else "new"
        if expected == "new" and contents(tmp_path)["model"] == "old":
            begun += 1
            (tmp_path / "model").write_text("mine")
            with pytest.raises(InputError, match="model has changed"):
                finish(tmp_path)
            (tmp_path / "model").rename(tmp_path / "saved")
        with Job("translate", Options(tmp_path)):
            found = contents(tmp_path)
        assert found["lexicon"] == found["model"] == expected and "report.json" in found
    assert begun and found["saved"] == "mine"


def test_only_the_same_commands_stale_results_are_removed(tmp_path):
    (tmp_path / "notes").write_text("mine")
    finish(tmp_path, "embed", en="1", es="1")
    finish(tmp_path, "embed", en="2")
    assert not (tmp_path / "es").exists()
    assert {"notes", "en"} <= contents(tmp_path).keys()


def test_no_command_writes_over_the_results_of_another(tmp_path):
    finish(tmp_path, "embed", model="space")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="holds the results of embed"):
        finish(tmp_path, "translate", model="bias")
    assert contents(tmp_path) == before


def test_a_users_config_in_the_folder_is_not_overwritten(tmp_path):
    (tmp_path / "config.yaml").write_text("command: translate # mine\n")
    assert "config.recorded.yaml" in finish(tmp_path)["files"]
    assert contents(tmp_path)["config.yaml"].endswith("# mine\n")


def test_two_runs_cannot_share_a_folder(tmp_path):
    with Job("translate", Options(tmp_path)) as first:
        first.output("lexicon").write_text("first")
        with pytest.raises(InputError, match=r"in use by another run \(process \d+ on "):
            finish(tmp_path, lexicon="second")
        first.finish({})
    assert contents(tmp_path)["lexicon"] == "first"


def test_a_file_is_no_folder(tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(InputError, match="it is a file"):
        finish(tmp_path / "out")


def test_the_report_of_another_program_and_the_files_that_it_lists_are_kept(tmp_path):
    before = {"report.json": '{"files": ["notes.txt"]}', "notes.txt": "mine"}
    for name, text in before.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match="another program"):
        finish(tmp_path)
    assert contents(tmp_path) == before


COMPILING = """
import atexit, signal, sys, time
from concurrent.futures import ThreadPoolExecutor
from hnn_dist import InputError
from hnn_dist.cli import main
from hnn_dist.cli.commands import keygen
from hnn_dist.cluster.context import Context

def run(options):
    atexit.register(print, "cleaned up")
    with Context(scratch=sys.argv[1]) as context:
        (context.work / "file").touch()
        ThreadPoolExecutor(1, "hnn-dist-compile").submit(time.sleep, 600)
        {fault}

keygen.KeygenCommand.run = run
main(["keygen", "unused"])
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "code", "message"),
    [
        ("signal.raise_signal(signal.SIGINT)", 130, "error: interrupted"),
        ("signal.raise_signal(signal.SIGTERM)", 143, ""),
        ("raise InputError('lower --top-k')", 2, "error: lower --top-k"),
        ("1 / 0", 1, "ZeroDivisionError"),
    ],
)
def test_a_failed_command_does_not_wait_for_the_gpu_compiler(tmp_path, fault, code, message):
    command = [sys.executable, "-c", COMPILING.format(fault=fault), tmp_path]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stdout) == (code, "cleaned up\n")
    assert message in ended.stderr
    assert not list(tmp_path.iterdir())
