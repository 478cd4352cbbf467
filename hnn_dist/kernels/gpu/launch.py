"""Size the grids and the arguments of the Triton programs."""

from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from hnn_dist.kernels.arrays import Array, module_of
from hnn_dist.kernels.gpu.panels import Paneled, round_up
from hnn_dist.kernels.gpu.shapes import DRAW, LIST, LOWEST, WORD, TileShape, pieces
from hnn_dist.kernels.tiles import Packed, SampleSpec, SparseRows

_CHUNK_BYTES = 10 << 20  # the programs of a chunk share its columns through the L2 cache
_ENOUGH_PROGRAMS = 2048  # a dozen for each multiprocessor, so that none idles for long
LEAST_SPAN = 8  # tiles that repay loading a program's rows
_MAX_GRID = 65535  # CUDA's limit on the second and third axes
_STREAMED_GANG = 32  # row blocks running side by side: streamed rows must stay in the cache too
_SUMS = ("row_shift", "weights", "peaks", "totals", "masses")
_SAMPLE = ("marks", "counts", "rate", "row_keys", "column_keys")
_PAIRS = 32  # of one program
_SELECTED_ROWS = 4
_SPARSE_TILE = {"ROWS": 16, "STEP": 4, "COLUMNS": 32}
_VECTOR_TILE = {"ROWS": 8, "STEP": 64, "COLUMNS": 1}  # the threads share a row's entries instead


class LaunchError(RuntimeError):
    """Triton is missing, or could not compile or start a program."""


class Sweep:
    """Runs ``programs.sweep`` over ``scale * rows @ columns.T + offset``, a band at a time.

    Attributes
    ----------
    width : int
        The number of columns, padded to whole tiles.
    chunks : int
        The partial results that each row gets.
    lists : (int, int)
        The number of a row's lists of marks, and the places in each.
    """

    def __init__(
        self, rows: Paneled, columns: Paneled, shape: TileShape, offset: Array, scale: float
    ) -> None:
        self._xp = module_of(rows.panels)
        self._rows, self._shape = rows, shape
        self.width = round_up(len(columns), shape.columns)
        layout = rows.layout
        tiles = self.width // shape.columns
        cached = _CHUNK_BYTES // (2 * layout.stride * shape.columns)
        spread = tiles * _ceil_div(len(rows), shape.rows) // _ENOUGH_PROGRAMS
        span = min(max(min(cached, spread), LEAST_SPAN, _ceil_div(tiles, _MAX_GRID)), tiles)
        self.chunks = _ceil_div(tiles, span)
        self.lists = self.chunks * shape.columns // WORD, span
        starts, widths = (None, None) if shape.step else pieces(layout.dimension)
        self._arguments = {
            **dict.fromkeys(_SUMS + _SAMPLE),
            "columns": columns.panels,
            "offset": self.padded(offset),
            "scale": float(scale) / (rows.gain * columns.gain),
            "tiles": tiles,
            "span": span,
            "factor": 1.0,
            "maxima": self._xp.empty(1, dtype=np.float32),
            "groups": 0,
            "ROWS": shape.rows,
            "COLUMNS": shape.columns,
            "DEPTH": layout.depth,
            "SPLIT": layout.split,
            "STEP": shape.step,
            "STARTS": starts,
            "WIDTHS": widths,
            "num_warps": shape.warps,
            "num_stages": shape.stages,
        }

    def padded(self, offset: Array) -> Array:
        """Return an offset in float32, with the padding masked."""
        padded = self._xp.full(self.width, -np.inf, dtype=np.float32)
        padded[: len(offset)] = offset
        return padded

    def partials(self, band: slice) -> Array:
        """Return room for ``peaks`` or ``totals``."""
        return self._xp.empty((self.chunks, band.stop - band.start), dtype=np.float32)

    def masses(self, band: slice) -> Array:
        """Return room for the column sums of each block of rows."""
        blocks = _ceil_div(band.stop - band.start, self._shape.rows)
        return self._xp.empty((blocks, self.width), dtype=np.float32)

    def run(self, band: slice, **arrays: Array | float) -> None:
        """Fill the outputs among ``arrays``, whose rows count from the start of the band."""
        m = band.stop - band.start
        blocks = _ceil_div(m, self._shape.rows)
        gang = min(blocks, _STREAMED_GANG) if self._shape.step else blocks
        arguments = {**self._arguments, "rows": self._rows.panels[band], "m": m, **arrays}
        _launch("sweep", (gang, self.chunks, _ceil_div(blocks, gang)), **arguments)


class ListOperand(NamedTuple):
    """Block ``c`` has the vectors ``packed[numbers[bounds[c] : bounds[c + 1]]]`` on this side."""

    packed: Paneled
    numbers: Array
    bounds: np.ndarray


def probe(
    left: ListOperand, right: ListOperand, offset: Array, factor: float, maxima: Array | None = None
) -> tuple[Array, Array]:
    """Return the peak and total of each of ``left.numbers``, over the columns of its block.

    They are those of ``factor * (product + offset)``. ``offset`` has a value for each of
    ``right.numbers``. ``maxima`` receives the largest ``product + offset`` of each group.
    """
    xp = module_of(offset)
    peaks = xp.full(len(left.numbers), LOWEST, dtype=np.float32)
    totals = xp.zeros_like(peaks)
    arguments = _block_arguments(left, right, offset, 1.0, LIST)
    arguments |= {"factor": float(factor), "peaks": peaks, "totals": totals, "maxima": maxima}
    groups = 0 if maxima is None else maxima.shape[1]
    _launch("probe", (len(arguments["jobs"]),), groups=groups, **arguments)
    return peaks, totals


