"""The cluster that a job starts for itself."""

import errno
import logging
import os
import signal
import socket
import threading
from unittest.mock import Mock
from urllib.request import urlopen

import dask
import numpy as np
import pytest

from hnn_dist.cluster import connect as starting
from hnn_dist.cluster import devices, nccl, worker_setup
from hnn_dist.cluster.connect import connect, connecting
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.errors import InputError
from hnn_dist.kernels.arrays import module_for, to_host
from hnn_dist.options import build
from tests.gpu.conftest import cupy, stub_driver  # noqa: F401


class Unpicklable:
    def __reduce__(self):
        raise TypeError("this was to be passed by reference")


@pytest.mark.slow
def test_one_gpu_is_driven_from_this_process_with_nothing_pickled(cupy, monkeypatch):  # noqa: F811
    monkeypatch.setattr(devices, "_driver_count", lambda: 1)
    monkeypatch.setattr(starting, "_on_gpus", None)
    with connect(ClusterOptions()) as runtime:
        assert (runtime.device, runtime.workers, runtime.threads) == ("cuda", 1, 1)
        assert runtime.describe()["gpus"] == ["Stand-in"]
        host, made = np.arange(10.0**6), runtime.submit(Unpicklable)
        held, arrived, process = runtime.gather(
            [made, runtime.share(host), runtime.submit(os.getpid)]
        )
        assert runtime.gather([runtime.submit(id, made)]) == [id(held)]
        assert np.shares_memory(arrived, host) and process == os.getpid()
        sums = runtime.run_collective(
            lambda comm: to_host(comm.sum(module_for("cuda").arange(3))), 2
        )
        np.testing.assert_array_equal(sums, [[0, 1, 2]])


@pytest.mark.slow
def test_with_one_gpu_other_work_still_takes_every_core(cupy, monkeypatch):  # noqa: F811
    monkeypatch.setattr(devices, "_driver_count", lambda: 1)
    monkeypatch.setattr("hnn_dist.cluster.worker_setup.CPU_COUNT", 3)
    with connect(ClusterOptions()) as runtime:
        cores = runtime.on_cores()
        arrivals = cores.map(
            lambda _, barrier: barrier.wait(30), "abc", cores.submit(threading.Barrier, 3)
        )
        assert sorted(cores.gather(arrivals)) == [0, 1, 2]


@pytest.mark.slow
def test_a_frozen_worker_is_given_up_without_waiting_for_dasks_next_look():
    with connect(ClusterOptions(workers=1, threads=1, device="cpu")) as runtime:
        (frozen,) = runtime.gather([runtime.submit(os.getpid)])
        scheduler = runtime.client.cluster.scheduler
        for look in scheduler.periodic_callbacks.values():
            look.stop()
        scheduler.worker_ttl = 1
        os.kill(frozen, signal.SIGSTOP)
        assert runtime.gather([runtime.submit(os.getpid)]) != [frozen]


@pytest.mark.slow
def test_a_joined_gpu_worker_is_given_back_when_the_last_job_ends(stub_driver, monkeypatch):  # noqa: F811
    def settings(dask_worker):
        from distributed.protocol import dask_deserialize  # the worker's, not a copy of ours

        logger = logging.getLogger(worker_setup.WARNING_TOPIC)
        receiver = dask_deserialize.dispatch(module_for("cuda").ndarray).__name__
        variables = [name for name in os.environ if name.startswith("NCCL")]
        return len(logger.handlers), logger.propagate, receiver, variables, {*dask_worker.handlers}

    for name, value in stub_driver.items():
        monkeypatch.setenv(name, value)
    with (
        dask.config.set({"distributed.worker.preload": ["tests.gpu.worker"]}),
        starting.local_cluster(ClusterOptions(workers=1, device="cpu")) as client,
    ):
        before = client.run(settings)
        with connect(ClusterOptions(device="cuda"), client):
            client.run(lambda: os.environ.setdefault(nccl.INTERFACE, "=lo"))  # as a collective does
            during = client.run(settings)
            with connect(ClusterOptions(device="cuda"), client):
                pass
            assert client.run(settings) == during
        assert client.run(settings) == before
    assert all(a != b for a, b in zip(*before.values(), *during.values(), strict=True))


def test_a_cluster_starts_while_its_job_does_other_things(monkeypatch):
    start, go_on = starting._start, threading.Event()
    monkeypatch.setattr(starting, "_start", lambda *args: go_on.wait(30) and start(*args))
    with connecting(ClusterOptions(device="cpu")) as ready:
        go_on.set()
        runtime = ready()
        assert ready() is runtime
        assert runtime.gather([runtime.submit(abs, -1)]) == [1]
    assert runtime.client.status == "closed"


def test_a_failure_to_start_is_raised_where_the_cluster_is_needed(monkeypatch):
    monkeypatch.setattr(devices, "_driver_count", lambda: devices.Missing(devices.NO_DRIVER))
    with connecting(ClusterOptions(device="cuda")) as ready, pytest.raises(InputError):
        ready()


@pytest.mark.parametrize(
    ("given", "address"),
    [
        (True, "127.0.0.1:8787"),
        ("false", None),
        (9000, "127.0.0.1:9000"),
        (":0", "127.0.0.1:0"),
        ("0.0.0.0", "0.0.0.0:8787"),
        ("http://[::1]:9000/", "[::1]:9000"),
    ],
)
def test_the_dashboard_keeps_to_loopback_unless_a_host_is_named(given, address):
    assert build(ClusterOptions, {"dashboard": given}).dashboard == address
    assert build(ClusterOptions, {"dashboard": address}).dashboard == address


@pytest.mark.parametrize("given", ["data/en.vec", "host:port", ":70000"])
def test_what_is_no_address_is_refused(given):
    with pytest.raises(InputError, match=r"^dashboard cannot be"):
        build(ClusterOptions, {"dashboard": given})


def test_a_dashboard_on_another_hosts_address_is_refused(monkeypatch):
    monkeypatch.setattr(socket, "create_server", Mock(side_effect=OSError(errno.EADDRNOTAVAIL, "")))
    options = ClusterOptions(device="cpu", dashboard=":0")
    with pytest.raises(InputError, match="no address of this machine"), connect(options):
        pass


@pytest.mark.slow
def test_the_dashboard_is_served_even_if_its_port_is_taken():
    pytest.importorskip("bokeh")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        options = ClusterOptions(device="cpu", dashboard=f"127.0.0.1:{taken.getsockname()[1]}")
        with pytest.warns(match="already in use"), connect(options) as runtime:
            link = runtime.client.dashboard_link
            assert link.startswith("http://127.0.0.1:")
            for page in (link, link.replace("status", "statics/css/base.css")):
                with urlopen(page) as answer:
                    assert answer.status == 200
