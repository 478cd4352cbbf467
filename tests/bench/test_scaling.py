import csv
import json
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

from hnn_dist.bench.results import publish
from hnn_dist.bench.scaling import jobs, trials
from hnn_dist.bench.scaling.model import Overheads, StepModel, error
from hnn_dist.bench.scaling.trials import Size, Traffic, Trial
from hnn_dist.cluster.communicator import run_on_threads
from hnn_dist.cluster.timings import TimeSplit
from hnn_dist.embedding.svd.cost import Work, fastest_size
from tests.keys import flags_to_join


def trial(size, parts, *, compute=0.0, transfer=0.0, scheduling=0.0, workers=2, sent=()):
    split = TimeSplit(compute, transfer, 0.0, scheduling, tasks=parts + 1, rounds=1)
    return Trial(size, workers, workers, parts, split, Traffic(*sent))


def test_the_fit_recovers_planted_overheads():
    # With two workers a vector goes out once, across once, and back once for each part.
    rounds = [
        trial(Size(0, n), parts, scheduling=0.01 + 0.002 * (parts + 1) + 1e-9 * 8 * n * (2 + parts))
        for parts, n in ((2, 1), (8, 1), (2, 10**6), (4, 10**7))
    ]
    found = Overheads.fit(rounds)
    assert (found.per_round, found.per_task, found.per_byte) == pytest.approx((0.01, 0.002, 1e-9))


def test_the_model_of_a_step_extrapolates_planted_costs():
    def planted(words, nonzeros, workers):
        seconds = (3e-9 * nonzeros + 5e-7 * words) / workers + 0.01
        return trial(Size(words, words, nonzeros), workers, compute=seconds, workers=workers)

    seen = [planted(10**4, 10**7, 1), planted(10**5, 10**7, 2), planted(10**5, 10**8, 2)]
    swaps = [trial(Size(0, 0), 2, transfer=3e-4 + 2e-9 * n, sent=(3, n)) for n in (1, 10**7)]
    model = StepModel.fit(100, 0.01, swaps, seen)
    assert model.rates[3:] == pytest.approx((1e-4, 2e-9))
    assert error(model, planted(10**7, 10**9, 1)) == pytest.approx(0, abs=1e-6)


def test_a_projection_keeps_what_no_gpu_shares():
    size = Size(10**6, 10**6, 10**8)
    quick, slow = (StepModel(300, Work(1, 1, serial, 1, 1)) for serial in (0, 1e-7))
    for gpus in (1, 8):
        more = slow.project(size, gpus, "cpu").total - quick.project(size, gpus, "cpu").total
        assert more == pytest.approx(750**2 * 1e-7)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_only_a_large_matrix_is_given_a_large_team(device):
    assert fastest_size((700, 700), 20_000, 4, range(1, 9), 1, device) == 1
    assert fastest_size((10**6, 10**6), 10**9, 300, range(1, 9), 1, device) == 8


@pytest.mark.parametrize("members", [2, 4, 8, 16])
def test_the_model_predicts_what_members_send_and_the_driver_hears_no_more(members, monkeypatch):
    monkeypatch.setattr(trials, "RESTARTS", 0)
    comm = SimpleNamespace(run_collective=run_on_threads, workers=members, slots=members, threads=1)
    small, large = (trials.lanczos_step(comm, Size(n, n, 40 * n), 20) for n in (1600, 4800))
    for each in (small, large):
        predicted = StepModel(20).work(each.size, members, members)
        assert each.traffic[:2] == pytest.approx(predicted[3:], rel=0.15)
    assert large.traffic.bytes > 2 * small.traffic.bytes
    assert 0 < large.traffic.driver_bytes == small.traffic.driver_bytes


