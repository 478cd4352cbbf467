"""A collective of real processes ends, and leaves nothing running, whatever goes wrong."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import numpy as np
import psutil
import pytest
from distributed import comm

from hnn_dist.cluster.communicator import CommunicatorError
from hnn_dist.cluster.connect import connect
from hnn_dist.cluster.settings import ClusterOptions
from tests.cluster.test_internals import until
from tests.keys import key_file

TIMEOUT = 3


@pytest.fixture(scope="module")
def client():
    with connect(ClusterOptions(workers=2, threads=1, device="cpu")) as runtime:
        yield runtime.client


@pytest.fixture
def runtime(client):
    client.wait_for_workers(2, timeout=60)
    client.run(lambda: os.getpid() and count)  # importing may take longer than the timeout
    with connect(ClusterOptions(device="cpu", timeout=TIMEOUT), client) as runtime:
        yield runtime
    until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.active_keys)).values()))
    until(lambda: not any(client.run(rank_threads).values()))
    assert not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))


def rank_threads():
    return [
        thread.name for thread in threading.enumerate() if thread.name.startswith("collective-")
    ]


def count(comm):
    return int(comm.sum(np.ones(1))[0])


def forever(comm, fault=None):
    comm.emit(os.getpid())
    count(comm)
    if fault and comm.rank == 1:
        fault()
    while True:
        count(comm)
        time.sleep(0.01)


def test_a_rank_that_dies_is_not_run_again(runtime):
    started = []
    with pytest.raises(CommunicatorError, match="lost the worker"):
        runtime.run_collective(
            forever,
            2,
            lambda *_: [lambda: time.sleep(0.2) or os._exit(1)],
            lambda rank, _: started.append(rank),
        )
    assert sorted(started) == [0, 1]
    assert set(runtime.run_collective(count, size := runtime.remaining())) == {size}


def test_a_frozen_rank_is_left_out_of_the_next_collective(runtime):
    frozen = []

    def freeze(rank, pid):
        if rank == 1:
            frozen.append(psutil.Process(pid))
            frozen[0].suspend()

    try:
        with pytest.raises(CommunicatorError, match="lost the worker"):
            runtime.run_collective(forever, 2, on_event=freeze)
        assert runtime.run_collective(lambda comm: os.getpid(), 2) not in ([frozen[0].pid], [])
        assert runtime.remaining() == 1
    finally:
        frozen[0].resume()


def test_a_stuck_rank_gives_its_task_up(runtime, client, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    try:
        with pytest.raises(CommunicatorError, match="lost the worker"):
            runtime.run_collective(forever, 2, lambda *_: [pipe.read_bytes])
        assert runtime.run_collective(count, 2) == [1]
        until(lambda: not any(client.run(lambda dask_worker: dask_worker.active_keys).values()))
    finally:
        pipe.write_bytes(b"")


def test_ranks_that_cannot_reach_each_other_are_all_kept(runtime, client):
    async def refuse(*arguments, **credentials):
        raise OSError("a firewall")

    client.run(lambda: setattr(import_module("hnn_dist.cluster.rank"), "connect", refuse))
    try:
        with pytest.raises(
            CommunicatorError, match=r"waiting for others: .* cannot reach .*a firewall"
        ):
            runtime.run_collective(count, 2)
    finally:
        client.run(lambda: setattr(import_module("hnn_dist.cluster.rank"), "connect", comm.connect))
    assert runtime.remaining() == 2


def test_a_long_step_is_no_stall(runtime):
    def work(comm):
        end = time.monotonic() + (TIMEOUT + 3) * comm.rank
        while time.monotonic() < end:
            np.ones(10**5).sum()
        return count(comm)

    assert runtime.run_collective(work, 2) == [2, 2]


def test_ctrl_c_ends_the_ranks(runtime):
    with pytest.raises(KeyboardInterrupt):
        runtime.run_collective(forever, 2, on_event=lambda *_: signal.raise_signal(signal.SIGINT))


DRIVER = """
import os, pathlib, sys, numpy
from hnn_dist.cluster.connect import connect
from hnn_dist.cluster.settings import ClusterOptions

def forever(comm):
    comm.emit("started")
    while True:
        comm.sum(numpy.ones(1))

tls = dict.fromkeys(("tls_ca_file", "tls_cert"), pathlib.Path(sys.argv[2]))
with connect(ClusterOptions(scheduler=sys.argv[1], device="cpu", **tls)) as runtime:
    runtime.run_collective(forever, 2, on_event=lambda *_: os.kill(os.getpid(), 9))
"""


def test_a_dead_driver_ends_the_ranks(runtime, client):
    command = [sys.executable, "-c", DRIVER, client.scheduler.address, key_file(client)]
    assert subprocess.run(command, timeout=120).returncode == -signal.SIGKILL
    until(lambda: not any(client.run(rank_threads).values()))


def test_two_collectives_that_take_the_workers_in_opposite_orders(client, runtime):
    """Each collective's first rank starts on another worker, before either's second is sent."""
    both = threading.Barrier(2)

    def arguments(rank, size):
        if rank == 1:
            until(lambda: all(client.run(rank_threads).values()))
            both.wait(30)
        return ()

    with connect(ClusterOptions(device="cpu"), client) as other, ThreadPoolExecutor(2) as pool:
        other._workers.usable = dict(reversed(other._workers.usable.items()))
        jobs = [pool.submit(each.run_collective, count, 2, arguments) for each in (runtime, other)]
        assert [job.result(60) for job in jobs] == [[2, 2], [2, 2]]
