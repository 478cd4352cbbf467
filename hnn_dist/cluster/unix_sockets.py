"""The transport between ranks on one host, over Unix sockets.

A rank's own thread writes and reads them, with no event loop, encryption or serialisation between.
They are made in folders that only this user can enter, and have no names once connected.
"""

import selectors
import socket
import tempfile
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from hnn_dist.cluster.communicator import Arrival, Communicator, Expected
from hnn_dist.kernels.arrays import Array, to_host

_PATH_BYTES = 108  # no system allows a socket a longer name
_BUFFER_BYTES = 4 << 20  # or as much as the system allows


class UnixSockets:
    """A transport with a non-blocking socket for each peer."""

    def __init__(self, peers: Mapping[int, socket.socket]) -> None:
        self._peers = peers
        self._gone: set[int] = set()

    def start(self, outgoing: Mapping[int, Array], incoming: Expected) -> Arrival:
        received = {rank: np.empty(*like) for rank, like in incoming.items()}
        marks = {rank: _mark(array) for rank, array in received.items()}
        found = {rank: mark.copy() for rank, mark in marks.items()}  # until the sender's is read
        unread = {rank: _buffers(found[rank], array) for rank, array in received.items()}
        unsent = {rank: _buffers(_mark(array), to_host(array)) for rank, array in outgoing.items()}

        def arrival(seconds: float) -> dict[int, np.ndarray] | None:
            deadline = time.monotonic() + seconds
            while unsent or unread:
                if (left := deadline - time.monotonic()) <= 0:
                    return None
                self._await(unsent.keys() - self._gone, unread.keys() - self._gone, left)
                self._move(socket.socket.send, unsent)
                self._move(socket.socket.recv_into, unread)
                for rank, array in received.items():
                    if found[rank] != marks[rank]:
                        raise RuntimeError(
                            f"a rank expected {array.dtype} {array.shape} from rank {rank}"
                        )
            return received

        self._move(socket.socket.send, unsent)
        return arrival

    def _move(self, call: Callable[..., int], rest: dict[int, list[memoryview]]) -> None:
        """Send or receive as much as takes no waiting, and remove that from ``rest``."""
        for rank in rest.keys() - self._gone:
            buffers = rest[rank]
            try:
                while buffers and (count := call(self._peers[rank], buffers[0])):
                    buffers[:1] = [buffers[0][count:]] if count < len(buffers[0]) else []
            except BlockingIOError:
                continue
            except OSError:
                pass
            if buffers:  # the peer is gone: the driver will notice, and abort this rank
                self._gone.add(rank)
            else:
                del rest[rank]

    def _await(self, writing: set[int], reading: set[int], seconds: float) -> None:
        with selectors.PollSelector() as selector:
            for rank in writing | reading:
                events = selectors.EVENT_WRITE * (rank in writing)
                selector.register(
                    self._peers[rank], events | selectors.EVENT_READ * (rank in reading)
                )
            selector.select(seconds)


def join(comm: Communicator, stack: ExitStack) -> UnixSockets | None:
    """Collective: connect every pair of ranks until ``stack`` closes, or return None on every rank.

    That is so if any cannot reach another's folder, as between containers or users.
    """
    if not hasattr(socket, "AF_UNIX"):
        return None
    paths, peers = np.zeros((comm.size, _PATH_BYTES), np.uint8), {}
    with ExitStack() as setting_up:
        listener = setting_up.enter_context(socket.socket(socket.AF_UNIX))
        with suppress(OSError):
            folder = setting_up.enter_context(tempfile.TemporaryDirectory(prefix="hnn-dist-"))
            listener.bind(path := bytes(Path(folder, "rank")))
            listener.listen(comm.size)
            paths[comm.rank, : len(path)] = list(path)
        paths, connected = comm.sum(paths), False
        with suppress(OSError):
            for rank in range(comm.rank):
                peers[rank] = stack.enter_context(socket.socket(socket.AF_UNIX))
                peers[rank].setblocking(False)
                peers[rank].connect(paths[rank].tobytes().rstrip(b"\0"))
                peers[rank].sendall(comm.rank.to_bytes(4))
            connected = bool(paths.any(axis=1).all())
        if not comm.unanimous(connected):
            return None
        for _ in range(comm.rank + 1, comm.size):
            peer = stack.enter_context(listener.accept()[0])
            peers[int.from_bytes(peer.recv(4))] = peer
    for peer in peers.values():
        peer.setblocking(False)
        with suppress(OSError):
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
    return UnixSockets(peers)


def _mark(array: Array) -> np.ndarray:
    """Return a digest of shape and type. It precedes an array, to reveal ranks out of step."""
    return np.array([zlib.crc32(f"{array.dtype} {array.shape}".encode())], np.uint32)


def _buffers(*arrays: np.ndarray) -> list[memoryview]:
    return [np.ravel(array).view(np.uint8).data for array in arrays if array.size]
