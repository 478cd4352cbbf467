"""The transport between GPUs, over NCCL. This has never run on a GPU, only on a stand-in.

Only NCCL's sends and receives are used. Its all-reduce picks an order of addition at run time,
so its results would not be reproducible.
"""

import logging
import os
import socket
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import psutil

from hnn_dist.cluster.communicator import Arrival, Communicator, CommunicatorError, Expected
from hnn_dist.kernels.arrays import Array, module_for

log = logging.getLogger("hnn_dist.kernels.gpu")

VARIABLES = INTERFACE, DIAGNOSTICS = "NCCL_SOCKET_IFNAME", "NCCL_RAS_ENABLE"


class Nccl:
    """A transport with a stream of its own, so that sending overlaps with arithmetic.

    ``freed`` is called once its communicator is gone.
    """

    def __init__(self, library: Any, communicator: Any) -> None:
        self._cupy, self._library, self._communicator = module_for("cuda"), library, communicator
        self._stream = self._cupy.cuda.Stream(non_blocking=True)
        self._inside_nccl, self._closed = threading.Lock(), False
        self.freed: Callable[[], None] = lambda: None

    def start(self, outgoing: Mapping[int, Array], incoming: Expected) -> Arrival:
        cupy, nccl, communicator = self._cupy, self._library, self._communicator
        sent = {rank: cupy.asarray(array, order="C") for rank, array in outgoing.items()}
        received = {rank: cupy.empty(*like) for rank, like in incoming.items()}
        calls = [(communicator.send, *each) for each in sent.items()]
        calls += [(communicator.recv, *each) for each in received.items()]
        self._stream.wait_event(cupy.cuda.get_current_stream().record())
        with self._group():
            for call, rank, array in calls:
                call(array.data.ptr, array.nbytes, nccl.NCCL_UINT8, rank, self._stream.ptr)
        finished = self._stream.record()

        def arrival(seconds: float) -> dict[int, Array] | None:
            # Polled, since a wait inside CUDA for a peer that has died could not be ended.
            deadline = time.monotonic() + seconds
            while not finished.done:
                if time.monotonic() > deadline:
                    return None
                os.sched_yield()
            calls.clear()  # until now CuPy's pool must not reuse what is being sent
            return received

        return arrival

    def close(self) -> None:
        """Free the communicator, and end any of its kernels that still waits for a peer.

        NCCL forbids that while another thread is inside it. That thread then does so as it leaves.
        """
        self._closed = True
        if self._inside_nccl.acquire(blocking=False):  # for good: there is nothing left to call
            self._communicator.abort()
            self.freed()

    @contextmanager
    def _group(self) -> Iterator[None]:
        if not self._inside_nccl.acquire(blocking=False):
            raise CommunicatorError("the communicator was aborted")
        try:
            self._library.groupStart()
            yield
            self._library.groupEnd()  # blocks while it first connects to a peer
        except self._library.NcclError as error:
            raise CommunicatorError(f"NCCL failed ({error})") from error
        finally:
            self._inside_nccl.release()
            if self._closed:
                self.close()


def join(comm: Communicator, address: str, one_host: bool) -> Nccl | None:
    """Collective: set up NCCL on every rank, or return None on every rank.

    NCCL listens on the interface of the worker's ``address``. It cannot encrypt, so under TLS it
    keeps to loopback, and thus to ranks on ``one_host``. An interface that the user has named in
    NCCL's own variable overrides both.
    """
    named, ours = os.environ.get(INTERFACE), f"={_interface(address)}"
    with warnings.catch_warnings(action="ignore"):  # CuPy's, of a missing library
        nccl = import_module("cupy.cuda.nccl")
    if not comm.unanimous(nccl.available):
        return _fall_back("not every worker has NCCL (pip install nvidia-nccl-cu13)")
    if not comm.unanimous(named not in (None, "=lo") or ours != "=lo" or one_host):
        return _fall_back(f"NCCL does not encrypt; to use it between hosts, set {INTERFACE}")
    os.environ.setdefault(INTERFACE, ours)
    os.environ.setdefault(DIAGNOSTICS, "0")  # they would open another port
    name, transport, problem = b"", None, "on another worker"
    try:
        name = nccl.get_unique_id()  # on every rank, since it also starts NCCL's network
    except nccl.NcclError as error:
        problem = str(error)
    if not comm.unanimous(bool(name)):
        return _fall_back(f"NCCL did not start ({problem})")
    name = comm.sum(np.frombuffer(bytes(len(name)) if comm.rank else name, np.uint8)).tobytes()
    comm.waiting = True
    try:
        transport = Nccl(nccl, nccl.NcclCommunicator(comm.size, name, comm.rank))
    except nccl.NcclError as error:
        problem = str(error)
    with ExitStack() as failure:
        if transport:
            failure.callback(transport.close)
        if comm.unanimous(transport is not None):
            failure.pop_all()
            return transport
    return _fall_back(f"NCCL did not start ({problem})")


def _fall_back(reason: str) -> Nccl | None:
    log.warning("the GPUs exchange arrays through main memory, which is slower: %s", reason)
    return None


def _interface(address: str) -> str:
    if (parts := urlsplit(address)).scheme in ("tls", "wss"):
        return "lo"
    ours = {found[4][0] for found in socket.getaddrinfo(parts.hostname, None)}
    owners = psutil.net_if_addrs().items()
    return next((name for name, has in owners if ours & {each.address for each in has}), "lo")
