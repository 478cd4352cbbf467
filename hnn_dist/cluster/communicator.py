"""An MPI-style communicator: ranks run one function, each on its own rows, and call collectives.

Every rank must make the same calls in the same order. This module knows nothing of Dask.
``Runtime.run_collective`` runs the ranks on workers.
"""

import pickle
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from hnn_dist.errors import ClusterError
from hnn_dist.kernels.arrays import Array, module_for, module_of, to_host

T = TypeVar("T")

Expected = Mapping[int, tuple[tuple[int, ...], DTypeLike]]
"""The shape and type of an array from each of some ranks."""
Arrival = Callable[[float], dict[int, Array] | None]
"""Returns the expected arrays, or None if not all have arrived within so many seconds."""
Wait = Callable[[], dict[int, Array]]
"""Waits for a non-blocking exchange, like ``MPI_Wait``, and returns the arrays by sender."""

POLL_SECONDS = 0.1
CHUNK_BYTES = 32 << 20


class CommunicatorError(ClusterError):
    """A rank died or stalled. A new communicator can resume from a checkpoint."""


class Transport(Protocol):
    """Carries arrays between ranks. Each send is matched in the receiver's same collective."""

    def start(self, outgoing: Mapping[int, Array], incoming: Expected) -> Arrival: ...


class HostTransport:
    """A transport through main memory: ``post(rank, array)`` fills a queue in that rank's inbox."""

    def __init__(
        self, post: Callable[[int, np.ndarray], None], inbox: Mapping[int, SimpleQueue]
    ) -> None:
        self._post, self._inbox = post, inbox

    def start(self, outgoing: Mapping[int, Array], incoming: Expected) -> Arrival:
        for rank, array in outgoing.items():
            self._post(rank, to_host(array))
        received: dict[int, np.ndarray] = {}

        def arrival(seconds: float) -> dict[int, np.ndarray] | None:
            try:
                for rank in incoming.keys() - received.keys():
                    received[rank] = self._inbox[rank].get(timeout=seconds)
            except Empty:
                return None
            return {rank: received[rank] for rank in incoming}

        return arrival


class Request(NamedTuple):
    """The event that announces a call: its id, and the size of its pickle in bytes."""

    name: str
    size: int


@dataclass
class _PendingCall:
    request: bytes
    answer: bytearray = field(default_factory=bytearray)
    answered: threading.Event = field(default_factory=threading.Event)


_pending: dict[str, _PendingCall] = {}


