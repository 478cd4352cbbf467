"""An MPI-style communicator: ranks run one function, each on its own rows, and call collectives.

Every rank must make the same calls in the same order. This module knows nothing of Dask.
``Runtime.run_collective`` runs the ranks on workers, and :func:`run_on_threads` on threads.
"""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from hnn_dist.errors import ClusterError
from hnn_dist.kernels.arrays import Array, module_for, module_of, to_host

T = TypeVar("T")

Expected = Mapping[int, tuple[tuple[int, ...], DTypeLike]]
"""The shape and type of an array from each of some ranks."""
Arrival = Callable[[float], dict[int, Array] | None]
"""Returns the expected arrays, or None if not all have arrived within so many seconds."""

POLL_SECONDS = 0.1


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


@dataclass(frozen=True)
class Exchange:
    """A non-blocking exchange, like an MPI request. ``wait()`` gives the arrays by sender."""

    wait: Callable[[], dict[int, Array]]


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
        self.check_alive()
        xp, like = module_of(array), (np.shape(array), np.result_type(array))
        total, rank = xp.array(array), self.rank
        paired = 1 << self.size.bit_length() - 1
        if rank >= paired:  # beyond a power of two, a rank hands its term to a lower one
            self._start({rank - paired: total}, {}, xp)()
            return xp.array(self._start({}, {rank - paired: like}, xp)()[0])
        extras = [rank + paired] if rank + paired < self.size else []
        for extra in extras:
            total = total + self._start({}, {extra: like}, xp)()[0]
        for bit in range(paired.bit_length() - 1):
            partner = rank ^ 1 << bit
            total = total + self._start({partner: total}, {partner: like}, xp)()[0]
        for extra in extras:
            self._start({extra: xp.array(total)}, {}, xp)()
        return xp.asarray(total)

    def exchange(self, outgoing: Mapping[int, Array], incoming: Expected) -> Exchange:
        """Start sending arrays to some other ranks, and expect arrays from some, on the device.

        Wait for each exchange before the next collective. Nothing is copied that need not be, so
        leave what was sent unchanged until a later :meth:`sum`, and only read what arrives.
        """
        arrays = self._start(outgoing, incoming, module_for(self.device))
        return Exchange(lambda: dict(zip(incoming, arrays(), strict=True)))

    def emit(self, event: Any) -> None:
        """Send a small picklable value to the driver's ``on_event``."""
        self.check_alive()
        self._on_event(self.rank, event)

    def _start(
        self, outgoing: Mapping[int, Array], incoming: Expected, xp: Any
    ) -> Callable[[], list[Array]]:
        self.check_alive()
        self.messages += len(outgoing)
        self.bytes += sum(array.nbytes for array in outgoing.values())
        self.waiting = True  # NCCL waits here for a peer that it has not met before
        arrival = self.transport.start(outgoing, incoming)
        self.waiting = False

        def arrays() -> list[Array]:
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
            return list(map(to_host if xp is np else xp.asarray, received.values()))

        return arrays

    def check_alive(self) -> None:
        """Raise :class:`CommunicatorError` if the communicator has been aborted."""
        if self.aborted.is_set():
            raise CommunicatorError("the communicator was aborted")


def run_on_threads(
    function: Callable[..., T],
    size: int,
    arguments: Callable[[int, int], Sequence[Any]] = lambda rank, size: (),
    on_event: Callable[[int, Any], None] = lambda rank, event: None,
    *,
    device: str = "cpu",
) -> list[T]:
    """Like ``Runtime.run_collective``, on threads. Each rank's own thread calls ``on_event``."""
    inboxes = [{sender: SimpleQueue[Any]() for sender in range(size)} for _ in range(size)]

    def communicator(rank: int) -> Communicator:
        transport = HostTransport(lambda to, array: inboxes[to][rank].put(array), inboxes[rank])
        return Communicator(rank, size, transport, on_event, device=device)

    ranks = [communicator(rank) for rank in range(size)]
    with ThreadPoolExecutor(size) as pool:
        try:
            runs = [pool.submit(function, comm, *arguments(comm.rank, size)) for comm in ranks]
            done = wait(runs, return_when=FIRST_EXCEPTION).done
            return [run.result() for run in runs if run in done]
        finally:
            for comm in ranks:
                comm.aborted.set()
