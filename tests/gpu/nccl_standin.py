"""A stand-in for ``cupy.cuda.nccl`` and CUDA's streams, whose ranks meet in a folder.

Like NCCL it moves bytes by address, and only once the stream is asked. It is stricter: the groups
of two ranks must mirror each other, as NCCL's must when they first connect the two.
"""

import ctypes
import os
import pickle
import tempfile
import threading
from collections import Counter, defaultdict
from pathlib import Path

NCCL_UINT8 = 1
available = "NCCL_STANDIN" in os.environ  # the folder
broken_rank = None
aborted = Counter()
_thread = threading.local()


class NcclError(RuntimeError):
    pass


def get_unique_id():
    return tempfile.mkdtemp(dir=os.environ["NCCL_STANDIN"]).encode().ljust(128)


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        assert isinstance(commId, bytes) and len(commId) == 128 and 0 <= rank < ndev
        if rank == broken_rank:
            raise NcclError("NCCL_ERROR_SYSTEM_ERROR")
        self.folder, self.rank, self.turns = Path(commId.decode().strip()), rank, Counter()

    def send(self, sendbuf, count, datatype, peer, stream):
        self._add("send", sendbuf, count, datatype, peer, stream)

    def recv(self, recvbuf, count, datatype, peer, stream):
        self._add("recv", recvbuf, count, datatype, peer, stream)

    def abort(self):
        aborted[self.folder.name] += 1

    def _add(self, kind, pointer, count, datatype, peer, stream):
        assert datatype == NCCL_UINT8 and peer != self.rank
        assert stream == _thread.stream.ptr, "the stream has not waited for the arrays"
        _thread.group[self, peer][kind] = (pointer, count)


def groupStart():
    _thread.group = defaultdict(dict)


def groupEnd():
    for (communicator, peer), calls in _thread.group.items():
        communicator.turns[peer] += 1
        folder, rank, turn = communicator.folder, communicator.rank, communicator.turns[peer]
        paths = folder / f"{rank}-{peer}-{turn}", folder / f"{peer}-{rank}-{turn}"
        _thread.stream.queued.append((calls, *paths))


class Stream:
    def __init__(self, non_blocking):
        assert non_blocking, "a blocking stream would wait for the arithmetic"
        self.ptr, self.queued = id(self), []

    def wait_event(self, event):
        assert event == "arithmetic"
        _thread.stream = self

    def record(self):
        _thread.stream = None
        return self

    @property
    def done(self):
        for calls, ours, _ in self.queued:
            if not ours.exists():
                data = ctypes.string_at(*calls["send"]) if "send" in calls else None
                ours.with_suffix(".part").write_bytes(pickle.dumps((data, "recv" in calls)))
                ours.with_suffix(".part").rename(ours)
        if not all(theirs.exists() for _, _, theirs in self.queued):
            return False
        while self.queued:
            calls, _, theirs = self.queued.pop()
            data, receives = pickle.loads(theirs.read_bytes())
            assert (data is not None, receives) == ("recv" in calls, "send" in calls)
            if data is not None:
                assert len(data) == calls["recv"][1]
                ctypes.memmove(calls["recv"][0], data, len(data))
        return True
