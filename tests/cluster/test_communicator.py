"""One suite for every way that a collective's arrays travel."""

import logging
import os
import tempfile
import threading
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, Security

from hnn_dist.cluster import nccl, unix_sockets
from hnn_dist.cluster.communicator import Communicator, CommunicatorError
from hnn_dist.cluster.connect import connect
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.errors import InputError
from hnn_dist.kernels.arrays import module_for, module_of, to_host
from tests.cluster.test_joining import start
from tests.ranks import run_on_threads

MOST = 6
LOOPBACK = "tcp://127.0.0.1:1"


@contextmanager
def workers_in_threads(count, **arguments):
    with (
        start(count, **arguments) as cluster,
        Client(cluster, set_as_default=False) as client,
        connect(ClusterOptions(device="cpu"), client) as runtime,
    ):
        yield runtime


@pytest.fixture(scope="module")
def over_tls():
    with workers_in_threads(MOST, protocol="tls", security=Security.temporary()) as runtime:
        yield runtime


@pytest.fixture
def library(monkeypatch, tmp_path):
    """The stand-ins for CuPy and NCCL."""
    pytest.importorskip("cupy", reason="the stand-in checks names against CuPy (the dev extra)")
    from tests.gpu import nccl_standin, standin

    monkeypatch.setattr(os, "environ", {"NCCL_STANDIN": str(tmp_path)})
    monkeypatch.setattr(nccl_standin, "available", True)
    with standin.installed():
        yield nccl_standin


def over_nccl(function, comm, *args):
    if comm.size > 1:
        comm.transport = nccl.join(comm, LOOPBACK, one_host=True)
        comm.messages = comm.bytes = 0
    return function(comm, *args)


def over_sockets(function, comm, *args):
    with ExitStack() as stack:
        comm.transport = unix_sockets.join(comm, stack)
        comm.messages = comm.bytes = 0
        return function(comm, *args)


@pytest.fixture(
    params=[
        "threads",
        "Unix sockets",
        pytest.param("Dask", marks=pytest.mark.slow),
        "GPUs through main memory",
        "NCCL",
    ]
)
def run(request):
    if request.param == "threads":
        return run_on_threads
    if request.param == "Dask":
        return partial(request.getfixturevalue("over_tls").run_collective, brief=True)
    if request.param == "Unix sockets":
        return lambda function, *args: run_on_threads(partial(over_sockets, function), *args)
    request.getfixturevalue("library")
    on_gpus = partial(run_on_threads, device="cuda")
    if request.param == "NCCL":
        return lambda function, *args, **more: on_gpus(partial(over_nccl, function), *args, **more)
    return on_gpus


def terms(rank):
    """Of such unlike sizes that any other order of adding gives other bits."""
    rng = np.random.default_rng(rank)
    return (rng.standard_normal((40, 3)) * 10.0 ** rng.integers(-4, 4, (40, 3))).astype("f4")


def add_up(comm):
    ours = terms(comm.rank)
    on_device = module_for(comm.device).asarray(ours)
    totals = comm.sum(ours), comm.sum(on_device), comm.sum(ours.T)
    assert [module_of(total) for total in totals] == [np, module_of(on_device), np]
    found = totals[0].copy(), to_host(totals[1]).copy(), totals[2].T.copy()
    for total in totals:
        total *= 0  # each is the rank's own
    np.testing.assert_array_equal(ours, terms(comm.rank))
    return found, int(comm.sum(np.array(comm.rank)))


ORDERS = {
    1: lambda a: a,
    2: lambda a, b: a + b,
    3: lambda a, b, c: (a + c) + b,
    6: lambda a, b, c, d, e, f: ((a + e) + (b + f)) + (c + d),
}


@pytest.mark.parametrize("size", ORDERS)
def test_a_sum_has_the_same_bits_on_every_rank_and_transport(run, size):
    exact = ORDERS[size](*map(terms, range(size)))
    results = run(add_up, size)
    assert len(results) == size
    for totals, ranks in results:
        assert {total.tobytes() for total in totals} == {exact.tobytes()}
        assert ranks == size * (size - 1) // 2


@pytest.mark.parametrize(("size", "messages"), [(1, 0), (2, 2), (7, 14), (16, 64), (64, 384)])
def test_the_traffic_of_a_sum_grows_as_n_log_n(size, messages):
    def count(comm):
        assert comm.sum(np.ones(5))[0] == size
        return comm.messages, comm.bytes

    assert tuple(np.sum(run_on_threads(count, size), axis=0)) == (messages, 40 * messages)


def rows(sender, receiver, turn):
    """Some are empty, and some are megabytes, which no socket's buffer holds."""
    count = (0, 3, 200_000)[(sender + 2 * receiver + turn) % 3]
    return np.arange(count * 8, dtype="f4").reshape(count, 8)[:, ::2] + (10 * sender + receiver)


def swap(comm):
    xp = module_for(comm.device)
    for turn in range(3):
        # The last rank only receives.
        senders = [rank for rank in range(comm.size - 1) if rank != comm.rank]
        receivers = [rank for rank in range(comm.size) if comm.size - 1 != comm.rank != rank]
        outgoing = {to: xp.asarray(rows(comm.rank, to, turn)) for to in receivers}
        expected = {sender: rows(sender, comm.rank, turn) for sender in senders}
        arrived = comm.exchange(outgoing, {s: (a.shape, a.dtype) for s, a in expected.items()})
        arrived = arrived()
        assert list(arrived) == senders
        for sender, array in arrived.items():
            assert module_of(array) is xp
            assert np.array_equal(to_host(array), expected[sender])
    return comm.messages, comm.bytes


def test_an_exchange_delivers_each_array_in_its_turn(run):
    assert run(swap, 3) == [(6, 2 * 200_003 * 16), (6, 2 * 200_003 * 16), (0, 0)]


