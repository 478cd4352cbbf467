"""A collective on a worker: the Dask task of one rank, and its connections to the other ranks.

A rank does not detect failures. If a peer is gone it keeps waiting, until the driver, which
monitors all ranks, cancels its task.
"""

import asyncio
import pickle
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np
from distributed import Worker, get_worker, secede
from distributed.comm import Comm, connect
from distributed.protocol import to_serialize

from hnn_dist.cluster import internals, nccl, unix_sockets
from hnn_dist.cluster.communicator import (
    POLL_SECONDS,
    Communicator,
    CommunicatorError,
    HostTransport,
)

T = TypeVar("T")

OPERATION = "hnn-dist-collective"
SECONDS_BETWEEN_REPORTS = 1.0
SECONDS_TO_LEAVE = 2.0
BUSY = 0.1
"""The share of a core that tells a long step from a stuck one. An idle worker takes far less."""

WORKING, WAITING, IDLE = "working", "waiting", "idle"

_nccl_lock = threading.Lock()


@dataclass(frozen=True)
class Group:
    """A process group: by rank, each worker's address and its id, which a restart changes."""

    name: str
    addresses: tuple[str, ...]
    ids: tuple[str, ...]
    device: str
    timeout: float
    nccl: bool
    one_host: bool
    unix_sockets: bool


def run_rank(group: Group, rank: int, function: Callable[..., T], *args: Any) -> T:
    """Run ``function(comm, *args)`` in a thread of its own, so that the task can always end."""
    worker = get_worker()
    if worker.id != group.ids[rank]:
        raise CommunicatorError(f"the worker at {worker.address} was restarted")
    secede()  # or two collectives could each hold a thread that the other is waiting for

    def report(kind: str, value: Any) -> None:
        worker.log_event(group.name, (rank, kind, value))

    def work() -> None:
        try:
            host_transport = comm.transport
            comm.sum(np.zeros(1))  # barrier: an inbox exists only while its rank or a sender does
            if group.nccl:
                comm.transport = _nccl_transport(comm, worker, group, stack) or host_transport
            with ExitStack() as sockets:  # closed by this thread, which alone uses them
                if group.unix_sockets:
                    comm.transport = unix_sockets.join(comm, sockets) or host_transport
                comm.messages = comm.bytes = 0
                result = function(comm, *args)
            comm.transport = host_transport
            comm.sum(np.zeros(1))  # barrier: a peer may still be receiving
            outcome.set_result(result)
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)  # they hold the rank's arrays
            outcome.set_exception(error)

    outcome: Future[T] = Future()
    with ExitStack() as stack:
        connections = stack.enter_context(closing(_Connections(worker, group, rank, report)))
        comm = Communicator(
            rank,
            len(group.addresses),
            HostTransport(connections.post, connections.inbox),
            lambda _, event: report("event", pickle.dumps(event)),
            device=group.device,
            threads=internals.threads_and_memory(worker)[0],
        )
        threading.Thread(target=work, name=group.name, daemon=True).start()
        if _supervise(comm, outcome, internals.cancellation(worker), report):
            return outcome.result()
        comm.aborted.set()
        wait([outcome], SECONDS_TO_LEAVE)
        raise CommunicatorError(f"the worker at {worker.address} was told to stop")


def _nccl_transport(
    comm: Communicator, worker: Worker, group: Group, stack: ExitStack
) -> nccl.Nccl | None:
    """Set up NCCL unless another job is using it: two communicators on one GPU can deadlock."""
    with ExitStack() as unused:
        if mine := _nccl_lock.acquire(blocking=False):
            unused.callback(_nccl_lock.release)
        if not comm.unanimous(mine):
            return None
        if transport := nccl.join(comm, worker.address, group.one_host):
            transport.freed = unused.pop_all().close
            stack.callback(transport.close)
            if comm.aborted.is_set():  # the stack may have been left already
                transport.close()
        return transport


def _supervise(
    comm: Communicator,
    outcome: Future,
    cancelled: Callable[[], bool],
    report: Callable[[str, Any], None],
) -> bool:
    """Report each change of the rank's state. Return True when it ends, False if cancelled."""
    state, steps, clock, used = WORKING, 0, time.monotonic(), time.process_time()
    while not wait([outcome], POLL_SECONDS).done:
        if cancelled():
            return False
        if (elapsed := time.monotonic() - clock) > SECONDS_BETWEEN_REPORTS:
            busy = time.process_time() - used > BUSY * elapsed and not comm.waiting
            now = WORKING if busy or comm.steps > steps else WAITING if comm.waiting else IDLE
            if now != state:
                report("state", now)
            state, steps, clock, used = now, comm.steps, time.monotonic(), time.process_time()
    return True


class _Inbox(dict[int, SimpleQueue]):
    """A queue for each sender. Whichever comes first makes it: the rank, or a peer's message."""

    def __missing__(self, sender: int) -> SimpleQueue:
        return self.setdefault(sender, SimpleQueue())


_inboxes: WeakValueDictionary[tuple[str, int], _Inbox] = WeakValueDictionary()
_inboxes_lock = threading.Lock()


def _inbox(name: str, rank: int) -> _Inbox:
    with _inboxes_lock:
        return _inboxes.setdefault((name, rank), _Inbox())


def listening(worker: Worker) -> AbstractContextManager:
    """Let a worker receive ranks' arrays on its existing Dask port."""
    return internals.handling(worker, OPERATION, _receive)


async def _receive(comm: Comm, name: str, sender: int, receiver: int) -> None:
    inbox = _inbox(name, receiver)
    with suppress(OSError):
        while True:
            inbox[sender].put((await comm.read())[0])


class _Connections:
    """One of Dask's connections to each peer that is sent anything, served by the worker's loop."""

    def __init__(
        self, worker: Worker, group: Group, rank: int, report: Callable[[str, Any], None]
    ) -> None:
        self.inbox = _inbox(group.name, rank)
        self._worker, self._group, self._rank, self._report = worker, group, rank, report
        self._loop = internals.event_loop(worker)
        self._outboxes: dict[int, asyncio.Queue] = {}
        self._senders: list[Future] = []

    def post(self, peer: int, array: np.ndarray) -> None:
        if peer not in self._outboxes:
            self._outboxes[peer] = asyncio.Queue()
            self._senders.append(asyncio.run_coroutine_threadsafe(self._send(peer), self._loop))
        message = [to_serialize(array)]
        self._loop.call_soon_threadsafe(self._outboxes[peer].put_nowait, message)

    def close(self) -> None:
        """Close the connections, even to a peer that has stopped reading."""
        for outbox in list(self._outboxes.values()):
            self._loop.call_soon_threadsafe(outbox.put_nowait, None)
        for sender in wait(list(self._senders), SECONDS_TO_LEAVE).not_done:
            sender.cancel()

    async def _send(self, peer: int) -> None:
        group, comm = self._group, None
        greeting = {"name": group.name, "sender": self._rank, "receiver": peer}
        try:
            comm = await connect(
                group.addresses[peer],
                group.timeout / 2,
                **internals.credentials(self._worker),
            )
            await comm.write({"op": OPERATION, "reply": False, **greeting})
            while message := await self._outboxes[peer].get():
                await comm.write(message)
            await comm.close()
        except OSError as error:
            self._report("unreachable", f"cannot reach {group.addresses[peer]} ({error})")
        finally:
            if comm:
                comm.abort()