def test_the_summary_of_known_runs():
    seconds = {1: [12, 30, 10], 4: [5, 4, 3]}
    runs = [
        {"job": "a", "workers": workers, "seconds": each, "solver seconds": each - 2}
        for workers, some in seconds.items()
        for each in some
    ]
    assert jobs.summarise(runs)[1] == {
        **{"job": "a", "workers": 4, "runs": 3, "seconds": 4, "fastest": 3, "slowest": 5},
        **{"speed-up": 3, "efficiency %": 75},
        **{"solver seconds": 2, "solver speed-up": 5, "solver efficiency %": 125},
    }


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def joining(three_workers):
    return [*flags_to_join(three_workers.client), "--repeats", 1]


@pytest.fixture
def jobs_in_this_process(cli, monkeypatch):
    def in_this_process(command, **_):
        quick = ["mapping=procrustes", "method=csls"] if "vectors" in command[4] else []
        outcome = cli(*command[3:], *quick)
        return subprocess.CompletedProcess(command, outcome.code, outcome.out, outcome.err)

    monkeypatch.setattr(jobs, "subprocess", SimpleNamespace(run=in_this_process))


@pytest.mark.usefixtures("jobs_in_this_process")
def test_the_command_measures_and_projects(cli, joining, tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "RESTARTS", 0)
    sizes = ["--words", 1000, "--vocabulary", 1000, "--nonzeros", 8000, "--rank", 1]
    result = cli("bench", "scaling", *sizes, *joining, "--max-workers", 2, "--out", tmp_path)
    assert result.code == 0, result.err

    tables = json.loads((tmp_path / "scaling.json").read_text())["tables"]
    for engine in ("HNN pass", "Lanczos step"):
        assert [row["workers"] for row in tables[f"{engine}: strong scaling"]] == [1, 2]
        assert [row["words"] for row in tables[f"{engine}: weak scaling"]] == [500, 1000]
    assert [bool(row["bytes"]) for row in tables["Lanczos step: strong scaling"]] == [False, True]
    projection = tables["PROJECTION, not measured: HNN pass on GPUs"]
    assert [row["compute"] for row in projection] == pytest.approx([0.75, 0.09375, 75, 9.375])
    runs = [(run["job"], run["team workers"]) for run in rows_of(tmp_path / "runs.csv")]
    assert runs == [("translate", ""), ("translate", ""), ("embed", "1"), ("embed", "2")]
    assert len(rows_of(tmp_path / "jobs.csv")) == len(tables["Whole jobs"]) == 4
    for name in ("speed-up.png", "scaling.png", "projection.png"):
        assert (tmp_path / name).read_bytes().startswith(b"\x89PNG")


@pytest.mark.usefixtures("jobs_in_this_process")
def test_a_users_job_is_run_afresh_and_no_earlier_result_remains(cli, joining, tmp_path):
    out, config = tmp_path / "out", tmp_path / "mine.yaml"
    sparse.save_npz(tmp_path / "x.npz", sparse.diags_array(np.arange(50.0)).tocsr())
    config.write_text("command: embed\nmatrix: x.npz\nrank: 2\nworkers: 7\nout: theirs\n")
    earlier = ("runs.csv", "units.csv", "projection.png")
    publish(out, "scaling", {}, lambda staged: [(staged / name).touch() for name in earlier])
    result = cli("bench", "scaling", "--job", config, *joining, "--max-workers", 1, "--out", out)
    assert result.code == 0, result.err
    (run,) = rows_of(out / "runs.csv")
    assert (run["job"], run["converged"]) == ("mine", "True")
    assert float(run["seconds"]) > float(run["total seconds"]) > 0
    written = {path.name for path in out.iterdir()}
    assert written == {"scaling.json", "jobs.csv", "runs.csv", "speed-up.png"}
    assert not (tmp_path / "theirs").exists()


@pytest.mark.parametrize(
    ("config", "message"), [("command: demo", "--job takes"), ("command: embed", "--matrix")]
)
def test_a_job_that_cannot_run_is_explained(cli, joining, tmp_path, config, message):
    (path := tmp_path / "job.yaml").write_text(config)
    result = cli("bench", "scaling", "--job", path, *joining, "--out", tmp_path)
    assert (result.code, message in result.err) == (2, True), result.err
