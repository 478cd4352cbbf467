"""Send one value to many workers as a tree, so that no worker serves all the others."""

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from distributed import Future

FAN_OUT = 8


class Sealed:
    """Hides a value from Dask, which would search a container for keys and tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def open(self) -> Any:
        return self.value


class Relays:
    """Each group of ``FAN_OUT`` workers fetches a shared value from one of its members.

    Parameters
    ----------
    workers : int
    submit : callable
        The runtime's.
    """

    def __init__(self, workers: int, submit: Callable[..., Future]) -> None:
        self._workers, self._submit = workers, submit
        self._copies: WeakKeyDictionary[Future, dict[int, Future]] = WeakKeyDictionary()

    def add(self, shared: Future) -> None:
        if self._workers > FAN_OUT:
            self._copies[shared] = {}

    def nearest(self, args: Sequence[Any], home: int) -> list[Any]:
        """Return a task's arguments, with each shared value replaced by its group's copy."""
        return [
            self._copy(arg, home) if isinstance(arg, Future) and arg in self._copies else arg
            for arg in args
        ]

    def _copy(self, shared: Future, home: int) -> Future:
        copies, first = self._copies[shared], home % self._workers // FAN_OUT * FAN_OUT
        if first not in copies:
            copies[first] = self._submit(relay, shared, home=first)
        return copies[first]


def relay(value: Any) -> Any:
    return value
