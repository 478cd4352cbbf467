"""Retrieval on workers that share no disk with the client, and on arrays that stay with them."""

import json
import os
import pickle
import signal

import dask
import dask.array as da
import numpy as np
import pytest

import hnn_dist
from hnn_dist.cli.entry import run
from hnn_dist.errors import InputError
from hnn_dist.retrieval import lazy, stages
from tests.cluster.blind import blind_cluster

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2300, 12)).astype(np.float32) + 0.3
Y = (X + 0.3 * RNG.normal(size=X.shape)).astype(np.float32)
FIXED = {"normalize": "unit,center,unit", "epsilon": 0.05, "solver": "anderson"}
FLAGS = ["--aligned", *(f"--{name}={value}" for name, value in FIXED.items())]


@pytest.fixture(scope="module")
def hidden(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hidden")
    for name, rows in ("x", X), ("y", Y):
        lines = (f"w{i} {' '.join(map(str, row))}\n" for i, row in enumerate(rows))
        (folder / f"{name}.vec").write_text("".join(lines))
    return folder


@pytest.fixture(scope="module")
def apart(hidden):
    with blind_cluster(hidden, workers=2) as client:
        assert not any(client.run(os.path.exists, hidden / "x.vec").values())
        yield client


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch, hidden):
    monkeypatch.setattr("hnn_dist.cluster.rows.BLOCK_BYTES", 500 * 48)
    monkeypatch.setattr(stages, "SMALL_BYTES", 0)
    monkeypatch.setenv("HNN_DIST_CACHE", str(hidden / "cache"))


@pytest.fixture(scope="module")
def usual():
    return hnn_dist.fit(X, Y, **FIXED)


def command(name, hidden, apart, out):
    files = [str(hidden / "x.vec"), str(hidden / "y.vec")]
    where = ["--scheduler", apart.scheduler.address, "--out", str(hidden / out)]
    assert run([name, *files, *FLAGS, *where]) == 0
    return json.loads((hidden / out / "report.json").read_text())


def same(found, expected):
    np.testing.assert_allclose(found.scores, expected.scores, atol=1e-4)
    assert np.mean(found.indices == expected.indices) > 0.999


def test_the_commands_and_a_reloaded_model_need_no_shared_disk(hidden, apart, usual):
    report = command("translate", hidden, apart, "run")
    assert report["sweeps"] >= report["passes"] > 0
    model = hnn_dist.load(hidden / "run")
    same(model.search(client=apart), usual.search())
    np.testing.assert_array_equal(model.mutual_pairs(client=apart), usual.mutual_pairs())
    corner = model.plan(chunks=700, client=apart)[600:800].compute(scheduler=apart)
    np.testing.assert_allclose(corner, usual.plan()[600:800], atol=1e-3)
    with dask.config.set(scheduler=apart):
        found = model.distances(X[:5]).compute()
    np.testing.assert_allclose(found, usual.distances(X[:5]), atol=1e-5)

    report = command("compare", hidden, apart, "compared")
    assert report["sweeps"] == sum(each["sweeps"] for each in report["methods"].values())
    assert report["methods"]["nn"]["sweeps"] == 1


def test_confidences_and_spaces_need_no_shared_disk(hidden, apart):
    (hidden / "seed.txt").write_text("".join(f"w{i} w{i}\n" for i in range(400)))
    (hidden / "text.txt").write_text("".join(f"w{i} new w{i + 1}\n" for i in range(99)))

    def succeeds(line):
        words = line.format(hidden).split()
        assert run([*words, "--scheduler", apart.scheduler.address]) == 0

    rated = "--rerank --no-match --mapping procrustes"
    succeeds(f"translate {{0}}/x.vec {{0}}/y.vec --train {{0}}/seed.txt {rated} --out {{0}}/rated")
    assert hnn_dist.load(hidden / "rated").lookup("w900")["w900"][0].word == "w900"
    sides = "--vectors x={0}/x.vec --vectors y={0}/y.vec --dictionary x-y={0}/seed.txt"
    succeeds(f"align {sides} --self-learning 1 --out {{0}}/space")
    succeeds("lookup {0}/space w900")
    succeeds("fold {0}/space --corpus x={0}/text.txt --out {0}/folded")
    succeeds("encode {0}/folded {0}/text.txt --language x --out {0}/text.npy")
    expected = hnn_dist.load(hidden / "folded").encode(hidden / "text.txt", "x")
    np.testing.assert_allclose(np.load(hidden / "text.npy"), expected, atol=1e-6)


