"""The device and the threads that one task may use."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from hnn_dist.kernels.arrays import Array, module_for
from hnn_dist.kernels.tiles import slices

T = TypeVar("T")

_BAND = {"cpu": 1280, "cuda": 32768}  # rows that stay in a core's cache, or that fill a card


@dataclass(frozen=True)
class DevicePool:
    """Maps work over bands of rows, whose size ignores ``threads``: results do not vary."""

    device: str = "cpu"
    threads: int = 1

    @property
    def xp(self) -> Any:
        return module_for(self.device)

    def map(self, function: Callable[..., T], *parts: Iterable[Any]) -> list[T]:
        """Return ``list(map(function, *parts))``."""
        return list(self.each(function, *parts))

    def each(self, function: Callable[..., T], *parts: Iterable[Any]) -> Iterator[T]:
        """Yield the results of :meth:`map` as they come, for a sum that holds few at a time."""
        if self.threads == 1:
            yield from map(function, *parts)
            return
        with ThreadPoolExecutor(self.threads) as pool:
            yield from pool.map(function, *parts)

    def cut(self, count: int) -> list[slice]:
        """Cut ``count`` rows into the bands that suit the device."""
        return slices(count, _BAND[self.device])

    def bands(self, function: Callable[[slice], T], count: int) -> list[T]:
        """Return ``function(band)`` for each band of ``count`` rows, in order."""
        return self.map(function, self.cut(count))

    def fill(self, out: Array, function: Callable[[slice], Array]) -> Array:
        """Set ``out[band] = function(band)`` for each band, and return ``out``."""

        def write(band: slice) -> None:
            out[band] = function(band)

        self.bands(write, len(out))
        return out


ALONE = DevicePool()
"""The calling thread, in main memory."""
