"""Worker processes with a stand-in card each: NCCL between them, and counting on their cores."""

import os
import threading
import time
from contextlib import contextmanager

import dask
import numpy as np
import pytest

import hnn_dist
from hnn_dist.cluster import devices, worker_setup
from hnn_dist.cluster.communicator import CommunicatorError
from hnn_dist.cluster.connect import connect
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.kernels.arrays import module_for, to_host
from hnn_dist.retrieval.exact import layout
from tests.cluster.test_internals import until
from tests.gpu import nccl_standin

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client(stub_driver, tmp_path_factory):
    """The stand-in has one bus address, but the slices of a card count as cards."""
    variables = {
        "CUDA_VISIBLE_DEVICES": "MIG-a,MIG-b",
        "NCCL_STANDIN": tmp_path_factory.mktemp("n"),
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (stub_driver | variables).items():
            patch.setenv(name, str(value))
        patch.setattr(devices, "count_gpus", lambda: 2)
        preload = {"distributed.worker.preload": ["tests.gpu.worker"]}
        with dask.config.set(preload), connect(ClusterOptions(workers=2)) as runtime:
            yield runtime.client


@pytest.fixture
def runtime(client):
    with connect(ClusterOptions(), client) as runtime:
        yield runtime


def transport(comm):
    assert to_host(comm.sum(module_for("cuda").ones(3))).tolist() == [2, 2, 2]
    return type(comm.transport).__name__


def aborted():
    return nccl_standin.aborted.total()


def test_each_worker_is_given_its_own_card(client):
    assert sorted(client.run(os.getenv, "CUDA_VISIBLE_DEVICES").values()) == ["MIG-a", "MIG-b"]


def test_two_cards_use_nccl_and_let_go_of_it(runtime, client):
    before = sum(client.run(aborted).values())
    assert runtime.run_collective(transport, 2) == ["Nccl", "Nccl"]
    with pytest.raises(ZeroDivisionError):
        runtime.run_collective(lambda comm: comm.sum(np.array(1 // comm.rank)), 2)
    until(lambda: sum(client.run(aborted).values()) == before + 4)


def test_the_passes_of_hnn_build_no_communicator(client, monkeypatch):
    monkeypatch.setattr(layout, "_LEAST_PAIRS", 1000)  # so that each worker has a block
    x, y = np.random.default_rng(0).standard_normal((2, 200, 8))
    before = client.run(aborted)
    options = {"solver": "sketch", "precision": "double", "epsilon": 0.1}
    assert hnn_dist.fit(x, y, client=client, min_workers=2, **options).passes > 1
    assert client.run(aborted) == before


def test_workers_on_one_card_do_without(runtime):
    places = runtime._workers.devices.places
    places.update(dict.fromkeys(places, "one card"))
    assert runtime.run_collective(transport, 2) == ["HostTransport", "HostTransport"]


def test_a_second_job_does_without(runtime, client, tmp_path):
    def first(comm):
        comm.emit("holding")
        until((tmp_path / "done").exists)
        return transport(comm)

    def second(rank, event):
        if rank == 0:
            with connect(ClusterOptions(), client) as other:
                found.extend(other.run_collective(transport, 2))
            (tmp_path / "done").touch()

    found = []
    assert runtime.run_collective(first, 2, on_event=second) == ["Nccl", "Nccl"]
    assert found == ["HostTransport", "HostTransport"]


def test_after_a_failure_of_nccl_the_next_collective_does_without(runtime):
    def fail(comm):
        def refuse():
            raise nccl_standin.NcclError("NCCL_ERROR_SYSTEM_ERROR")

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(nccl_standin, "groupEnd", refuse)
            transport(comm)

    with pytest.raises(CommunicatorError, match="NCCL failed"):
        runtime.run_collective(fail, 2)
    assert runtime.run_collective(transport, 2) == ["HostTransport", "HostTransport"]


_running = []


@contextmanager
def running():
    _running.append(threading.get_ident())
    try:
        yield
    finally:
        _running.remove(threading.get_ident())


def company(part, barrier=None):
    """Return how many tasks ran at once on this worker."""
    with running():
        if barrier:
            _barrier(barrier).wait(30)
        time.sleep(0.02)
        return os.getpid(), len(_running)


def _barrier(parties, barriers={}):  # noqa: B006
    return barriers.setdefault(parties, threading.Barrier(parties))


def test_counting_takes_every_core_and_gpu_tasks_still_take_turns(client):
    client.run(lambda: setattr(worker_setup, "CPU_COUNT", 6))
    with connect(ClusterOptions(), client) as runtime:
        cores = runtime.on_cores()
        assert (runtime.slots, cores.slots, cores.device) == (2, 6, "cpu")
        counted = cores.gather(cores.map(company, range(18), 3))
        assert (len({pid for pid, _ in counted}), max(many for _, many in counted)) == (2, 3)
        assert {many for _, many in runtime.gather(runtime.map(company, range(8)))} == {1}


def test_embed_counts_on_the_cores_and_decomposes_over_nccl(client, runtime, tmp_path):
    words = np.random.default_rng(0).integers(0, 24, (300, 8))
    text = [" ".join(f"w{chr(97 + word)}" for word in line) for line in words]
    (path := tmp_path / "en.txt").write_text("\n".join(text))
    before = sum(client.run(aborted).values())
    found = hnn_dist.embed({"en": path}, rank=3, client=client, min_workers=2, scratch=tmp_path)
    assert sum(client.run(aborted).values()) == before + 2
    exact = hnn_dist.embed({"en": path}, rank=3, device="cpu")
    np.testing.assert_allclose(found.decomposition.S, exact.decomposition.S, rtol=1e-4)
