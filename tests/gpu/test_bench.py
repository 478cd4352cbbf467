"""``bench gpu``. On the stand-in it also takes every solver through the GPU code."""

import json
import os
import subprocess
import sys

import pytest

from hnn_dist.bench.gpu import checks, command, speed, stages
from hnn_dist.cluster import devices
from hnn_dist.cluster.settings import ClusterOptions

TOY = stages.Setup("cpu", (100,), 8, seed=0)


def statuses(folder):
    tables = json.loads((folder / "gpu.json").read_text())["tables"]
    return {title: [row["status"] for row in rows] for title, rows in tables.items()}


@pytest.fixture
def one_gpu(cupy, monkeypatch):
    """The stand-in as this machine's GPU, with the worker and every stage inside this process."""
    monkeypatch.setattr(devices, "_driver_count", lambda: 1)
    monkeypatch.setattr(command, "run_apart", lambda stage, setup, _: stages.run_here(stage, setup))
    monkeypatch.setattr(speed, "RUNS", speed.RUNS[:1])
    monkeypatch.setattr(checks, "WORKERS", (1,))
    monkeypatch.setattr(speed, "SHAPES", speed.SHAPES[-1:])
    monkeypatch.setattr(command.secrets, "randbits", lambda bits: 1)
    for module in (checks, speed):
        monkeypatch.setattr(module, "cluster_options", lambda *_: ClusterOptions(threads=1))


@pytest.mark.usefixtures("one_gpu", "fused_only")
def test_every_stage_passes_on_the_stand_in(cli, tmp_path, monkeypatch):
    from tests.gpu import interpreter

    def in_this_process(out, *arguments):  # the job's usual alignment has tests of its own
        quick = ["--aligned", "--threads", 1] if arguments[0] == "translate" else []
        assert cli(*arguments, *quick, "--out", out).code == 0
        return json.loads((out / "report.json").read_text())

    monkeypatch.setattr(speed, "run_command", in_this_process)
    outcome = cli("bench", "gpu", "--size", 100, "--dimension", 24, "--out", tmp_path)
    assert outcome.code == 0, outcome.out
    found = statuses(tmp_path)
    assert len(found) == len(command.STAGES) and "Stand-in" in outcome.out
    others = [status for rows in found.values() for status in rows if status != "ok"]
    assert all(status.startswith("skipped: needs") for status in others) and len(others) == 3
    programs = {"sweep", "probe", "draw", "select", "pair_products", "add_rows"}
    assert set(interpreter.launches) == programs


def test_a_failing_stage_does_not_stop_the_rest(cli, tmp_path, monkeypatch):
    def broken(setup):
        yield {"status": "ok"}
        raise MemoryError("no room")

    monkeypatch.setitem(command.STAGES, "kernels", ("Broken", broken, 0.1))
    chosen = ["--stage", "kernels", "--stage", "ceiling"]
    outcome = cli("bench", "gpu", "--device", "cpu", *chosen, "--out", tmp_path)
    assert outcome.code == 1 and "Broken" in outcome.err
    assert list(statuses(tmp_path).values()) == [["ok", "FAILED: MemoryError: no room"], ["ok"]]


def test_an_unknown_stage_is_refused(cli, tmp_path):
    outcome = cli("bench", "gpu", "--stage", "kernel", "--out", tmp_path)
    assert outcome.code == 2 and "kernels" in outcome.err


def test_a_stage_that_crashes_or_hangs_keeps_its_earlier_rows():
    from tests.gpu import faults

    crashed = list(stages.run_apart(faults.crash, TOY, 60))
    assert crashed == [{"status": "ok"}, {"status": "FAILED: its process ended with the code 7"}]
    assert list(stages.run_apart(faults.hang, TOY, 0.5))[-1]["status"].startswith("FAILED: stopped")


def test_on_a_real_gpu(tmp_path):
    if isinstance(found := devices.count_gpus(), devices.Missing):
        pytest.skip(f"needs a GPU: {found.reason}")
    chosen = ["--stage", "kernels", "--stage", "workers", "--stage", "sizes", "--size", "20000"]
    environment = {name: v for name, v in os.environ.items() if name != "TRITON_INTERPRET"}
    arguments = ["-m", "hnn_dist", "bench", "gpu", "--device", "cuda", *chosen, "--out", tmp_path]
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    assert len(statuses(tmp_path)) == 3