def draw(
    left: ListOperand,
    right: ListOperand,
    offset: Array,
    scale: float,
    row_shift: Array,
    spec: SampleSpec,
) -> SparseRows:
    """Sample ``2**(scale * (product + offset) + row_shift)`` over the blocks, row by row.

    ``row_shift`` has a value for each of ``left.numbers``. Columns are places in ``right.numbers``.
    """
    xp, who = module_of(offset), left.numbers
    counts, starts = xp.zeros(len(who), dtype=np.int32), xp.zeros(len(who), dtype=np.int64)
    arguments = _block_arguments(left, right, scale * offset, scale, DRAW)
    arguments |= {"row_shift": row_shift.astype(np.float32), "threshold": float(spec.threshold)}
    arguments |= {"row_keys": spec.row_keys, "column_keys": spec.column_keys}

    def fill(size: int) -> tuple[Array, Array]:
        entries = xp.empty(size + 1, dtype=np.int64)
        outputs = {"starts": starts, "counts": counts, "entries": entries}
        _launch("draw", (len(arguments["jobs"]),), **arguments, **outputs)
        return entries.view(np.int32)[:-2:2].copy(), entries.view(np.float32)[1:-2:2].copy()

    fill(0)
    by_row, ends = xp.argsort(who, kind="stable"), xp.zeros(len(who) + 1, dtype=np.int64)
    ends[1:] = xp.cumsum(counts[by_row], dtype=np.int64)
    starts[by_row] = ends[:-1]
    firsts = xp.searchsorted(who[by_row], xp.arange(len(left.packed) + 1, dtype=who.dtype))
    return SparseRows(ends[firsts], *fill(int(ends[-1])))


def _block_arguments(
    left: ListOperand, right: ListOperand, offset: Array, scale: float, shape: TileShape
) -> dict[str, Any]:
    """Return what the programs over blocks share, with a job for each few rows of a block."""
    layout = left.packed.layout
    heights = np.diff(left.bounds) * (np.diff(right.bounds) > 0)
    counts = -(-heights // shape.rows)
    block = np.repeat(np.arange(len(counts)), counts)
    starts = left.bounds[block] + shape.rows * (
        np.arange(len(block)) - (counts.cumsum() - counts)[block]
    )
    jobs = [starts, left.bounds[block + 1], right.bounds[block], right.bounds[block + 1]]
    return {
        "rows": left.packed.panels,
        "columns": right.packed.panels,
        "left": left.numbers,
        "right": right.numbers,
        "offset": offset.astype(np.float32),
        "scale": float(scale) / (left.packed.gain * right.packed.gain),
        "jobs": module_of(offset).asarray(np.stack(jobs, axis=1).astype(np.int64, order="C")),
        "ROWS": shape.rows,
        "DEPTH": layout.depth,
        "SPLIT": layout.split,
        "STEP": shape.step,
        "num_warps": shape.warps,
        "num_stages": shape.stages,
    }


def largest(values: Array, k: int) -> Array:
    """Return the int32 positions of each row's k largest values, best and lowest first."""
    count, width = values.shape
    chosen = module_of(values).empty((count, k), dtype=np.int32)
    sizes = {"count": count, "width": width, "k": int(k), "ROWS": _SELECTED_ROWS, "STEP": 256}
    _launch("select", (_ceil_div(count, _SELECTED_ROWS),), values=values, chosen=chosen, **sizes)
    return chosen


def pair_products(rows: Packed, columns: Packed, left: Array, right: Array) -> Array:
    """Return ``rows[left] . columns[right]`` in float32; ``left`` broadcasts to ``right``."""
    xp = module_of(right)
    out = xp.empty(right.shape, dtype=np.float32)
    _launch(
        "pair_products",
        (_ceil_div(out.size, _PAIRS),),
        rows=rows.vectors,
        columns=columns.vectors,
        left=xp.ascontiguousarray(xp.broadcast_to(left, right.shape), dtype=np.int32),
        right=xp.ascontiguousarray(right, dtype=np.int32),
        out=out,
        count=out.size,
        DIMENSION=rows.vectors.shape[1],
        PAIRS=_PAIRS,
        STEP=64,
    )
    return out


def add_rows(out: Array, starts: Array, indices: Array, values: Array, panel: Array) -> None:
    """Add the product of compressed sparse rows and ``panel`` to ``out``."""
    count, width = out.shape
    arrays = {"out": out, "starts": starts, "indices": indices, "values": values, "panel": panel}
    tile = _VECTOR_TILE if width == 1 else _SPARSE_TILE
    grid = _ceil_div(count, tile["ROWS"]), _ceil_div(width, tile["COLUMNS"])
    _launch("add_rows", grid, **arrays, count=count, width=width, **tile)


def _launch(program: str, grid: tuple[int, ...], **arguments: Any) -> None:
    if not grid[0]:
        return
    try:
        import_module("hnn_dist.kernels.gpu.driver").launch(program, grid, arguments)
    except Exception as error:  # Triton's failures, from its import on, share no base class
        last_line = (str(error).strip().splitlines() or [""])[-1]
        raise LaunchError(f"{type(error).__name__}: {last_line}") from error


def _ceil_div(count: int, size: int) -> int:
    return -(-count // size)
