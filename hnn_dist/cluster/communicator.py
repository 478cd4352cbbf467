"""A team: members that run one function, each on its own rows, and meet in collectives.

Every member must make the same calls in the same order. This is the members' side, and knows
nothing of Dask. ``Runtime.run_collective`` forms a team of workers.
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
"""Gives what was expected, or None if it has not all come within so many seconds."""

SECONDS_BETWEEN_LOOKS = 0.1


class CommunicatorError(ClusterError):
    """A member was lost or stalled. A new team may go on from a checkpoint."""


class Transport(Protocol):
    """Carries arrays between members. Each send is matched in the receiver's same collective."""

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
    """Arrays on their way. ``wait()`` gives them by the rank of their sender."""

    wait: Callable[[], dict[int, Array]]


class Communicator:
    """One member's view of its team. ``Communicator()`` is a team of one.

    Attributes
    ----------
    rank, size : int
    device : "cpu" or "cuda"
    threads : int
        Cores that this member may use.
    messages, bytes : int
        The arrays that this member has sent to others so far, and their size.
    waited : float
        The seconds that it has waited for theirs.
    """

    def __init__(
        self,
        rank: int = 0,
        size: int = 1,
        transport: Transport | None = None,
        hear: Callable[[int, Any], None] = lambda rank, event: None,
        *,
        device: str = "cpu",
        threads: int = 1,
    ) -> None:
        self.rank, self.size, self.device, self.threads = rank, size, device, threads
        self.transport = transport or HostTransport(lambda rank, array: None, {})
        self.messages = self.bytes = self.meetings = 0
        self.waiting, self.waited = False, 0.0
        self.dismissed = threading.Event()
        self._hear = hear

    def sum(self, array: Array) -> Array:
        """Add up the members' arrays, in a fixed order, so that all get the same bits.

        Partners swap their partial sums in ``log2(size)`` rounds (recursive doubling). The
        result is a new array, on the device of ``array``.
        """
        self._require_team()
        xp, like = module_of(array), (np.shape(array), np.result_type(array))
        total, rank = xp.array(array), self.rank
        paired = 1 << self.size.bit_length() - 1
        if rank >= paired:  # beyond a power of two, a member leaves the rounds to another
            self._start({rank - paired: total}, {}, xp)()
            return xp.array(self._start({}, {rank - paired: like}, xp)()[0])
        guests = [rank + paired] if rank + paired < self.size else []
        for guest in guests:
            total = total + self._start({}, {guest: like}, xp)()[0]
        for bit in range(paired.bit_length() - 1):
            partner = rank ^ 1 << bit
            total = total + self._start({partner: total}, {partner: like}, xp)()[0]
        for guest in guests:
            self._start({guest: xp.array(total)}, {}, xp)()
        return xp.asarray(total)

    def exchange(self, outgoing: Mapping[int, Array], incoming: Expected) -> Exchange:
        """Start sending arrays to some other ranks, and expect arrays from some, on the device.

        Wait for each exchange before the next collective. Nothing is copied that need not be, so
        leave what was sent unchanged until a later :meth:`sum`, and only read what arrives.
        """
        arrays = self._start(outgoing, incoming, module_for(self.device))
        return Exchange(lambda: dict(zip(incoming, arrays(), strict=True)))

    def tell(self, event: Any) -> None:
        """Send the driver a small value that can be pickled."""
        self._require_team()
        self._hear(self.rank, event)

    def _start(
        self, outgoing: Mapping[int, Array], incoming: Expected, xp: Any
    ) -> Callable[[], list[Array]]:
        self._require_team()
        self.messages += len(outgoing)
        self.bytes += sum(array.nbytes for array in outgoing.values())
        self.waiting = True  # NCCL waits here for a peer that it has not met before
        arrival = self.transport.start(outgoing, incoming)
        self.waiting = False

        def arrays() -> list[Array]:
            self.waiting, since = True, time.perf_counter()
            while (received := arrival(SECONDS_BETWEEN_LOOKS)) is None:
                self._require_team()
            self.waiting = False
            self.waited += time.perf_counter() - since
            self.meetings += 1
            for rank, (shape, dtype) in incoming.items():
                if (found := received[rank]).shape != tuple(shape) or found.dtype != dtype:
                    raise RuntimeError(
                        f"member {self.rank} expected {np.dtype(dtype)} {shape} from member "
                        f"{rank}, not {found.dtype} {found.shape}"
                    )
            return list(map(to_host if xp is np else xp.asarray, received.values()))

        return arrays

    def _require_team(self) -> None:
        if self.dismissed.is_set():
            raise CommunicatorError("the team has ended")


def run_on_threads(
    function: Callable[..., T],
    size: int,
    arguments: Callable[[int, int], Sequence[Any]] = lambda rank, size: (),
    hear: Callable[[int, Any], None] = lambda rank, event: None,
    *,
    device: str = "cpu",
) -> list[T]:
    """Do as ``Runtime.run_collective`` does, with no cluster. The members' threads call ``hear``."""
    inboxes = [{sender: SimpleQueue[Any]() for sender in range(size)} for _ in range(size)]

    def member(rank: int) -> Communicator:
        mail = HostTransport(lambda to, array: inboxes[to][rank].put(array), inboxes[rank])
        return Communicator(rank, size, mail, hear, device=device)

    members = [member(rank) for rank in range(size)]
    with ThreadPoolExecutor(size) as pool:
        try:
            runs = [pool.submit(function, comm, *arguments(comm.rank, size)) for comm in members]
            done = wait(runs, return_when=FIRST_EXCEPTION).done
            return [run.result() for run in runs if run in done]
        finally:
            for comm in members:
                comm.dismissed.set()