class Communicator:
    """One rank's end of a communicator. ``Communicator()`` has size 1 and needs no cluster.

    Attributes
    ----------
    rank, size : int
    device : "cpu" or "cuda"
    threads : int
        Cores that this rank may use.
    messages, bytes : int
        The arrays that this rank has sent to others so far, and their size.
    waited : float
        The seconds that it has waited for theirs.
    steps : int
        The rounds of sends and receives that it has completed. Stall detection reads this.
    waiting : bool
        Whether it is blocked on another rank.
    aborted : threading.Event
        Once set, every collective raises :class:`CommunicatorError`.
    """

    def __init__(
        self,
        rank: int = 0,
        size: int = 1,
        transport: Transport | None = None,
        on_event: Callable[[int, Any], None] = lambda rank, event: None,
        *,
        device: str = "cpu",
        threads: int = 1,
    ) -> None:
        self.rank, self.size, self.device, self.threads = rank, size, device, threads
        self.transport = transport or HostTransport(lambda rank, array: None, {})
        self.messages = self.bytes = self.steps = 0
        self.waiting, self.waited = False, 0.0
        self.aborted = threading.Event()
        self._on_event = on_event

    def sum(self, array: Array) -> Array:
        """All-reduce: sum the ranks' arrays in a fixed order, so that all get the same bits.

        Partners swap their partial sums in ``log2(size)`` rounds (recursive doubling). The
        result is a new array, on the device of ``array``.
        """
        xp, like = module_of(array), (np.shape(array), np.result_type(array))
        total, rank = xp.array(array), self.rank
        paired = 1 << self.size.bit_length() - 1
        self.check_alive()
        if rank >= paired:  # beyond a power of two, a rank hands its term to a lower one
            lower = rank - paired
            self._start({lower: total}, {}, xp)()
            return xp.array(self._start({}, {lower: like}, xp)()[lower])
        extras = [rank + paired] if rank + paired < self.size else []
        for extra in extras:
            total = total + self._start({}, {extra: like}, xp)()[extra]
        for bit in range(paired.bit_length() - 1):
            partner = rank ^ 1 << bit
            total = total + self._start({partner: total}, {partner: like}, xp)()[partner]
        for extra in extras:
            self._start({extra: xp.array(total)}, {}, xp)()
        return xp.asarray(total)

    def unanimous(self, holds: bool) -> bool:
        """All-reduce: the logical AND of ``holds`` over all ranks."""
        return bool(self.sum(np.array([int(holds)]))[0] == self.size)

    def exchange(self, outgoing: Mapping[int, Array], incoming: Expected) -> Wait:
        """Start sending arrays to some other ranks, and expect arrays from some, on the device.

        Wait for each exchange before the next collective. Nothing is copied that need not be, so
        leave what was sent unchanged until a later :meth:`sum`, and only read what arrives.
        """
        return self._start(outgoing, incoming, module_for(self.device))

    def emit(self, event: Any) -> None:
        """Send a small picklable value to the driver's ``on_event``."""
        self.check_alive()
        self._on_event(self.rank, event)

    def call(self, function: Callable[[], T], *, on_driver: bool) -> T:
        """Return ``function()``, which runs ``on_driver`` if it needs files that only that has.

        Workers cannot connect to a Dask client. So the rank emits a :class:`Request`, and the
        driver pulls the function and pushes the result, in chunks through the scheduler.
        """
        if not on_driver:
            return function()
        name = uuid.uuid4().hex
        call = _pending[name] = _PendingCall(pickle.dumps(function, pickle.HIGHEST_PROTOCOL))
        try:
            self.emit(Request(name, len(call.request)))
            while not call.answered.wait(POLL_SECONDS):
                self.check_alive()
        finally:
            del _pending[name]
        return pickle.loads(call.answer)

    def _start(self, outgoing: Mapping[int, Array], incoming: Expected, xp: Any) -> Wait:
        self.check_alive()
        self.messages += len(outgoing)
        self.bytes += sum(array.nbytes for array in outgoing.values())
        self.waiting = True  # NCCL waits here for a peer that it has not met before
        arrival = self.transport.start(outgoing, incoming)
        self.waiting = False

        def wait() -> dict[int, Array]:
            self.waiting, since = True, time.perf_counter()
            while (received := arrival(POLL_SECONDS)) is None:
                self.check_alive()
            self.waiting = False
            self.waited += time.perf_counter() - since
            self.steps += 1
            for rank, (shape, dtype) in incoming.items():
                if (found := received[rank]).shape != tuple(shape) or found.dtype != dtype:
                    raise RuntimeError(
                        f"rank {self.rank} expected {np.dtype(dtype)} {shape} from rank "
                        f"{rank}, not {found.dtype} {found.shape}"
                    )
            convert = to_host if xp is np else xp.asarray
            return {rank: convert(array) for rank, array in received.items()}

        return wait

    def check_alive(self) -> None:
        """Raise :class:`CommunicatorError` if the communicator has been aborted."""
        if self.aborted.is_set():
            raise CommunicatorError("the communicator was aborted")


def serve(request: Request, on_rank: Callable[..., Any]) -> None:
    """Serve a request on the driver. ``on_rank(function, *args)`` calls in the rank's process.

    An error of the requested function is raised here, and so aborts the collective.
    """
    pickled = bytearray()
    while len(pickled) < request.size:
        pickled += on_rank(_pull, request.name, len(pickled), CHUNK_BYTES)
    answer = pickle.dumps(pickle.loads(pickled)(), pickle.HIGHEST_PROTOCOL)
    for start in range(0, len(answer), CHUNK_BYTES):
        stop = start + CHUNK_BYTES
        on_rank(_push, request.name, answer[start:stop], stop >= len(answer))


def _pending_call(name: str) -> _PendingCall:
    if call := _pending.get(name):
        return call
    raise CommunicatorError("a rank ended while the driver was serving its request")


def _pull(name: str, start: int, size: int) -> bytes:
    return _pending_call(name).request[start : start + size]


def _push(name: str, chunk: bytes, last: bool) -> None:
    call = _pending_call(name)
    call.answer += chunk
    if last:
        call.answered.set()
