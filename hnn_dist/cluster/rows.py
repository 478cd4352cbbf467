"""Read the rows of an array in this process, or scatter its blocks to the workers.

Vectors are a NumPy, sparse or Dask array, and :func:`scatter` decides how tasks get them:

==========================================  ====================================================
a memory map of a file that workers see     Each task reads its own rows from the file.
a Dask array                                It is persisted: computed once, on the workers.
any other                                   Its blocks are sent once, or if small with each task.
==========================================  ====================================================

Dask is imported only for a Dask array or a cluster, so a look-up does without it.
"""

import pickle
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import getitem
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from hnn_dist import progress
from hnn_dist.csr import is_sparse, stacked, to_dense, to_sparse
from hnn_dist.errors import InputError
from hnn_dist.io.stored.store import FileRegion, read_rows, region_of
from hnn_dist.kernels.arrays import SCANNED_ROWS, Array, on_device, to_host
from hnn_dist.kernels.tiles import slices

if TYPE_CHECKING:
    import dask.array as da
    from distributed import Client

    from hnn_dist.cluster.runtime import Remote, Runtime

T = TypeVar("T")

Rows: TypeAlias = "np.ndarray | da.Array | RowSlice"
"""Vectors, (n, d), which may also be sparse. Get their values with :func:`read`."""

Span: TypeAlias = slice | np.ndarray
"""Row numbers."""

ALL = slice(None)

SMALL_BYTES = 32 << 20
"""A Dask array up to this size is fetched when a call ends, and so outlasts its cluster."""

BLOCK_BYTES = 16 << 20
"""Rows are sent in blocks of this size. Those that fill less than one travel with each task."""

_BLOCKS_IN_FLIGHT = 4
_BANDS_A_TASK = 16


class RowSlice(NamedTuple):
    """``concatenate(parts)[span]`` after ``functions``, which is computed only by :func:`read`.

    The functions act on each row and on any device, and leave ``width`` columns. A memory map is
    held as its :class:`FileRegion`, so it is never pickled. This is a tuple because Dask looks
    inside tuples and lists: parts that are futures reach a task as arrays.
    """

    parts: list[Any]
    span: Span
    width: int
    functions: tuple[Callable[[Array], Array], ...] = ()

    @property
    def shape(self) -> tuple[int, int]:
        span = self.span
        return span.stop - span.start if isinstance(span, slice) else len(span), self.width


class Blocks(NamedTuple):
    """An array on the workers: the height and the future of each block of rows."""

    heights: list[int]
    remotes: list["Remote"]


def is_dask(rows: Any) -> bool:
    return hasattr(rows, "__dask_graph__")


def holds_sparse(rows: Rows) -> bool:
    return is_sparse(arrays_of(rows)[0])


def concatenated(*arrays: Rows) -> RowSlice:
    """Return arrays end to end, sparse if the first is. Only those of another kind are copied."""
    sparse = holds_sparse(arrays[0])
    convert = to_sparse if sparse else to_dense
    arrays = tuple(each if holds_sparse(each) == sparse else convert(read(each)) for each in arrays)
    count, width = sum(each.shape[0] for each in arrays), arrays[0].shape[1]
    return RowSlice([region_of(each) or each for each in arrays], slice(0, count), width)


def sliced(rows: Rows, span: Span = ALL) -> RowSlice:
    """Return ``rows[span]``, without reading it."""
    whole = rows if isinstance(rows, RowSlice) else concatenated(rows)
    return whole._replace(span=subspan(whole.span, span))


def mapped(rows: Rows, function: Callable[[Array], Array]) -> RowSlice:
    """Return ``function(rows)``, to be applied as they are read, on the device that reads them."""
    whole = sliced(rows)
    width = function(np.empty((0, whole.width), np.float32)).shape[1]
    return whole._replace(width=width, functions=(*whole.functions, function))


def subspan(outer: Span, inner: Span) -> Span:
    """Return the row numbers ``outer[inner]``. A slice that is returned has both its ends."""
    if not isinstance(outer, slice):
        return outer[inner]
    if not isinstance(inner, slice):
        return inner + outer.start
    rows = range(outer.start, outer.stop)[inner]
    if rows.step == 1:
        return slice(rows.start, rows.start + len(rows))
    return np.arange(rows.start, rows.stop, rows.step)


