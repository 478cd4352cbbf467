# mypy: ignore-errors
"""The Triton program of a sparse product. This has never run on a GPU."""

import triton
import triton.language as tl

from hnn_dist.kernels.gpu.driver import CupyDriver, Pointer

_DRIVER = CupyDriver()
_TILE = {"ROWS": 16, "STEP": 4, "COLUMNS": 32}


@triton.jit(do_not_specialize=["count"])
def add_rows(
    out,
    starts,
    indices,
    values,
    panel,
    count,
    width,
    ROWS: tl.constexpr,
    STEP: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    """Add ``ROWS`` rows of ``matrix @ panel`` to ``out``, ``STEP`` entries of each at a time."""
    i = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    j = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    first = tl.load(starts + i, mask=i < count, other=0).to(tl.int64)
    lengths = (tl.load(starts + i + 1, mask=i < count, other=0) - first).to(tl.int32)
    total = tl.zeros((ROWS, STEP, COLUMNS), out.dtype.element_ty)
    for taken in range(0, tl.max(lengths, 0), STEP):
        k = taken + tl.arange(0, STEP)[None, :, None]
        entry, present = first[:, None, None] + k, k < lengths[:, None, None]
        row = tl.load(indices + entry, mask=present, other=0).to(tl.int64)
        value = tl.load(values + entry, mask=present, other=0.0).to(total.dtype)
        column = j[None, None, :]
        read = tl.load(panel + row * width + column, mask=present & (column < width), other=0.0)
        total += value * read
    out += i[:, None] * width + j[None, :]
    inside = (i < count)[:, None] & (j < width)[None, :]
    tl.store(out, tl.load(out, mask=inside) + tl.sum(total, 1), mask=inside)


def launch(out, starts, indices, values, panel):
    """Queue the program on the device, compiling it on its first use with such types."""
    count, width = out.shape
    arrays = {"out": out, "starts": starts, "indices": indices, "values": values, "panel": panel}
    pointers = {name: Pointer(array) for name, array in arrays.items()}
    triton.runtime.driver.set_active(_DRIVER)
    grid = triton.cdiv(count, _TILE["ROWS"]), triton.cdiv(width, _TILE["COLUMNS"])
    add_rows[grid](**pointers, count=count, width=width, **_TILE, enable_fp_fusion=True)
