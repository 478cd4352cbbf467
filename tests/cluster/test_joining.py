"""Clusters that are someone else's. Their workers are threads here, unless a test needs more."""

import logging
import operator
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from distributed import Client, LocalCluster, Security, Worker, get_worker
from distributed.utils import LoopRunner
from threadpoolctl import threadpool_info

from hnn_dist.cluster import worker_setup
from hnn_dist.cluster.connect import connect
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.errors import ClusterError, InputError

pytestmark = pytest.mark.slow

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
LOOPBACK_FLAGS = ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]


def start(workers, protocol="tcp", **more):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        processes=False,
        protocol=protocol,
        silence_logs=logging.CRITICAL,
        scheduler_kwargs={"dashboard": False},
        **LOOPBACK,
        **more,
    )


def join(address, **options):
    return connect(ClusterOptions(scheduler=address, device="cpu", **options))


def worker_name(part):
    return get_worker().name


def resize(cluster, workers):
    cluster.scale(workers)
    cluster.sync(cluster._correct_state)


@contextmanager
def worker_process(cluster, folder, **environment):
    command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
    command += ["--no-nanny", "--nthreads=1", "--name=process", *LOOPBACK_FLAGS]
    before = len(cluster.scheduler.workers)
    with subprocess.Popen(command, cwd=folder, env=os.environ | environment) as process:
        try:
            while len(cluster.scheduler.workers) == before and process.poll() is None:
                time.sleep(0.05)
            yield
        finally:
            process.kill()


@pytest.fixture
def reviews_every_round(monkeypatch):
    monkeypatch.setattr("hnn_dist.cluster.runtime.SECONDS_BETWEEN_REVIEWS", 0)


@pytest.mark.parametrize("listens", [False, True])
def test_an_unreachable_scheduler_times_out(listens):
    with socket.create_server(("127.0.0.1", 0)) if listens else socket.socket() as port:
        if not listens:
            port.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{port.getsockname()[1]}"
        message = f"cannot reach the scheduler at tcp://{address} within 0.3 s"
        with pytest.raises(ClusterError, match=message), join(address, timeout=0.3):
            pass


@pytest.mark.parametrize(("text", "message"), [(None, "not appeared"), ("[]", "holds no")])
def test_a_useless_scheduler_file_times_out(tmp_path, text, message):
    path = tmp_path / "scheduler.json"
    if text:
        path.write_text(text)
    options = ClusterOptions(scheduler_file=path, timeout=0.1)
    with pytest.raises(ClusterError, match=message), connect(options):
        pass


@pytest.mark.parametrize("address", ["nowhere", "http://127.0.0.1:1", "tls://127.0.0.1:1"])
def test_an_unusable_address_is_refused_at_once(address):
    with pytest.raises(InputError, match=address), join(address):
        pass


@pytest.mark.parametrize(("workers", "message"), [(0, "no workers"), (1, "only 1 of 2 workers")])
def test_too_few_workers_time_out(workers, message):
    with (
        start(workers) as cluster,
        pytest.raises(ClusterError, match=f"has {message} after 1 s"),
        join(cluster.scheduler_address, timeout=1, min_workers=2),
    ):
        pass


@pytest.mark.parametrize("wanted", [1, 3])
def test_an_adaptive_cluster_is_woken_from_zero_to_the_workers_asked_for(wanted):
    with start(0) as cluster:
        cluster.adapt(minimum=0, maximum=4, interval="50ms", wait_count=10**6)
        with join(cluster.scheduler_address, min_workers=wanted, timeout=30) as runtime:
            assert runtime.workers == wanted
            resize(cluster, 0)
            assert runtime.run_collective(lambda comm: comm.size, 1) == [1]
            assert runtime.gather([runtime.submit(abs, -1)]) == [1]
            assert not cluster.scheduler.unrunnable


