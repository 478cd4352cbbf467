"""A member of a team has the driver call a function, for a file that only the driver can reach.

Nothing can connect to a client. So the member tells of its errand, and the driver fetches it and
brings the answer. Both pass through the scheduler in chunks, of which it keeps none.
"""

import operator
import pickle
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from hnn_dist.cluster.communicator import SECONDS_BETWEEN_LOOKS, Communicator, CommunicatorError

CHUNK_BYTES = 32 << 20

Caller = Callable[[Callable[[], Any]], Any]
"""Calls a function somewhere, and returns its result."""


class Errand(NamedTuple):
    """What a member tells the driver: the name of its request, and the bytes in it."""

    name: str
    size: int


@dataclass
class _Slip:
    request: bytes
    answer: bytearray = field(default_factory=bytearray)
    answered: threading.Event = field(default_factory=threading.Event)


_slips: dict[str, _Slip] = {}


def caller(comm: Communicator, *, shared: bool) -> Caller:
    """Return what calls functions of the driver's files: this member itself, if it shares them."""
    return operator.call if shared else partial(_ask, comm)


def _ask(comm: Communicator, function: Callable[[], Any]) -> Any:
    name = uuid.uuid4().hex
    slip = _slips[name] = _Slip(pickle.dumps(function, pickle.HIGHEST_PROTOCOL))
    try:
        comm.tell(Errand(name, len(slip.request)))
        while not slip.answered.wait(SECONDS_BETWEEN_LOOKS):
            if comm.dismissed.is_set():
                raise CommunicatorError("the team has ended")
    finally:
        del _slips[name]
    return pickle.loads(slip.answer)


def run(errand: Errand, on_member: Callable[..., Any]) -> None:
    """Do an errand on the driver. ``on_member(function, *args)`` calls in the member's process.

    An error of the errand is raised here, and so ends the team.
    """
    request = bytearray()
    while len(request) < errand.size:
        request += on_member(_fetch, errand.name, len(request), CHUNK_BYTES)
    answer = pickle.dumps(pickle.loads(request)(), pickle.HIGHEST_PROTOCOL)
    for start in range(0, len(answer), CHUNK_BYTES):
        stop = start + CHUNK_BYTES
        on_member(_bring, errand.name, answer[start:stop], stop >= len(answer))


def _slip(name: str) -> _Slip:
    if slip := _slips.get(name):
        return slip
    raise CommunicatorError("a member has left while the driver served it")


def _fetch(name: str, start: int, size: int) -> bytes:
    return _slip(name).request[start : start + size]


def _bring(name: str, chunk: bytes, last: bool) -> None:
    slip = _slip(name)
    slip.answer += chunk
    if last:
        slip.answered.set()