def made_elsewhere(rows, chunks):
    def check(block, driver=os.getpid()):  # noqa: B008
        assert os.getpid() != driver
        return block

    return da.from_array(rows, chunks).map_blocks(check, meta=rows[:0])


@pytest.mark.parametrize("metric", ["cosine", "sqeuclidean"])
def test_a_dask_array_stays_on_the_workers(apart, tmp_path, monkeypatch, metric):
    x, y = made_elsewhere(X, (700, 5)), made_elsewhere(Y.astype(float), ((1, 0, 1299, 1000), 12))
    model = hnn_dist.fit(x, y, client=apart, metric=metric, **FIXED)
    expected = hnn_dist.fit(X, Y, metric=metric, **FIXED)
    found = model.source_vectors[:9].compute(scheduler=apart)
    np.testing.assert_allclose(found, expected.source_vectors[:9], atol=1e-6)
    model.save(tmp_path / "model.h5")
    for each in model, hnn_dist.load(tmp_path / "model.h5"), pickle.loads(pickle.dumps(model)):
        same(each.search(), expected.search())
    assert model.lookup(7)[7][0].word == expected.lookup("7")["7"][0].word
    found = model.distances(x[:9], client=apart)[:, :9].compute(scheduler=apart)
    np.testing.assert_allclose(found, expected.distances(X[:9])[:, :9], atol=1e-5)

    monkeypatch.setattr(lazy, "SMALL_BYTES", 0)
    found = model.search(x, k=3, client=apart)
    assert dask.is_dask_collection(found.indices)
    firsts = da.asarray(found.indices)[:, 0].compute(scheduler=apart)
    assert "dask.array" in repr(found.indices)
    assert firsts.tolist() == found.indices[:, 0].tolist()
    same(found, expected.search(k=3))


def test_the_approximate_mode_takes_rows_from_the_workers(apart):
    options = {"approximate": True, "method": "csls"}
    model = hnn_dist.fit(made_elsewhere(X, 700), Y, client=apart, **options)
    np.testing.assert_allclose(model.bias, hnn_dist.fit(X, Y, method="csls").bias, atol=0.02)


def test_lazy_results_serve_as_numpy_arrays(usual):
    found, expected = usual.search(da.from_array(X[:40], 7), k=2), usual.search(X[:40], k=2)
    assert found.indices.tolist() == [row.tolist() for row in found.indices]
    assert f"{(found.indices == expected.indices).mean():.1f}" == "1.0"
    np.testing.assert_array_equal(Y[found.indices], Y[expected.indices])
    np.testing.assert_array_equal(*dask.compute(found.indices), found.indices.compute())
    np.testing.assert_allclose(np.hstack([1 - found.scores]), 1 - expected.scores, atol=1e-6)


def test_the_workers_name_the_bad_row_of_a_dask_array(apart):
    bad = X.copy()
    bad[1500, 3] = np.nan
    with pytest.raises(InputError, match="row 1500 of sources holds NaN"):
        hnn_dist.fit(made_elsewhere(bad, 700), Y, client=apart)


def test_a_dask_array_that_only_the_client_can_compute_is_sent(hidden, apart, usual):
    X.tofile(hidden / "x.bin")
    with (hidden / "x.bin").open("rb") as file:
        rewound = dask.delayed(lambda: file.seek(0) or np.fromfile(file, "f4").reshape(X.shape))
        model = hnn_dist.fit(da.from_delayed(rewound(), X.shape, "f4"), Y, client=apart, **FIXED)
    same(model.search(), usual.search())


def test_a_model_refuses_a_dask_array_that_has_changed(tmp_path):
    X.tofile(path := tmp_path / "x.bin")
    read = dask.delayed(np.fromfile)(path, "f4").reshape(X.shape)
    model = hnn_dist.fit(da.from_delayed(read, X.shape, "f4"), Y, method="nn")
    assert model.lookup("5")["5"][0].word == "5"
    X[::-1].tofile(path)
    with pytest.raises(InputError, match="gives other values"):
        model.lookup("5")


def test_a_lost_worker_is_refilled(hidden, apart, usual, monkeypatch):
    victims, solve = [min(apart.run(os.getpid).values())], stages.find_bias

    def interrupted(*args, on_step, **options):
        def step(state):
            if victims and state.passes >= 1:
                os.kill(victims.pop(), signal.SIGKILL)
            on_step(state)

        return solve(*args, on_step=step, **options)

    monkeypatch.setattr(stages, "find_bias", interrupted)
    command("translate", hidden, apart, "refilled")
    assert not victims
    same(hnn_dist.load(hidden / "refilled").search(), usual.search())
