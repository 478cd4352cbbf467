"""Compiled loops between text and numbers. They release the GIL, so threads run them at once.

Importing Numba takes a third of a second, so this module is imported only where it is used.
Positions are unsigned because Numba tests every signed index for being negative.
"""

from typing import Any

import numpy as np
from numpy import uint64

from hnn_dist.io.jit import jit

TAB, NEWLINE, SPACE, PLUS, MINUS, POINT, ZERO, LETTER_E = b"\t\n +-.0e"
ONE, TEN = uint64(1), uint64(10)

MAX_POWER = 80
POWERS = np.array([float(10**power) for power in range(MAX_POWER + 1)])
# As many digits as fit 64 bits.
MAX_DIGITS = 19

SIGNIFICANT = 7
# The longest number is like -0.0001234567, and a separator comes with it.
NUMBER_BYTES = SIGNIFICANT + 7
PLACE_VALUES = 10 ** np.arange(SIGNIFICANT, dtype=np.uint64)[::-1]
DECADES = np.array([float(f"1e{power}") for power in range(-MAX_POWER, MAX_POWER)])
LINES_FETCHED_AT_ONCE = 64

# Nothing here allocates, and counting references to the arrays would cost more than parsing.
_compile = jit(_nrt=False)


@_compile
def _digits(text: np.ndarray, at: Any, value: Any) -> tuple[Any, Any]:
    while uint64(text[at] - ZERO) < TEN:
        value = value * TEN + uint64(text[at] - ZERO)
        at += ONE
    return at, value


@_compile
def _blanks(text: np.ndarray, at: Any) -> Any:
    while text[at] == SPACE or text[at] == TAB:
        at += ONE
    return at


@_compile
def _scan_values(text: np.ndarray, at: Any, row: np.ndarray) -> Any:
    """Fill ``row`` from the rest of a line. Return where the next line starts, or 0 on failure."""
    power: Any
    for column in range(len(row)):
        if text[at] != SPACE and text[at] != TAB:
            return uint64(0)
        at = _blanks(text, at + ONE)
        # Signs are random, so a branch on one would be mispredicted half the time.
        negative = text[at] == MINUS
        start = at + uint64(negative)
        at, mantissa = _digits(text, start, uint64(0))
        digits, power = np.int64(at - start), 0
        if text[at] == POINT:
            first = at + ONE
            at, mantissa = _digits(text, first, mantissa)
            power = -np.int64(at - first)
            digits -= power
        if digits > MAX_DIGITS:
            while text[start] == ZERO or text[start] == POINT:
                digits -= text[start] == ZERO
                start += ONE
        if not 0 < digits <= MAX_DIGITS:
            return uint64(0)
        if text[at] | 32 == LETTER_E:
            sign = text[at + ONE]
            start = at + ONE + uint64(sign == MINUS or sign == PLUS)  # noqa: SIM109
            at, exponent = _digits(text, start, uint64(0))
            if not 0 < at - start < 4:
                return uint64(0)
            power += -np.int64(exponent) if sign == MINUS else np.int64(exponent)
        if abs(power) > MAX_POWER:
            return uint64(0)
        size = mantissa / POWERS[uint64(-power)] if power <= 0 else mantissa * POWERS[power]
        row[column] = size * (1.0 - 2.0 * negative)
    at = _blanks(text, at)
    return at + ONE if text[at] == NEWLINE else uint64(0)


@_compile
def scan_rows(
    text: np.ndarray, start: int, rows: np.ndarray, words: np.ndarray
) -> tuple[int, int, int]:
    """Read plain lines, each a word and a row of decimal numbers, up to the first that is not.

    ``text`` ends with a line feed, which stops every loop. ``rows`` receives the numbers, and
    ``words`` each word and a line feed. Returns where reading stopped, the rows read and the bytes
    of ``words`` used.
    """
    at, count, used = uint64(start), 0, uint64(0)
    while at < len(text) and count < len(rows):
        end = at
        while text[end] != SPACE and text[end] != TAB and text[end] != NEWLINE:
            words[used + end - at] = text[end]
            end += ONE
        following = _scan_values(text, end, rows[count])
        if end == at or following == 0:
            break
        words[used + end - at] = NEWLINE
        used += end - at + ONE
        at = following
        count += 1
    return int(at), count, int(used)


@_compile
def _exponent(size: Any) -> Any:
    """Return ``floor(log10(size))``, from the binary exponent. 1233 / 4096 is nearly log10(2)."""
    low = ((np.float64(size).view(np.int64) >> 52) - 1023) * 1233 >> 12
    return low + (size >= DECADES[uint64(MAX_POWER + low + 1)])


@_compile
def _put_number(out: np.ndarray, at: Any, value: float) -> Any:
    """Write a finite float32 as ``%.7g`` does, and return the position after it."""
    out[at] = MINUS
    at += uint64(value < 0)
    size = abs(np.float64(value))
    if size == 0:
        out[at] = ZERO
        return at + ONE
    exponent = _exponent(size)
    shift = SIGNIFICANT - 1 - exponent
    scaled = np.rint(size * POWERS[shift] if shift >= 0 else size / POWERS[-shift])
    if scaled >= POWERS[SIGNIFICANT]:
        scaled, exponent = scaled / 10, exponent + 1
    plain = -4 <= exponent < SIGNIFICANT
    zeros, whole = (max(-exponent, 0), max(exponent, 0) + 1) if plain else (0, 1)
    for place in range(5):
        out[at + uint64(place)] = ZERO
    for place in range(SIGNIFICANT):  # no digit waits for another
        digit = uint64(np.uint32(scaled)) // PLACE_VALUES[place] % TEN
        out[at + uint64(zeros + place + (zeros + place >= whole))] = ZERO + digit
    out[at + uint64(whole)] = POINT
    at += uint64(zeros + SIGNIFICANT + 1)
    while out[at - ONE] == ZERO:
        at -= ONE
    at -= uint64(out[at - ONE] == POINT)
    if not plain:
        tens, ones = divmod(abs(exponent), 10)
        for byte in LETTER_E, MINUS if exponent < 0 else PLUS, ZERO + tens, ZERO + ones:
            out[at] = byte
            at += ONE
    return at


@_compile
def render_lines(
    pool: np.ndarray,
    bounds: np.ndarray,
    cells: np.ndarray,
    values: np.ndarray,
    separator: int,
    out: np.ndarray,
) -> int:
    """Write lines of texts and then numbers into ``out``, and return the bytes used.

    Text ``t`` is ``pool[bounds[t]:bounds[t + 1]]``, and the pool has a spare byte at its end. Line
    ``i`` has the texts ``cells[i]`` and the numbers ``values[i]``.
    """
    at = uint64(0)
    for line in range(len(cells)):
        if line % LINES_FETCHED_AT_ONCE == 0:  # so that the waits for memory overlap
            for ahead in range(line, min(line + LINES_FETCHED_AT_ONCE, len(cells))):
                for cell in cells[ahead]:
                    out[at] ^= pool[uint64(bounds[uint64(cell)])]
        for cell in cells[line]:
            for source in range(uint64(bounds[cell]), uint64(bounds[cell + 1])):
                out[at] = pool[source]
                at += ONE
            out[at] = separator
            at += ONE
        for value in values[line]:
            at = _put_number(out, at, value)
            out[at] = separator
            at += ONE
        out[at - ONE] = NEWLINE
    return int(at)
