"""With no limit a solve converges or fails. Only a limit that the user set accepts less."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import hnn_dist
from hnn_dist import progress
from hnn_dist.cli.run import resolve
from hnn_dist.embedding.svd import lanczos
from hnn_dist.io.stored.config import write_config
from hnn_dist.retrieval.solvers import hnn
from tests import oracles

SLOW = {"epsilon": 0.01, "balance": 1, "solver": "gradient"}
TRANSLATE = ["translate", "x.npy", "y.npy", "--aligned", "--out", "out"]
TRANSLATE += [f"--{name}={value}" for name, value in SLOW.items()]
EMBED = ["embed", "--matrix", "flat.npz", "--rank", 8, "--tol", 1e-9, "--out", "out"]


@pytest.fixture(autouse=True)
def vectors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = np.random.default_rng(0).normal(size=(2, 60, 8))
    np.save("x.npy", x)
    np.save("y.npy", y)
    return x, y


def report():
    return json.loads(Path("out/report.json").read_text())


@pytest.mark.slow
def test_hnn_goes_on_for_as_long_as_it_gains(vectors, runtime):
    model = hnn_dist.fit(*vectors, client=runtime.client, **SLOW)
    assert model.converged and model.passes > 500
    assert oracles.marginal_error(oracles.distances(*vectors), model.bias, 0.01) < 1.1e-3


@pytest.mark.slow
def test_a_stall_is_an_error_in_python(vectors, runtime):
    with pytest.raises(hnn_dist.ConvergenceError, match="stalled"):
        hnn_dist.fit(*vectors, client=runtime.client, tol=1e-30, balance=1)


@pytest.mark.slow
def test_stalled_hnn_fails_and_its_work_can_be_accepted_or_continued(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(hnn, "PATIENCE", 2)
        outcome = cli(*TRANSLATE)
        assert outcome.code == 1 and not Path("out/lexicon.tsv").exists()
        assert cli(*TRANSLATE, "--out", "other").code == 1
    limit = int(re.search(r"error: HNN has stalled.* --max-passes (\d+)", outcome.err)[1])
    assert cli(*TRANSLATE, "--max-passes", limit).code == 0
    assert [report()[key] for key in ("resumed", "passes", "converged")] == [True, limit, False]
    Path("out").rename("accepted"), Path("other").rename("out")
    assert cli(*TRANSLATE).code == 0
    assert report()["resumed"] and report()["converged"]


@pytest.mark.slow
def test_a_checkpoint_of_a_limited_run_does_not_limit_the_next(cli, monkeypatch):
    def fail(*arguments):
        raise OSError("the disk has gone")

    with monkeypatch.context() as patch:
        patch.setattr("hnn_dist.io.stored.model_file.write_solution", fail)
        patch.setattr("hnn_dist.io.stored.checkpoint.WORK_PER_SAVE", 0)
        assert cli(*TRANSLATE, "--max-passes", 3).code == 1
    assert cli(*TRANSLATE).code == 0
    assert report()["resumed"] and report()["converged"]


@pytest.mark.slow
def test_lanczos_goes_on_for_as_long_as_it_gains(runtime):
    values = (
        1 - 1e-3 * np.linspace(0, 1, 600) ** 2 - (np.arange(600) > 500) * np.linspace(0, 1, 600)
    )
    options = {"rank": 2, "tol": 1e-10, "client": runtime.client}
    result = hnn_dist.decompose(sparse.diags_array(values).tocsr(), **options)
    assert result.converged
    np.testing.assert_allclose(result.S, values[:2], rtol=1e-9)


@pytest.mark.parametrize("cluster", [(), ("--workers", 2, "--min-workers", 2)])
@pytest.mark.slow
def test_stalled_lanczos_fails_and_its_work_can_be_accepted(cli, cluster):
    sparse.save_npz("flat.npz", sparse.random(700, 700, 0.05, "csr", random_state=0))
    outcome = cli(*EMBED, *cluster, "--tol", 1e-18)
    assert outcome.code == 1 and "Traceback" not in outcome.err
    assert not Path("out/model.h5").exists()
    limit = re.search(r"error: Lanczos has stalled.* --max-restarts (\d+)", outcome.err)[1]
    assert cli(*EMBED, "--tol", 1e-18, "--max-restarts", limit).code == 0
    assert report()["resumed"] and not report()["converged"]


def test_restarts_that_gain_nothing_end_lanczos(monkeypatch):
    monkeypatch.setattr(lanczos, "PATIENCE", 3)
    monkeypatch.setattr(lanczos, "relative", lambda errors, values: np.ones(len(values)))
    with pytest.raises(hnn_dist.ConvergenceError, match="after 3 restarts"):
        lanczos.lanczos_svd(sparse.random(700, 700, 0.05, random_state=0), 4)


@pytest.mark.parametrize(
    ("command", "given", "limit", "former"),
    [
        ("translate", {"source": "x", "target": "y"}, "max_passes", 500),
        ("embed", {"matrix": "x"}, "max_restarts", 100),
    ],
)
def test_a_default_that_an_earlier_release_recorded_is_no_limit(command, given, limit, former):
    config = Path("config.yaml")
    write_config(config, command, given | {"out": "out", limit: former})
    assert limit not in resolve(config)[1]
    assert resolve(config, [f"{limit}={former}"])[1][limit] == former
    config.write_text(config.read_text().partition("\n")[2])  # as a person writes it
    assert resolve(config)[1][limit] == former
    write_config(config, command, given | {"out": "out", limit: 7})
    assert resolve(config)[1][limit] == 7


def test_a_plateau_still_has_a_time_left():
    with progress.watching() as watch, progress.converging(1e-3, 5, np.inf) as tell:
        tell(2, [0.5, 0.5 - 1e-16])
        assert watch.works[-1].total == 502
        assert "pass 2" in watch.describe()
