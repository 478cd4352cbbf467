import csv
import json
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

from hnn_dist.bench import results, timing
from hnn_dist.bench.results import publish
from tests.keys import flags_to_join


def test_the_split_of_a_known_task_stream():
    def task(key, worker, **spans):
        entries = [{"action": name, "start": a, "stop": b} for name, (a, b) in spans.items()]
        return {"key": key, "worker": worker, "startstops": entries}

    # In a pass of 10 s both workers idle for 1 s, b fetches for 2 s, and they compute for 9 and 4.
    tasks = [task("load-0", "a", compute=(-100, 0))]  # longer than all the passes
    for t in (0, 10, 20):
        tasks.append(task(f"column_sums-{t}", "a", compute=(t + 1, t + 10)))
        tasks.append(
            task(f"column_sums-{t + 1}", "b", transfer=(t + 1, t + 3), compute=(t + 3, t + 7))
        )
    assert timing.split_passes(tasks, passes=3, workers=2, threads=1) == pytest.approx(
        {"seconds": 10, "compute": 6.5, "transfer": 1, "scheduling": 1.5, "driver": 1}
    )


def test_the_summary_of_known_runs():
    seconds = {1: [12, 30, 10], 4: [5, 4, 3]}
    runs = [
        {"job": "a", "workers": workers, "seconds": each, "solver seconds": each - 2}
        for workers, some in seconds.items()
        for each in some
    ]
    assert timing.summarise(runs)[1] == {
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
        quick = ["--mapping=procrustes", "--method=csls"] if "vectors" in command[4] else []
        outcome = cli(*command[3:], *quick)
        return subprocess.CompletedProcess(command, outcome.code, outcome.out, outcome.err)

    monkeypatch.setattr(results, "subprocess", SimpleNamespace(run=in_this_process))


@pytest.mark.slow
@pytest.mark.usefixtures("jobs_in_this_process")
def test_the_command_measures_jobs_and_says_where_the_time_goes(cli, joining, tmp_path):
    sizes = ["--words", 1000, "--vocabulary", 1000, "--nonzeros", 8000, "--rank", 1]
    result = cli("bench", "scaling", *sizes, *joining, "--max-workers", 2, "--out", tmp_path)
    assert result.code == 0, result.err

    tables = json.loads((tmp_path / "scaling.json").read_text())["tables"]
    for engine in ("HNN pass", "Lanczos step"):
        assert [row["workers"] for row in tables[f"{engine}: strong scaling"]] == [1, 2]
        assert [row["words"] for row in tables[f"{engine}: weak scaling"]] == [500, 1000]
    assert [bool(row["bytes"]) for row in tables["Lanczos step: strong scaling"]] == [False, True]
    for row in rows_of(tmp_path / "units.csv"):
        parts = [float(row[part]) for part in ("compute", "transfer", "scheduling", "driver")]
        assert min(parts) >= 0 and sum(parts) == pytest.approx(float(row["seconds"]))
    assert min(row["compute"] for row in tables["HNN pass: strong scaling"]) > 0
    assert tables["Lanczos step: strong scaling"][1]["transfer"] > 0
    runs = [(run["job"], run["team workers"]) for run in rows_of(tmp_path / "runs.csv")]
    assert runs == [("translate", ""), ("translate", ""), ("embed", "1"), ("embed", "2")]
    assert len(rows_of(tmp_path / "jobs.csv")) == len(tables["Whole jobs"]) == 4
    for name in ("speed-up.png", "scaling.png"):
        assert (tmp_path / name).read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "message"), [("command: demo", "--job takes"), ("command: embed", "--matrix")]
)
def test_a_job_that_cannot_run_is_explained(cli, joining, tmp_path, config, message):
    (path := tmp_path / "job.yaml").write_text(config)
    result = cli("bench", "scaling", "--job", path, *joining, "--out", tmp_path)
    assert (result.code, message in result.err) == (2, True), result.err