def test_a_rank_is_at_the_home_of_its_rank_whatever_the_order_of_hosts(monkeypatch):
    with start(2) as cluster:
        set_up, first = worker_setup.set_up, min(cluster.scheduler.workers)

        def apart(job, driver, device, dask_worker):
            host = "b" if dask_worker.address == first else "a"
            return replace(set_up(job, driver, device, dask_worker), host=host)

        monkeypatch.setattr(
            "hnn_dist.cluster.workers.worker_setup",
            SimpleNamespace(**vars(worker_setup) | {"set_up": apart}),
        )
        with join(cluster.scheduler_address) as runtime:
            homes = runtime.gather(runtime.map(lambda _: get_worker().address, range(2)))
            assert homes == list(runtime._workers.usable) and homes[1] == first


def test_containers_without_limits_share_their_machines_memory():
    with start(2, memory_limit=None) as cluster, join(cluster.scheduler_address) as runtime:
        fit = runtime._workers.usable
        for address, process in fit.items():
            fit[address] = replace(process, host=address, host_memory=64, machine_memory=64)
        assert runtime._workers.main_memory() == 32
        fit.update({address: replace(process, host_memory=20) for address, process in fit.items()})
        assert runtime._workers.main_memory() == 20


def test_losing_every_worker_times_out():
    with start(1) as cluster, join(cluster.scheduler_address, timeout=1) as runtime:
        resize(cluster, 0)
        with pytest.raises(ClusterError, match="every worker has left"):
            runtime.gather([runtime.submit(int)])


def test_tasks_that_prefer_dead_workers_go_to_their_successor():
    with start(2) as cluster, join(cluster.scheduler_address) as runtime:
        resize(cluster, 0)
        waiting = runtime.map(int, "123")
        resize(cluster, 1)
        assert runtime.gather(waiting) == [1, 2, 3]


def test_losing_the_scheduler_is_a_clear_error(tmp_path):
    file = tmp_path / "scheduler.json"
    command = [sys.executable, "-m", "distributed.cli.dask_scheduler", *LOOPBACK_FLAGS, "--port=0"]
    with (
        subprocess.Popen([*command, f"--scheduler-file={file}"]) as scheduler,
        ExitStack() as stack,
    ):
        stack.callback(scheduler.kill)
        loop = LoopRunner()
        loop.start()
        stack.callback(loop.stop)

        async def start_worker():
            return await Worker(scheduler_file=file, dashboard=False, **LOOPBACK)

        worker = loop.run_sync(start_worker)
        stack.callback(loop.run_sync, worker.close)
        with connect(ClusterOptions(scheduler_file=file, device="cpu")) as runtime:
            threading.Timer(0.1, scheduler.kill).start()
            for _ in ("while waiting", "afterwards"):
                with pytest.raises(ClusterError, match="lost the scheduler"):
                    runtime.gather([runtime.submit(time.sleep, 0.5)])


