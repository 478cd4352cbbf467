"""Finding GPUs, and starting workers on them."""

import logging
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import dask
import numpy as np
import pytest

import hnn_dist
from hnn_dist.bench.gpu import checks
from hnn_dist.bench.gpu.stages import Setup
from hnn_dist.cluster import connect as starting
from hnn_dist.cluster import devices
from hnn_dist.cluster.connect import connect
from hnn_dist.cluster.devices import Card, Devices, Missing
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.cluster.worker_setup import WARNING_TOPIC
from hnn_dist.errors import InputError
from hnn_dist.kernels.arrays import module_for, to_host
from tests.retrieval.test_sparse_vectors import PAIRS, assert_same, texts, wide

GB = 10**9


def test_workers_that_share_a_card_share_its_memory():
    reports = {
        "a": Card("H100", "node 1", 80 * GB),
        "b": Card("H100", "node 1", 80 * GB),
        "c": Card("A100", "node 2", 60 * GB),
    }
    assert devices.decide(reports, "auto") == Devices("cuda", 30 * GB, ("H100", "A100"))


def test_one_worker_without_a_gpu_decides(caplog):
    reports = {"tcp://a": Card("H100", "a", GB), "tcp://b": Missing(devices.NO_DRIVER)}
    assert devices.decide(reports, "auto") == Devices()
    assert "1 of 2 workers" in caplog.text
    with pytest.raises(InputError, match="on tcp://b, no NVIDIA driver"):
        devices.decide(reports, "cuda")


def test_only_a_gpu_that_goes_unused_is_worth_a_warning(caplog):
    devices.decide({"a": Missing(devices.NO_DRIVER)}, "auto")
    assert not caplog.text
    devices.decide({"a": Missing(devices.NO_CUPY, has_gpu=True)}, "auto")
    assert "pip install 'cupy-cuda13x" in caplog.text


@pytest.mark.parametrize(
    ("driver", "wording"),
    [(Missing(devices.NO_DRIVER), "no NVIDIA driver"), (1, "CuPy is not installed")],
)
def test_device_cuda_exits_2_and_says_what_is_missing(cli, tmp_path, monkeypatch, driver, wording):
    monkeypatch.setattr(devices, "_driver_count", lambda: driver)
    monkeypatch.setitem(sys.modules, "cupy", None)
    vectors = tmp_path / "vectors.npy"
    np.save(vectors, np.eye(4))
    outcome = cli(
        "translate", vectors, vectors, "--aligned", "--device", "cuda", "--out", tmp_path / "out"
    )
    assert outcome.code == 2
    assert wording in outcome.err and "Traceback" not in outcome.err


def test_compilers_get_a_private_cache_where_the_home_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / ".cupy").touch()  # no folder can be made there, even by root
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path)})
    monkeypatch.setattr(devices, "_driver_count", lambda: 1)
    devices.count_gpus()
    assert Path(os.environ["CUPY_CACHE_DIR"]).stat().st_mode & 0o777 == 0o700
    assert "TRITON_CACHE_DIR" not in os.environ


class TestStarting:
    @pytest.fixture(autouse=True)
    def two_gpus(self, monkeypatch):
        monkeypatch.setattr(devices, "count_gpus", lambda: 2)
        monkeypatch.setattr(starting, "_PinnedCluster", lambda gpus, **given: ("plain", given))
        fake = SimpleNamespace(LocalCUDACluster=lambda **given: ("dask-cuda", given))
        monkeypatch.setitem(sys.modules, "dask_cuda", fake)

    def start(self, **options):
        chosen = ClusterOptions(**options)
        return starting._start(chosen, devices.gpus_to_use(chosen), inside=False, scratch="unused")

    def test_a_worker_for_each_gpu_with_no_spilling(self):
        kind, given = self.start()
        assert (kind, given["n_workers"], given["host"]) == ("dask-cuda", 2, "127.0.0.1")
        assert given["device_memory_limit"] is given["memory_limit"] is None

    def test_more_workers_than_gpus_share_them(self):
        assert self.start(workers=3)[0] == "plain"

    def test_without_dask_cuda_the_gpus_are_still_used(self, monkeypatch, caplog):
        monkeypatch.setitem(sys.modules, "dask_cuda", None)
        assert self.start()[0] == "plain"
        assert "dask-cuda did not start" in caplog.text

    def test_device_cpu_leaves_them_alone(self):
        assert devices.gpus_to_use(ClusterOptions(device="cpu")) == 0


@pytest.fixture(scope="module")
def gpu_workers(stub_driver):
    """Two worker processes on one stand-in card, driven from a process with no GPU."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {**stub_driver, "CUDA_VISIBLE_DEVICES": "5"}.items():
            patch.setenv(name, value)
        patch.setattr(devices, "count_gpus", lambda: 1)
        preload = {"distributed.worker.preload": ["tests.gpu.worker"]}
        with dask.config.set(preload), connect(ClusterOptions(workers=2)) as runtime:
            yield runtime


@pytest.mark.slow
class TestTwoWorkers:
    def test_their_hardware_decides(self, gpu_workers):
        assert gpu_workers.describe()["gpus"] == ["Stand-in"]
        assert (gpu_workers.device, gpu_workers.memory) == ("cuda", 6 << 30)
        visible = gpu_workers.client.run(os.getenv, "CUDA_VISIBLE_DEVICES")
        assert list(visible.values()) == ["5", "5"]

    @pytest.mark.parametrize("order", "CF")
    def test_an_array_passes_between_them_without_numba(self, gpu_workers, order):
        client, values = gpu_workers.client, np.arange(6.0).reshape(2, 3).copy(order)
        first, second = client.nthreads()
        made = client.submit(lambda: module_for("cuda").asarray(values), workers=first, pure=False)
        arrived = client.submit(lambda array: to_host(array + 0), made, workers=second).result()
        np.testing.assert_array_equal(arrived, values)

    @pytest.mark.filterwarnings("ignore::hnn_dist.DataWarning")
    def test_sparse_vectors_are_matched_on_their_cores(self, gpu_workers):
        x, y = texts()
        options = {"pairs": PAIRS, "aligned": True, "solver": "sketch"}
        model = hnn_dist.fit(wide(x), wide(y), client=gpu_workers.client, **options)
        dense = hnn_dist.fit(x, y, device="cpu", **options)
        assert_same(model.search(k=1, client=gpu_workers.client), dense.search(k=1))

    def test_solvers_are_right_and_send_the_driver_no_device_array(self, gpu_workers):
        setup = Setup("cuda", (130,), 24, seed=1)
        assert "status" not in checks.check_retrieval(setup, gpu_workers, {"solver": "sketch"})
        probed = {"solver": "sketch", "approximate": True, "effort": 100}
        assert "status" not in checks.check_retrieval(setup, gpu_workers, probed)
        assert "status" not in checks.check_lanczos(setup, gpu_workers, 1e-3)

    def test_a_warning_of_theirs_reaches_the_user_once(self, gpu_workers, caplog):
        caplog.set_level(logging.WARNING)
        gpu_workers.client.run(lambda: logging.getLogger(WARNING_TOPIC).warning("slow"))
        deadline = time.monotonic() + 10
        while len(gpu_workers.client.get_events(WARNING_TOPIC)) < 2 or not caplog.text:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        assert caplog.messages == ["slow"]
