"""Bounds on input, well above real use. They turn a wrong or damaged file into a quick refusal."""

from hnn_dist.errors import InputError

MAX_LINE_BYTES = 16 << 20
MAX_WORD_BYTES = 64 << 10
MAX_DIMENSION = 65_536
MAX_ROWS = 2**31 - 1
MAX_TABLE_CHARACTERS = 1 << 30

# Text and vectors shrink 2 to 10 times. Small files are let off, as they can do little harm.
MAX_EXPANSION = 200
EXPANSION_ALLOWANCE = 128 << 20


def check_shape(name: object, rows: int, dimension: int) -> None:
    """Refuse a shape that a header claims, before anything is allocated for it."""
    if not 0 < dimension <= MAX_DIMENSION:
        raise InputError(
            f"{name} has vectors of {dimension:,} dimensions, and the limit is 1 to "
            f"{MAX_DIMENSION:,}: check that it holds one vector a row"
        )
    if not 0 <= rows <= MAX_ROWS:
        raise InputError(
            f"{name} claims {rows:,} rows, and the limit is {MAX_ROWS:,}: check its header"
        )
