"""Values that many workers need: each task takes the copy that is nearest to it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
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


@dataclass
class _Copies:
    """One copy for each ``group`` of workers, made by the task that ``call(handle)`` gives."""

    group: int
    call: Callable[[Future], tuple[Callable[..., Any], Sequence[Any]]]
    by_address: dict[str | None, Future] = field(default_factory=dict)


class Relays:
    """Makes the copies of a value, each when a task first needs it.

    Parameters
    ----------
    workers : int
    start : callable
        ``start(function, args, home)`` starts a task, with its arguments as they are.
    address : callable
        Gives the worker of a home.
    """

    def __init__(
        self, workers: int, start: Callable[..., Future], address: Callable[[int], str | None]
    ) -> None:
        self._workers, self._start, self._address = workers, start, address
        self._copies: WeakKeyDictionary[Future, _Copies] = WeakKeyDictionary()

    def add(self, shared: Future) -> None:
        """Have each ``FAN_OUT`` workers fetch a value from one of them, so none serves all."""
        if self._workers > FAN_OUT:
            self._copies[shared] = _Copies(FAN_OUT, lambda shared: (relay, [shared]))

    def add_own(
        self, handle: Future, function: Callable[..., Any], arguments: Callable[[], Sequence[Any]]
    ) -> None:
        """Have ``handle`` stand for ``function(*arguments())``, which each worker runs itself."""
        self._copies[handle] = _Copies(1, lambda _: (function, arguments()))

    def nearest(self, args: Sequence[Any], home: int) -> list[Any]:
        """Return a task's arguments, with each shared value replaced by its group's copy."""
        return [
            self._copy(arg, home) if isinstance(arg, Future) and arg in self._copies else arg
            for arg in args
        ]

    def all_copies(self, remote: Future) -> list[Future]:
        """Return the copies that exist of a value, or the value itself."""
        return (
            list(self._copies[remote].by_address.values()) if remote in self._copies else [remote]
        )

    def keep_only(self, addresses: Collection[str]) -> None:
        """Let go of the copies of workers that have left, which Dask would rebuild on others."""
        for copies in self._copies.values():
            copies.by_address = {a: c for a, c in copies.by_address.items() if a in addresses}

    def _copy(self, handle: Future, home: int) -> Future:
        copies = self._copies[handle]
        if copies.group > 1:
            home = home % self._workers // copies.group * copies.group
        address = self._address(home)
        if address not in copies.by_address:
            copies.by_address[address] = self._start(*copies.call(handle), home)
        return copies.by_address[address]


def relay(value: Any) -> Any:
    return value