def arrays_of(rows: Rows) -> list[Any]:
    """Return the arrays and the file regions that ``rows`` are read from."""
    if isinstance(rows, RowSlice):
        return [array for part in rows.parts for array in arrays_of(part)]
    return [region_of(rows) or rows]


def read(rows: Rows, span: Span = ALL, xp: Any = np) -> Array:
    """Return ``rows[span]`` in this process, as an array of the module ``xp``."""
    if not isinstance(rows, RowSlice):
        return on_device(_compute(rows, span) if is_dask(rows) else read_rows(rows, span), xp)
    parts, span = rows.parts, subspan(rows.span, span)
    if len(parts) == 1:
        values = read(parts[0], span, xp)
    else:
        places, order = _locate([part.shape[0] for part in parts], span)
        values = on_device(_joined([read(parts[i], index) for i, index in places], order), xp)
    for function in rows.functions:
        values = function(values)
    return values


def picklable(rows: Rows) -> Rows:
    """Return rows for another process. Files stay on disk, and Dask arrays are computed."""
    if isinstance(rows, RowSlice):
        return rows._replace(parts=list(map(picklable, rows.parts)))
    return read(rows) if is_dask(rows) else sliced(rows) if region_of(rows) else rows


def scatter(runtime: "Runtime", rows: Rows) -> None:
    """Put the blocks of ``rows`` on the workers, unless they are there or tasks need none.

    They stay in ``runtime.blocks`` for as long as their array exists. A block that is sent is the
    result of a task, so the scheduler keeps its bytes, and refills a lost worker from them.
    """
    for array in arrays_of(rows):
        if id(array) in runtime.blocks or _is_seen(runtime, array):
            continue
        if is_dask(array):
            blocks = _persisted_blocks(runtime, array) or _sent_blocks(runtime, array)
        elif runtime.in_process or _block_height(array) > array.shape[0]:
            continue
        else:
            blocks = _sent_blocks(runtime, array)
        runtime.blocks[id(array)] = blocks
        weakref.finalize(array, runtime.blocks.pop, id(array), None)


def for_task(runtime: "Runtime", rows: Rows, span: Span = ALL) -> RowSlice:
    """Return ``rows[span]`` as a task's argument. No other rows reach that task's worker."""
    rows = sliced(rows, span)
    first, order = rows.parts[0], None
    if len(rows.parts) > 1 or isinstance(first, RowSlice):
        places, order = _locate([part.shape[0] for part in rows.parts], rows.span)
        parts: list[Any] = [for_task(runtime, rows.parts[i], index) for i, index in places]
    elif _is_seen(runtime, first):
        return rows
    else:
        scatter(runtime, first)
        if blocks := runtime.blocks.get(id(first)):
            places, order = _locate(blocks.heights, rows.span)
            # Even a whole block is indexed, so that its copies are freed with this argument.
            parts = runtime.anywhere(getitem, [(blocks.remotes[i], index) for i, index in places])
        else:
            parts = [read(first, rows.span)]
    return rows._replace(parts=parts, span=slice(0, rows.shape[0]) if order is None else order)


