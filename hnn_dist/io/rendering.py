"""Format lines of words and numbers in compiled code, for lexicons and ``.vec`` files."""

from collections.abc import Sequence

import numpy as np


def character_bounds(texts: Sequence[str]) -> np.ndarray:
    """Return where each text starts when all are joined, and where the last one ends."""
    return np.concatenate(([0], np.fromiter(map(len, texts), np.int64, len(texts)).cumsum()))


class LineRenderer:
    """Renders lines whose text cells all come from ``texts``."""

    def __init__(self, texts: Sequence[str], separator: str) -> None:
        self._pool = np.frombuffer("".join(texts).encode() + b"\0", np.uint8)
        self._bounds = character_bounds(texts)
        if self._bounds[-1] < len(self._pool) - 1:  # UTF-8 marks bytes that continue a character
            self._bounds = np.flatnonzero(self._pool & 0xC0 != 0x80)[self._bounds]
        lengths = np.diff(self._bounds)
        self._lengths = lengths.astype(np.min_scalar_type(lengths.max(initial=0)))  # stays in cache
        self._separator = ord(separator)

    def render(self, cells: np.ndarray, values: np.ndarray) -> memoryview:
        """Return a UTF-8 line for each row of ``cells``, which index the texts, and ``values``.

        Values are written to seven significant digits.
        """
        from hnn_dist.io.compiled import NUMBER_BYTES, render_lines

        # Copies, so that one compiled signature serves read-only and strided arrays too.
        cells = np.array(cells, np.int64, order="C")
        values = np.array(values, np.float32, order="C")
        if not np.isfinite(values).all():
            raise ValueError("NaN and infinity are never written")
        if cells.size and cells.min() < 0:
            raise IndexError("a text's index is negative")
        letters = int(self._lengths.take(cells).sum())
        size = letters + cells.size + values.size * NUMBER_BYTES
        out = np.empty(size, np.uint8)
        used = render_lines(self._pool, self._bounds, cells, values, self._separator, out)
        return out[:used].data