def test_the_driver_gets_every_event_in_order(run):
    def speak(comm, word):
        for number in range(30):
            comm.emit({"number": np.int64(number), "word": word})

    heard = {0: [], 1: []}
    run(speak, 2, lambda rank, size: (f"{rank} of {size}",), lambda r, e: heard[r].append(e))
    for rank, events in heard.items():
        assert events == [{"number": number, "word": f"{rank} of 2"} for number in range(30)]


def test_an_error_arrives_as_itself_and_frees_the_others(run):
    def fail(comm):
        if comm.rank == 1:
            raise InputError("row 7 is not finite")
        comm.sum(np.ones(1))

    with pytest.raises(InputError, match="row 7"):
        run(fail, 3)
    assert run(lambda comm: comm.sum(np.ones(1))[0], 3) == [3, 3, 3]


@pytest.mark.parametrize("wrapped", [partial, partial(partial, over_sockets)])
def test_ranks_that_are_out_of_step_give_no_wrong_sum(wrapped):
    with pytest.raises(RuntimeError, match=r"expected float64 \(\d,\) from rank"):
        run_on_threads(wrapped(lambda comm: comm.sum(np.ones(1 + comm.rank))), 2)


def transport(comm):
    return type(comm.transport).__name__, comm.sum(np.ones(1))[0]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "used"), [("t", "UnixSockets"), ("t" * 120, "HostTransport")])
def test_one_host_uses_sockets_if_it_can_name_them(over_tls, monkeypatch, name, used):
    with tempfile.TemporaryDirectory() as short:
        (folder := Path(short, name)).mkdir()
        monkeypatch.setattr(tempfile, "tempdir", str(folder))
        assert over_tls.run_collective(transport, 3) == [(used, 3)] * 3
        assert not any(folder.iterdir())


def test_a_rank_whose_peer_has_closed_its_socket_waits_to_be_aborted():
    def work(comm):
        if comm.rank == 0:
            threading.Timer(0.05, comm.aborted.set).start()
            with pytest.raises(CommunicatorError, match="aborted"):
                comm.sum(np.ones(10**6))
        return comm.aborted.is_set()

    assert run_on_threads(partial(over_sockets, work), 2) == [True, False]


@pytest.mark.slow
def test_sending_starts_before_the_wait(over_tls):
    def work(comm):
        peer, arrived = 1 - comm.rank, _arrived()
        exchange = comm.exchange({peer: np.ones(10**6)}, {peer: ((10**6,), "f8")})
        if comm.rank == 0:
            assert arrived.wait(30)
        exchange()
        arrived.set()
        return True

    assert over_tls.run_collective(work, 2, brief=True) == [True, True]


def _arrived(event=threading.Event()):  # noqa: B008
    return event


def test_a_communicator_of_one_needs_nothing():
    comm = Communicator()
    comm.emit("unheard")
    assert (comm.sum(np.ones(2)).tolist(), comm.exchange({}, {})()) == ([1, 1], {})


def test_a_collective_is_no_larger_than_the_cluster_and_takes_remote_arguments(runtime):
    shared = runtime.share("rows")
    found = runtime.run_collective(
        lambda comm, x: (comm.size, comm.threads, x), 5, lambda *_: [shared]
    )
    assert found == [(1, 2, "rows")]


class TestChoosingNccl:
    def choices(self, address=LOOPBACK, one_host=True):
        found = run_on_threads(lambda comm: nccl.join(comm, address, one_host), 3, device="cuda")
        return {transport is not None for transport in found}

    def test_it_listens_where_the_worker_does(self, library):
        assert self.choices() == {True}
        assert os.environ[nccl.INTERFACE] == "=lo"

    def test_it_takes_nothing_out_of_tls_unless_told_to(self, library, caplog):
        caplog.set_level(logging.WARNING)
        assert self.choices("tls://node:1") == {True}
        assert self.choices("tls://node:1", one_host=False) == {False}
        assert "does not encrypt" in caplog.text
        os.environ[nccl.INTERFACE] = "ib0"
        assert self.choices("tls://node:1", one_host=False) == {True}

    def test_all_do_without_it_if_it_is_missing(self, library, monkeypatch):
        monkeypatch.setattr(library, "available", False)
        assert self.choices() == {False}

    def test_all_give_it_up_if_one_cannot_start(self, library, monkeypatch):
        monkeypatch.setattr(library, "broken_rank", 1)
        library.aborted.clear()
        assert self.choices() == {False}
        assert library.aborted.total() == 2

    def test_all_do_without_it_if_one_lacks_the_interface(self, library, monkeypatch, caplog):
        calls = count()

        def get_unique_id(original=library.get_unique_id):
            if next(calls) == 1:
                raise library.NcclError("NCCL_ERROR_INVALID_USAGE")
            return original()

        monkeypatch.setattr(library, "get_unique_id", get_unique_id)
        assert self.choices() == {False}
        assert "NCCL_ERROR_INVALID_USAGE" in caplog.text


def test_nccl_is_not_aborted_while_a_thread_is_inside_it(library, monkeypatch):
    communicator = library.NcclCommunicator(2, library.get_unique_id(), 0)
    transport, events = nccl.Nccl(library, communicator), []
    transport.freed = lambda: events.append("freed")
    monkeypatch.setattr(communicator, "abort", lambda: events.append("aborted"))

    def connect_to_a_peer():
        transport.close()
        events.append("left NCCL")

    monkeypatch.setattr(library, "groupEnd", connect_to_a_peer)
    transport.start({}, {})
    transport.close()
    assert events == ["left NCCL", "aborted", "freed"]
    with pytest.raises(CommunicatorError):
        transport.start({}, {})
