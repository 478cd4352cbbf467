"""Changes to a process's settings that last for as long as any job needs them.

Workers outlive a job and may serve several at once, so the first job to come makes a change and
the last to leave undoes it.
"""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

_lock = threading.Lock()
_holders: defaultdict[Hashable, set[Hashable]] = defaultdict(set)
_undo: dict[Hashable, ExitStack] = {}


def hold(holder: Hashable, change: Callable[..., AbstractContextManager], *args: Hashable) -> None:
    """Be inside ``change(*args)`` at least until ``holder`` is released."""
    with _lock:
        if (key := (change, *args)) not in _undo:
            stack = ExitStack()
            stack.enter_context(change(*args))
            _undo[key] = stack
        _holders[key].add(holder)


def release(holder: Hashable) -> None:
    """Undo the changes that nobody else holds."""
    with _lock:
        for key, holders in list(_holders.items()):
            holders.discard(holder)
            if not holders:
                del _holders[key]
                _undo.pop(key).close()


@contextmanager
def environment_kept(names: Iterable[str]) -> Iterator[None]:
    """Give some variables back their values afterwards."""
    before = {name: os.environ.get(name) for name in names}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
