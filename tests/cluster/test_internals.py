"""Each test fails if Dask changes a part that hnn_dist.cluster.internals relies on."""

import asyncio
import logging
import re
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster, Status, get_worker
from distributed.batched import BatchedSend
from distributed.comm import connect, inproc
from distributed.protocol import dask_deserialize, deserialize, serialize

import hnn_dist
from hnn_dist.cluster import internals
from tests.gpu.conftest import cupy  # noqa: F401


def start(workers, processes=False):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=2,
        memory_limit=10**11 if processes else None,
        processes=processes,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
    )


@pytest.fixture
def client():
    with start(1) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_no_other_file_reaches_into_dask():
    documented = "system |comm import (Comm, |connect|get_address)|protocol import to_serialize$"
    inner = re.compile(rf"(from|import) distributed\.(?!{documented})", re.M)
    files = Path(hnn_dist.__file__).parent.rglob("*.py")
    assert [path.name for path in files if inner.search(path.read_text("utf-8"))] == [
        "internals.py"
    ]


def test_inproc_addresses_are_named_without_the_network_and_only_once(monkeypatch):
    monkeypatch.setattr(inproc, "global_manager", inproc.Manager())
    monkeypatch.setattr(inproc, "get_ip", lambda: "an outer interface")
    internals.name_inproc_addresses("127.0.0.1")
    internals.name_inproc_addresses("127.0.0.2")
    assert inproc.new_address().startswith("inproc://127.0.0.1/")


def test_no_stream_holds_messages_back(client):
    def streams(owner):
        values = list(vars(owner).values())
        values += [each for value in values if type(value) is dict for each in value.values()]
        return [value for value in values if isinstance(value, BatchedSend)]

    cluster = client.cluster
    found = [s for owner in (client, cluster.scheduler, cluster.workers[0]) for s in streams(owner)]
    assert len(found) >= 4
    assert all(stream.interval > 0 for stream in found)
    internals.send_without_delay(client, cluster.scheduler)
    assert client.submit(abs, -1).result() == 1
    assert {stream.interval for stream in found} == {0}


@pytest.mark.slow
def test_a_busy_worker_process_is_described_then_killed_for_good():
    with start(1, processes=True) as cluster, Client(cluster, set_as_default=False) as client:
        (found,) = client.run(
            lambda dask_worker: internals.threads_and_memory(dask_worker)
        ).values()
        (told,) = client.scheduler_info()["workers"].values()
        assert found == (2, told["memory_limit"])
        nanny = cluster.workers[0]
        process = psutil.Process(nanny.pid)
        busy = client.submit(time.sleep, 600)
        until(lambda: any(client.processing().values()))
        cluster.sync(internals.stop_workers, cluster, callback_timeout=30)
        assert not process.is_running()
        assert (nanny.status, nanny.pid, busy.done()) == (Status.closed, None, False)


def test_a_stranded_task_starts_only_when_rescheduled():
    with start(0) as cluster, Client(cluster, set_as_default=False) as client:
        task = client.submit(abs, -1, workers=["gone"], allow_other_workers=True)
        until(lambda: cluster.scheduler.unrunnable)
        cluster.scale(1)
        until(lambda: cluster.scheduler.running)
        assert cluster.scheduler.unrunnable, "Dask starts it by itself now: delete `reschedule`"
        client.run_on_scheduler(internals.reschedule)
        assert task.result(timeout=30) == 1


@pytest.mark.slow
@pytest.mark.parametrize("order", "CF")
def test_a_gpu_array_is_received_by_cupy_alone(cupy, order):  # noqa: F811
    values = np.arange(6.0).reshape(2, 3).copy(order)
    header, frames = serialize(cupy.asarray(values), serializers=["dask"], on_error="raise")
    theirs = dask_deserialize.dispatch(cupy.ndarray)
    with internals.receiving_arrays_with(cupy):
        np.testing.assert_array_equal(cupy.asnumpy(deserialize(header, frames)), values)
    assert dask_deserialize.dispatch(cupy.ndarray) is theirs


def test_a_coroutine_on_the_event_loop_can_use_the_client(client):
    async def work():
        return await client.gather(client.submit(abs, -1), asynchronous=True)

    running = asyncio.run_coroutine_threadsafe(work(), internals.event_loop(client))
    assert running.result(30) == 1


def test_a_worker_connects_to_a_handler_of_ours(client):
    worker = client.cluster.workers[0]

    async def echo(comm, word):
        await comm.write([word, await comm.read()])

    async def call():
        comm = await connect(worker.address, **internals.credentials(worker))
        await comm.write({"op": "echo", "reply": False, "word": "first"})
        await comm.write("second")
        answer = await comm.read()
        await comm.close()
        return list(answer)

    with internals.handling(worker, "echo", echo):
        running = asyncio.run_coroutine_threadsafe(call(), internals.event_loop(worker))
        assert running.result(30) == ["first", "second"]


def test_a_task_can_tell_that_it_was_cancelled(client):
    def task():
        cancelled = internals.cancellation(worker := get_worker())
        worker.log_event("seen", cancelled())
        until(cancelled)
        worker.log_event("seen", True)

    future = client.submit(task)
    until(lambda: client.get_events("seen"))
    future.release()
    until(lambda: [event for _, event in client.get_events("seen")] == [False, True])


@pytest.mark.slow
def test_a_heartbeat_renews_a_workers_age(client):
    def age():
        (seconds,) = client.run_on_scheduler(internals.heartbeats).values()
        return seconds

    until(lambda: 0.2 < age() < 30)
    until(lambda: age() < 0.2)


def test_a_worker_past_the_clusters_patience_is_overdue_and_can_be_given_up(client):
    scheduler, worker = client.cluster.scheduler, client.cluster.workers[0]
    assert not client.run_on_scheduler(internals.overdue)
    worker.periodic_callbacks["heartbeat"].stop()

    def aged(dask_scheduler):
        dask_scheduler.workers[worker_address].last_seen -= dask_scheduler.worker_ttl + 1
        return internals.overdue(dask_scheduler)

    worker_address = worker.address
    assert client.run_on_scheduler(aged) == {worker_address}
    client.run_on_scheduler(internals.remove_workers, [worker_address])
    assert not scheduler.workers


def test_an_own_loop_times_out_even_inside_another():
    async def notebook():
        internals.run_on_own_loop(asyncio.Event().wait, 0.01)

    with pytest.raises(TimeoutError):
        asyncio.run(notebook())


def test_the_log_is_silenced_for_a_while(capsys, monkeypatch):
    logger = logging.getLogger("distributed")
    monkeypatch.setattr(logger, "handlers", [logging.StreamHandler(sys.stderr)])
    monkeypatch.setattr(logger, "propagate", False)
    with internals.silenced():
        logging.getLogger("distributed.core").error("during")
    logging.getLogger("distributed.core").error("after")
    assert capsys.readouterr().err == "after\n"
