"""The kinds of rows that a job can be given, and the portion of them that a task takes.

=================================================  ===========================================
Rows                                               How a task gets them
=================================================  ===========================================
with a ``path``: a URL, or a file that it sees     It reads them.
a Dask array, as :class:`LazyRows`                 It is computed once, in blocks on the workers.
an array in memory, or a file that it cannot see   They are sent once, in blocks to the workers.
a :class:`View` of any of these                    It gets the raw rows, and projects them.
=================================================  ===========================================
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from hnn_dist.errors import InputError
from hnn_dist.kernels.arrays import Array, Rows

SMALL_BYTES = 32 << 20
"""A lazy array up to this size is fetched when a call ends, and so outlasts its cluster."""


@runtime_checkable
class View(Protocol):
    """Rows that are other ``rows`` after a function, which acts on each row and on any device."""

    @property
    def rows(self) -> Rows: ...

    @property
    def function(self) -> Callable[[Array], Array]: ...


class Portion(NamedTuple):
    """The rows ``span`` of ``pieces`` laid end to end, after ``functions``.

    Dask looks inside tuples and lists, so pieces that are on the workers arrive as values.
    """

    pieces: list[Any]
    span: slice | np.ndarray
    functions: tuple[Callable[[Array], Array], ...] = ()

    @property
    def size(self) -> int:
        return self.span.stop - self.span.start if isinstance(self.span, slice) else len(self.span)

    def part(self, some: slice) -> "Portion":
        """Return a run of these rows."""
        if not isinstance(self.span, slice):
            return self._replace(span=self.span[some])
        rows = range(self.span.start, self.span.stop)[some]
        return self._replace(span=slice(rows.start, rows.stop))

    def read(self, xp: Any = np) -> Array:
        """Return the rows as an array of the module ``xp``, which also applies the functions."""
        if len(self.pieces) == 1:
            rows = self.pieces[0][self.span]
        else:
            places, order = locate_rows([len(piece) for piece in self.pieces], self.span)
            rows = _joined([self.pieces[piece][index] for piece, index in places], order)
        rows = xp.asarray(rows)
        for function in self.functions:
            rows = function(rows)
        return rows

    def bands(self, height: int, xp: Any = np) -> Iterator[Array]:
        """Read ``height`` rows at a time."""
        for start in range(0, self.size, height):
            yield self.part(slice(start, start + height)).read(xp)


class LazyRows:
    """A Dask array of float32 rows, of which this process computes only those that it reads.

    Attributes
    ----------
    client : distributed.Client or None
        The one whose workers were given the array to keep.
    """

    def __init__(self, array: Any) -> None:
        self.array = self._given = array.rechunk({1: -1})
        self.shape: tuple[int, int] = array.shape
        self.client: Any = None
        self._lock = threading.Lock()
        self._last: tuple[int, Any] = -1, None

    def __len__(self) -> int:
        return self.shape[0]

    def __reduce__(self) -> tuple:
        return np.asarray, (self[:],)  # what a cluster holds cannot be pickled

    def __getitem__(self, rows: slice | np.ndarray, /) -> np.ndarray:
        import dask

        array, client = self.current()
        places, order = locate_rows(array.chunks[0], rows)
        if isinstance(rows, slice) and client is None:
            return _joined([self._whole(array, block)[index] for block, index in places], order)
        blocks = self._blocks if client else array.to_delayed().ravel()
        pieces = [dask.delayed(take)(blocks[block], index) for block, index in places]
        return _joined(dask.compute(*pieces, scheduler=client), order)

    def keep_on(self, client: Any) -> Any:
        """Return the array as the workers of ``client`` keep it. They compute it only once."""
        if client is not self.client:
            self._held, self.client = client.persist(self.current()[0]), client
            self._blocks = self._held.to_delayed().ravel()
        return self._held

    def expect(self, digests: Sequence[np.ndarray]) -> None:
        """Refuse any block that has another :func:`digest` when it is computed again."""
        self.array = self._given.map_blocks(
            _unchanged, np.array(digests), meta=np.empty((0, 0), np.float32)
        )

    def current(self) -> tuple[Any, Any]:
        """Return the array that is kept and its client or, if that has closed, the one given."""
        if self.client is not None and self.client.status == "running":
            return self._held, self.client
        self.owners()  # which raises if one has closed
        return self.array, None

    def owners(self) -> set[Any]:
        """Return the clients on whose workers some of the given array lies already."""
        return owners(self._given)

    def _whole(self, array: Any, block: int) -> np.ndarray:
        """Keep the last block, or reading it in bands would compute it for each of them."""
        with self._lock:
            if self._last[0] != block:
                self._last = block, array.blocks[block].compute()
            return self._last[1]


def owners(array: Any) -> set[Any]:
    """Return the clients on whose workers some of a Dask array lies. They must still be open."""
    from distributed import futures_of

    clients = {future.client for future in futures_of(array)}
    if any(client.status != "running" for client in clients):
        raise InputError(
            "the array was on a Dask cluster that has closed: use or save what comes from it "
            "while its client is open"
        )
    return clients


def open_client(rows: Rows) -> Any:
    """Return the client whose workers hold these rows, or None."""
    if isinstance(rows, View):
        return open_client(rows.rows)
    return rows.current()[1] if isinstance(rows, LazyRows) else None


def digest(block: np.ndarray) -> np.ndarray:
    """Return two sums of a block, which other rounding changes little and other values much."""
    sizes = np.abs(block[:, :8]).sum(axis=1, dtype=np.float64)
    return np.array([sizes.sum(), sizes @ np.arange(len(block))])


def _unchanged(block: np.ndarray, digests: np.ndarray, block_id: Any = None) -> np.ndarray:
    if not np.allclose(digest(block), digests[block_id[0]], rtol=1e-6, atol=0):
        raise InputError(
            "the Dask array gives other values than those that the model was fitted on: fit "
            "again, and save the model before the array's data changes"
        )
    return block


def locate_rows(
    heights: Sequence[int], span: slice | np.ndarray
) -> tuple[list[tuple[int, Any]], np.ndarray | None]:
    """Return the blocks that hold some rows, each with its index for them.

    The second result puts what those give in the order asked for, if it is not so already.
    """
    bounds = np.cumsum([0, *heights])
    if isinstance(span, slice):
        start, stop, step = span.indices(int(bounds[-1]))
        if step != 1:
            return locate_rows(heights, np.arange(start, stop, step))
        cuts = np.clip([start - bounds[:-1], stop - bounds[:-1]], 0, heights).T.tolist()
        places: list[tuple[int, Any]] = [(i, slice(a, b)) for i, (a, b) in enumerate(cuts) if a < b]
        return places or [(0, slice(0, 0))], None
    order = None
    if (np.diff(span) < 0).any():
        span, order = np.unique(span, return_inverse=True)
    groups = np.split(span, np.searchsorted(span, bounds[1:-1]))
    places = [(i, rows - bounds[i]) for i, rows in enumerate(groups) if len(rows)]
    return places or [(0, slice(0, 0))], order


def take(block: np.ndarray, index: Any) -> np.ndarray:
    return block[index]


def _joined(pieces: Sequence[np.ndarray], order: np.ndarray | None) -> np.ndarray:
    rows = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
    return rows if order is None else rows[order]