def scan(runtime: "Runtime | None", function: Callable[[np.ndarray], T], rows: Rows) -> Iterator[T]:
    """Give ``function`` of each band of ``SCANNED_ROWS`` rows, in order, on any workers' cores."""
    count = rows.shape[0]
    if runtime is None or count <= SCANNED_ROWS:
        return iter(_scan(function, rows))
    cores = runtime.on_cores()
    bands = min(-(-count // (SCANNED_ROWS * cores.slots)), _BANDS_A_TASK)
    spans = slices(count, bands * SCANNED_ROWS)
    tasks = cores.anywhere(_scan, [(function, for_task(runtime, rows, span)) for span in spans])
    return chain.from_iterable(cores.gather(tasks, "reading vectors"))


def to_dask(rows: Rows, height: int, runtime: "Runtime | None" = None) -> "da.Array":
    """Return whole ``rows`` in blocks that this process, or any ``runtime``, can compute."""
    import dask.array as da

    if holds_sparse(rows):
        pieces: list[Any] = [read(rows, span) for span in slices(rows.shape[0], height)]
        return from_blocks(Blocks([each.shape[0] for each in pieces], pieces), rows.shape[1])
    if isinstance(rows, RowSlice):
        array = da.concatenate([to_dask(part, height, runtime) for part in rows.parts])
        array = array.rechunk({0: height})
        for function in rows.functions:
            empty = function(np.empty((0, array.shape[1]), np.float32))
            chunks = array.chunks[0], empty.shape[1]
            array = array.map_blocks(function, chunks=chunks, meta=empty[:, :0])
        return array
    if is_dask(rows):
        return _current(rows)[0].rechunk({0: height})
    (array,), (count, width) = arrays_of(rows), rows.shape
    if runtime and not _is_seen(runtime, array):
        scatter(runtime, array)
        if blocks := runtime.blocks.get(id(array)):
            return from_blocks(blocks, width).rechunk({0: height})
        array = read(array)
    if not isinstance(array, FileRegion):
        return da.from_array(array, chunks=(height, -1), name=False)
    spans = slices(count, height)
    written = array.path.stat().st_mtime_ns
    reads: list[Any] = [(_read_unchanged, array, span, written) for span in spans]
    return from_blocks(Blocks([span.stop - span.start for span in spans], reads), width)


def _read_unchanged(region: FileRegion, span: slice, written: int) -> np.ndarray:
    """Read a block of a lazy array, unless its file has been written again since ``written``."""
    rows = read_rows(region, span)
    if region.path.stat().st_mtime_ns != written:
        raise InputError(f"{region.path} has changed since it was loaded: load it again")
    return rows


def from_blocks(blocks: Blocks, width: int, dtype: Any = np.float32) -> "da.Array":
    """Return blocks of rows as one Dask array."""
    import dask.array as da

    name = f"rows-{uuid.uuid4().hex}"
    graph = {(name, number, 0): block for number, block in enumerate(blocks.remotes)}
    return da.Array(graph, name, (tuple(blocks.heights), (width,)), dtype=dtype)


@dataclass
class _Computed:
    """What has been computed of a Dask array.

    ``client`` holds it as ``persisted``. ``verified`` computes it again once that client has
    closed, and refuses other values. ``last`` is the block that this process computed last.
    """

    client: Any = None
    persisted: Any = None
    delayed: Any = None
    verified: Any = None
    last: tuple[int, Any] = -1, None
    lock: threading.Lock = field(default_factory=threading.Lock)


_COMPUTED: dict[int, _Computed] = {}  # by id, since Dask arrays cannot be hashed


def _computed(array: "da.Array") -> _Computed:
    if id(array) not in _COMPUTED:
        weakref.finalize(array, _COMPUTED.pop, id(array), None)
    return _COMPUTED.setdefault(id(array), _Computed())


def persist(array: "da.Array", client: "Client") -> "da.Array":
    """Have the workers of ``client`` compute an array once. Later reads use their blocks."""
    state = _computed(array)
    if client is not state.client:
        state.persisted, state.client = client.persist(_current(array)[0]), client
        state.delayed = state.persisted.to_delayed().ravel()
    return state.persisted


def holder(rows: Rows) -> "Client | None":
    """Return the open client on whose workers these rows are persisted, or None."""
    array = arrays_of(rows)[0]
    return _current(array)[1] if is_dask(array) else None


def owners(array: "da.Array") -> set["Client"]:
    """Return the clients of the futures in a Dask array's graph. They must still be open."""
    from distributed import futures_of

    clients = {future.client for future in futures_of(array)}
    if any(client.status != "running" for client in clients):
        raise InputError(
            "the array was on a Dask cluster that has closed: use or save what comes from it "
            "while its client is open"
        )
    return clients


def _current(array: Any) -> tuple["da.Array", "Client | None"]:
    """Return the persisted array and its client or, with no open one, an array to compute."""
    state = _computed(array)
    if state.client is not None and state.client.status == "running":
        return state.persisted, state.client
    owners(array)  # raises if one has closed
    return array if state.verified is None else state.verified, None


def _compute(given: Any, span: Span) -> np.ndarray:
    """Compute some rows of a Dask array, whose blocks are whole rows."""
    import dask

    state, (array, client) = _computed(given), _current(given)
    places, order = _locate(array.chunks[0], subspan(slice(0, array.shape[0]), span))
    if client is not None or not isinstance(span, slice):
        blocks = state.delayed if client else array.to_delayed().ravel()
        tasks = [dask.delayed(getitem)(blocks[block], index) for block, index in places]
        return _joined(dask.compute(*tasks, scheduler=client), order)
    pieces = []
    with state.lock:  # The last block is kept, or it would be computed again for each band.
        for block, index in places:
            if state.last[0] != block:
                state.last = block, array.blocks[block].compute()
            pieces.append(state.last[1][index])
    return _joined(pieces, order)


def _persisted_blocks(runtime: "Runtime", array: "da.Array") -> Blocks | None:
    """Return None for an array that only this process can compute."""
    from distributed import futures_of

    if owners(array) - {runtime.client}:
        return None
    try:
        persisted = persist(array, runtime.client)
    except (TypeError, pickle.PicklingError):  # such as one that reads an open file
        return None
    by_key = {future.key: future for future in futures_of(persisted)}
    remotes = [by_key[persisted.name, block, 0] for block in range(persisted.numblocks[0])]
    digests = runtime.gather(runtime.anywhere(_digest, list(zip(remotes))), "computing vectors")
    meta = np.empty((0, 0), np.float32)
    _computed(array).verified = array.map_blocks(_unchanged, np.array(digests), meta=meta)
    return Blocks(list(persisted.chunks[0]), remotes)


def _sent_blocks(runtime: "Runtime", array: Rows) -> Blocks:
    spans = slices(array.shape[0], _block_height(array))
    remotes: list[Remote] = []
    with progress.track("sending vectors", len(spans)) as advance:
        for home, span in enumerate(spans):
            remotes.append(runtime.submit(to_host, read(array, span), home=home))
            if home >= _BLOCKS_IN_FLIGHT:  # or all would queue in this process
                runtime.wait([remotes[home - _BLOCKS_IN_FLIGHT]])
            advance(1)
    return Blocks([span.stop - span.start for span in spans], remotes)


def _is_seen(runtime: "Runtime", array: Any) -> bool:
    return isinstance(array, FileRegion) and runtime.sees_file(array.path)


def _block_height(array: Any) -> int:
    row_bytes = 8 * array.nnz // array.shape[0] + 4 if is_sparse(array) else 4 * array.shape[1]
    return max(BLOCK_BYTES // row_bytes, 1)


def _scan(function: Callable[[np.ndarray], T], rows: Rows) -> list[T]:
    return [function(read(rows, band)) for band in slices(rows.shape[0], SCANNED_ROWS)]


def _digest(block: np.ndarray) -> np.ndarray:
    """Return two sums of a block, which other rounding changes little and other values much."""
    sizes = np.abs(block[:, :8]).sum(axis=1, dtype=np.float64)
    return np.array([sizes.sum(), sizes @ np.arange(len(block))])


def _unchanged(block: np.ndarray, digests: np.ndarray, block_id: Any = None) -> np.ndarray:
    if not np.allclose(_digest(block), digests[block_id[0]], rtol=1e-6, atol=0):
        raise InputError(
            "the Dask array gives other values than those that the model was fitted on: fit "
            "again, and save the model before the array's data changes"
        )
    return block


def _locate(heights: Sequence[int], span: Span) -> tuple[list[tuple[int, Any]], np.ndarray | None]:
    """Return the blocks that hold some rows, each with its index for them.

    The second result puts what those give in the order asked for, if it is not so already.
    """
    bounds, order = np.cumsum([0, *heights]), None
    places: list[tuple[int, Any]]
    if isinstance(span, slice):
        cuts = np.clip([span.start - bounds[:-1], span.stop - bounds[:-1]], 0, heights).T.tolist()
        places = [(i, slice(a, b)) for i, (a, b) in enumerate(cuts) if a < b]
    else:
        if (np.diff(span) < 0).any():
            span, order = np.unique(span, return_inverse=True)
        groups = np.split(span, np.searchsorted(span, bounds[1:-1]))
        places = [(i, rows - bounds[i]) for i, rows in enumerate(groups) if len(rows)]
    return places or [(0, slice(0, 0))], order


def _joined(pieces: Sequence[np.ndarray], order: np.ndarray | None) -> np.ndarray:
    rows = pieces[0] if len(pieces) == 1 else stacked(pieces)
    return rows if order is None else rows[order]
