"""Tile shapes, and which to try on which GPU.

The order rests on the compiler's output and on the cards' published rates, not on timings:
``hnn-dist bench gpu`` measures it.
"""

from dataclasses import dataclass
from typing import Literal

from hnn_dist.kernels.gpu.panels import PanelLayout, round_up

GROUP = 64  # columns that share one entry of a sweep's ``maxima``
WORD = 32  # columns that share one entry of its ``marks``
LOWEST = -3.0e38  # the peak of nothing: finite, so that a masked tile gives 0 and not NaN

Program = Literal["sum", "mass", "sample", "search"]
"""The binaries of ``programs.sweep``: the rows' sums; the columns' too; a sample too; no sums."""

AMPERE, HOPPER = 8, 9  # before the first, Triton uses no tensor cores and a tile spills
MAX_HELD_DIMENSION = 320  # beyond it, held rows overflow the registers and shared memory
_LEAST_DOT = 16


@dataclass(frozen=True)
class TileShape:
    """The tile of one GPU program.

    Attributes
    ----------
    rows, columns : int
    step : int or None
        Both operands stream through shared memory in steps of this depth. With None the
        program's rows are held on the chip for its whole sweep, and only the columns stream.
    warps : int
    stages : int
        Buffers for the streamed operands, so that loads run ahead of the products.
    """

    rows: int
    columns: int
    step: int | None
    warps: int
    stages: int = 3

    def __str__(self) -> str:
        depth = f"step {self.step}" if self.step else "held"
        return f"{self.rows} x {self.columns}, {depth}, {self.warps} warps, {self.stages} stages"


# With more rows the registers would have no room for the next tile's product beside this one.
HELD = TileShape(128, 64, None, 8)
WIDE = TileShape(128, 256, 64, 8)
SQUARE = TileShape(128, 128, 64, 8)
TALL = TileShape(128, 64, 64, 8)
SMALL = TileShape(64, 64, 32, 4, 2)
LIST = TileShape(128, GROUP, 64, 8)  # narrow, since a list has only a few hundred columns
DRAW = TileShape(64, GROUP, 64, 8)  # each entry needs registers for its place in the sample too


def shapes_for(program: Program, layout: PanelLayout, generation: int) -> tuple[TileShape, ...]:
    """Return the shapes to try on a card of this major compute capability, best first."""
    if generation == HOPPER and can_hold(layout):
        return HELD, SQUARE, SMALL
    if generation == HOPPER and program in ("sum", "search"):  # the others need more registers
        return WIDE, SQUARE, SMALL
    return TALL if program == "sample" and generation != HOPPER else SQUARE, SMALL


def can_hold(layout: PanelLayout) -> bool:
    return not layout.split and layout.dimension <= MAX_HELD_DIMENSION


def pieces(dimension: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Cover a dimension with powers of two, Triton's only sizes; return the starts and widths.

    300 becomes 16 + 32 + 256, a twentieth less work than 320. The widest piece comes last.
    """
    covered = round_up(dimension, _LEAST_DOT)
    if covered.bit_count() > 3:  # each piece drains the tensor cores' pipeline
        covered = round_up(dimension, 2 * _LEAST_DOT)
    widths = tuple(1 << bit for bit in range(covered.bit_length()) if covered >> bit & 1)
    if len(widths) == 1 and covered > _LEAST_DOT:  # only the last of several overlaps other work
        widths = (covered // 2,) * 2
    return tuple(sum(widths[i + 1 :]) for i in range(len(widths))), widths
