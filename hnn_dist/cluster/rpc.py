"""Driver RPC: a rank has the driver call a function, for a file that only the driver can reach.

Workers cannot connect to a Dask client. So the rank emits a :class:`Request`, and the driver pulls
the pickled function from it and pushes the result back. Both pass through the scheduler in chunks.
"""

import operator
import pickle
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from hnn_dist.cluster.communicator import POLL_SECONDS, Communicator, CommunicatorError

CHUNK_BYTES = 32 << 20

Caller = Callable[[Callable[[], Any]], Any]
"""Calls a function somewhere, and returns its result."""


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


def caller(comm: Communicator, *, shared: bool) -> Caller:
    """Return a caller for functions that use the driver's files: local if the disk is shared."""
    return operator.call if shared else partial(_call_on_driver, comm)


def _call_on_driver(comm: Communicator, function: Callable[[], Any]) -> Any:
    name = uuid.uuid4().hex
    call = _pending[name] = _PendingCall(pickle.dumps(function, pickle.HIGHEST_PROTOCOL))
    try:
        comm.emit(Request(name, len(call.request)))
        while not call.answered.wait(POLL_SECONDS):
            comm.check_alive()
    finally:
        del _pending[name]
    return pickle.loads(call.answer)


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
