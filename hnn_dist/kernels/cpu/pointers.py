"""Two things that compiled code needs of memory and that Numba does not offer."""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from hnn_dist.kernels.cpu.simd import INT, call, emits


@intrinsic
def floats_at(typing: Any, address: Any) -> Any:
    """Return a pointer to the float32 data of an array, which the caller must keep alive.

    Addresses let one call take any number of arrays, where a tuple is compiled for each length.
    """
    pointer = ir.FloatType().as_pointer()
    return emits(types.CPointer(types.float32), (types.intp,), lambda b, a: b.inttoptr(a, pointer))


@intrinsic
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """Start bringing ``array[at]`` into the cache. It does no harm if ``at`` is out of range."""

    def emit(builder: Any, pointer: Any, at: Any) -> None:
        address = builder.bitcast(builder.gep(pointer, [at]), ir.IntType(8).as_pointer())
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, INT(0), INT(3), INT(1))

    return emits(types.void, (array, types.intp), emit)