@pytest.mark.usefixtures("reviews_every_round")
def test_workers_join_and_leave_between_rounds():
    with start(1) as cluster, join(cluster.scheduler_address) as runtime:
        blocks = runtime.map(int, range(6))
        runtime.wait(blocks)
        for workers in (3, 2):
            resize(cluster, workers)
            assert runtime.reduce(operator.add, runtime.map(operator.neg, blocks)) == -15
            names = runtime.gather(runtime.map(worker_name, blocks))
            assert sorted(names) == sorted([*range(workers)] * (6 // workers))


@pytest.mark.usefixtures("reviews_every_round")
def test_a_slow_worker_is_relieved():
    def work(part):
        time.sleep(0.4 if get_worker().name == 1 else 0.01)
        return get_worker().name

    with start(2) as cluster, join(cluster.scheduler_address) as runtime:
        rounds = [runtime.gather(runtime.map(work, range(2))) for _ in range(4)]
    assert 1 in rounds[0]
    assert rounds[2:] == [[0, 0], [0, 0]]


@pytest.mark.usefixtures("reviews_every_round")
def test_a_worker_of_another_version_is_refused_at_first_and_avoided_later(tmp_path):
    (tmp_path / "hnn_dist.py").write_text("__version__ = '0.9'")
    with (
        start(1) as cluster,
        join(cluster.scheduler_address) as under_way,
        worker_process(cluster, tmp_path, PYTHONPATH=str(tmp_path)),
    ):
        (address,) = (a for a, w in cluster.scheduler.workers.items() if w.name == "process")
        message = f"worker at {address} on {socket.gethostname()} has hnn_dist 0.9, but"
        with pytest.raises(ClusterError, match=message), join(cluster.scheduler_address):
            pass
        assert under_way._workers.sees(tmp_path)
        assert under_way.gather([under_way.submit(worker_name, i) for i in range(8)]) == [0] * 8


def test_a_foreign_worker_is_checked_limited_and_given_back(tmp_path, monkeypatch):
    def threads():
        return {library["num_threads"] for library in threadpool_info()}

    # One relative name in two working folders stands for a path that the hosts do not share.
    for age, (folder, text) in enumerate(
        {"driver": "new vectors", "worker": "old vectors"}.items()
    ):
        (tmp_path / folder / "out").mkdir(parents=True)
        (tmp_path / folder / "both.h5").write_text(text)
        os.utime(tmp_path / folder / "both.h5", (0, 1000 - age))
        os.utime(tmp_path / folder / "out", (0, 0))
    (tmp_path / "driver" / "local.h5").touch()
    monkeypatch.chdir(tmp_path / "driver")
    with (
        start(0) as cluster,
        worker_process(cluster, tmp_path / "worker", OPENBLAS_NUM_THREADS="2"),
        Client(cluster, set_as_default=False) as client,
    ):
        with connect(ClusterOptions(), client) as runtime:
            assert runtime.gather([runtime.submit(threads)]) == [{1}]
            for name in ("local.h5", "both.h5", "out"):
                assert runtime._workers.sees(tmp_path / "driver" / name)
                assert not runtime._workers.sees(Path(name))
            assert not any(Path("out").iterdir())
        assert client.submit(threads).result() == {min(2, len(os.sched_getaffinity(0)))}


def test_tls_admits_only_the_holder_of_the_key(cli, tmp_path):
    for name in ("ours", "theirs"):
        assert cli("keygen", tmp_path / name).code == 0
        assert (tmp_path / name).stat().st_mode & 0o777 == 0o600
        tls = yaml.safe_load((tmp_path / name).read_text())["distributed"]["comm"]["tls"]
        (tmp_path / f"{name}.pem").write_text(tls["client"]["cert"] + tls["client"]["key"])
    assert cli("keygen", tmp_path / "ours").code == 2
    ours, theirs = tmp_path / "ours.pem", tmp_path / "theirs.pem"
    roles = {f"tls_{role}_cert": str(ours) for role in ("scheduler", "worker", "client")}
    with start(1, "tls", security=Security(tls_ca_file=str(ours), **roles)) as cluster:
        address = cluster.scheduler_address
        with join(address, tls_ca_file=ours, tls_cert=ours) as runtime:
            assert runtime.gather([runtime.submit(int, "7")]) == [7]
        refused = pytest.raises(ClusterError, match="accepts this certificate")
        with refused, join(address, tls_ca_file=ours, tls_cert=theirs, timeout=0.5):
            pass
        refused = pytest.raises(ClusterError, match="does not require TLS")
        with refused, join(address.removeprefix("tls://"), timeout=0.5):
            pass
        refused = pytest.raises(InputError, match="must be PEM files")
        with refused, join(address, tls_ca_file=ours, tls_cert=tmp_path / "ours"):
            pass


def test_spare_workers_stay_idle_until_one_is_needed():
    def ranks():
        return runtime.run_collective(lambda comm: comm.size, 9), set(runtime._workers.usable)

    with start(2) as cluster, join(cluster.scheduler_address, max_workers=2) as runtime:
        sizes, first = ranks()
        resize(cluster, 3)
        assert ranks() == (sizes, first) == ([2, 2], first)
        cluster.sync(cluster.workers[0].close)
        sizes, later = ranks()
        assert (sizes, len(later & first)) == ([2, 2], 1)
