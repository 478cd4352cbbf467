import json

import pytest

from hnn_dist.runtime.timings import TimeSplit
from hnn_dist.studies.bench.scaling.model import Model, Overheads
from hnn_dist.studies.bench.scaling.trials import Size, Trial


def trial(size, parts, *, compute=0.0, scheduling=0.0, driver=0.0, workers=2):
    split = TimeSplit(compute, 0.0, driver, scheduling, tasks=parts + 1, rounds=1)
    return Trial(size, workers, workers, parts, split)


def test_the_fit_recovers_planted_overheads():
    # With two workers a vector goes out once, across once, and back once for each part.
    rounds = [
        trial(Size(0, n), parts, scheduling=0.01 + 0.002 * (parts + 1) + 1e-9 * 8 * n * (2 + parts))
        for parts, n in ((2, 1), (8, 1), (2, 10**6), (4, 10**7))
    ]
    found = Overheads.fit(rounds)
    assert (found.per_round, found.per_task, found.per_byte) == pytest.approx((0.01, 0.002, 1e-9))


def test_the_model_extrapolates_planted_rates():
    def planted(words, nonzeros, workers):
        seconds = (3e-9 * nonzeros + 5e-7 * words) / workers
        size = Size(words, words, nonzeros)
        return trial(size, workers, compute=seconds, driver=0.01, workers=workers)

    seen = [planted(10**4, 10**6, 1), planted(10**4, 10**7, 2), planted(10**5, 10**7, 2)]
    model = Model.fit(Overheads(0, 0, 0), seen)
    assert model.error(planted(10**7, 10**9, 64)) == pytest.approx(0, abs=1e-6)


def test_the_command_measures_splits_and_projects(cli, three_workers, tmp_path, monkeypatch):
    monkeypatch.setattr("hnn_dist.studies.bench.scaling.trials.RESTARTS", 0)
    sizes = ["--words", 1000, "--vocabulary", 1000, "--nonzeros", 8000, "--rank", 1]
    joining = ["--scheduler", three_workers.client.scheduler.address]
    result = cli("bench", "scaling", *sizes, *joining, "--repeats", 1, "--out", tmp_path)
    assert result.code == 0, result.err
    tables = json.loads((tmp_path / "scaling.json").read_text())["tables"]
    for engine in ("HNN pass", "Lanczos step"):
        strong = tables[f"{engine}: strong scaling"]
        assert [row["workers"] for row in strong] == [1, 2, 3]
        for row in strong:
            parts = [row[name] for name in ("compute", "transfer", "scheduling", "driver")]
            assert sum(parts) == pytest.approx(row["seconds"])
            speedup = strong[0]["seconds"] / row["seconds"]
            assert row["efficiency %"] == pytest.approx(100 * speedup / row["workers"])
        assert [row["words"] for row in tables[f"{engine}: weak scaling"]] == [334, 666, 1000]
        projection = tables[f"PROJECTION, not measured: {engine} on GPUs"]
        assert projection[-2]["compute"] == pytest.approx(8 * projection[-1]["compute"])
    for name in ("scaling.png", "projection.png"):
        assert (tmp_path / name).read_bytes().startswith(b"\x89PNG")
