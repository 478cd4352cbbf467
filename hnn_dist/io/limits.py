"""How much a file may hold for its size, so that a small one cannot fill the memory."""

import zipfile

from hnn_dist.errors import InputError
from hnn_dist.locations import Location, size_of

# Text and vectors shrink 2 to 10 times. Small files are let off, as they can do little harm.
MAX_EXPANSION = 200
ALLOWANCE = 128 << 20
TABLE_ALLOWANCE = 8 << 20
"""For text that is kept as Python objects, which take 30 times its bytes."""
ROW_ALLOWANCE = 1 << 20

UNPACK = "if it is what you expect, unpack it first"
REWRITE = "if it is what you expect, write it with no compression and no encoding of repeats"


def most_bytes(packed: int, allowance: int = ALLOWANCE) -> int:
    """Return what so many bytes of a file may unpack to."""
    return max(allowance, MAX_EXPANSION * packed)


def check_expansion(path: Location, unpacked: int, most: int, remedy: str = REWRITE) -> None:
    """Refuse a file that unpacks, or says that it will, to more than :func:`most_bytes`."""
    if unpacked > most:
        raise InputError(
            f"{path} unpacks to over {MAX_EXPANSION} times its size, which is the limit: {remedy}"
        )


def check_rows(path: Location, rows: int) -> None:
    """Refuse a file with more rows than bytes. A row's name takes memory however short it is."""
    if rows > ROW_ALLOWANCE and path.is_file() and 0 < size_of(path) < rows:
        raise InputError(f"{path} has more rows than bytes, which is the limit: {REWRITE}")


def check_zip_member(path: Location, member: zipfile.ZipInfo) -> None:
    """Python unpacks the other methods of zip a whole block at once, which may be gigabytes."""
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(f"{path} is a zip archive whose method is not deflate: unpack it first")
