"""Vectors of 16 float32 lanes for Numba code.

LLVM maps one vector to one AVX-512 register, two AVX2 registers or four NEON registers, so a
kernel written with these runs everywhere. ``+ - * /`` work on vectors. ``at`` counts
elements from the start of a C-contiguous array of any shape, and is not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from hnn_dist.io.jit import has_feature as has_feature
from hnn_dist.io.jit import jit

LANES = 16

INT = ir.IntType(32)
FLOATS = ir.VectorType(ir.FloatType(), LANES)
INTS = ir.VectorType(INT, LANES)

EXP2_FLOOR = -60.0
"""``exp2`` gives 0 below this, which keeps products of two results clear of slow subnormals."""

SHORT = np.uint16
"""Floats of 6 + 10 bits, for the results of ``exp2``: 0, or from 2**-61 to 4, within 5e-4."""
_SHORT_SHIFT, _DROPPED_BITS = 65, 13

_EXP2_SERIES = (
    np.polynomial.Chebyshev.interpolate(np.exp2, 5, domain=[-0.5, 0.5])
    .convert(kind=np.polynomial.Polynomial)
    .coef
)

kernel = jit()
"""The decorator for a compiled function."""

nonallocating_kernel = jit(_nrt=False)
"""The same for one that allocates nothing. It counts no references, which takes atomic steps."""

inlined = jit(cache=False, forceinline=True, _nrt=False)
"""The decorator for a step of an inner loop, which counts no references and allocates nothing."""


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(f"float32x{LANES}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, FLOATS)


vector = _Vector()


# Helpers that emit LLVM instructions.


def call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Emit a call of an LLVM intrinsic."""
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def broadcast(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    """Emit a vector with ``scalar`` in every lane."""
    empty, firsts = ir.VectorType(scalar.type, lanes)(ir.Undefined), ir.VectorType(INT, lanes)(None)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, INT(0)), empty, firsts)


def lanes_at(builder: Any, pointer: Any, at: Any, kind: Any = FLOATS) -> Any:
    """Emit the address of the vector that starts at ``pointer[at]``."""
    return builder.bitcast(builder.gep(pointer, [at]), kind.as_pointer())


def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Emit ``a * b + c``, fused where the processor can."""
    return call(builder, f"llvm.fmuladd.v{LANES}f32", FLOATS, a, b, c)


def emits(result: Any, arguments: tuple[Any, ...], emit: Callable[..., Any]) -> tuple[Any, Any]:
    """Describe an intrinsic. ``emit`` gets the builder and the arguments, arrays as pointers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(signature.args, args, strict=True)
        ]
        value = emit(builder, *values)
        return context.get_dummy_value() if result is types.void else value

    return result(*arguments), generate


def _filled(value: float) -> Any:
    return FLOATS([float(np.float32(value))] * LANES)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _fold(builder: Any, value: Any, combine: Callable[[Any, Any], Any]) -> Any:
    for step in (8, 4, 2, 1):
        partners = INTS([lane ^ step for lane in range(LANES)])
        value = combine(value, builder.shuffle_vector(value, value, partners))
    return builder.extract_element(value, INT(0))


def _define_operator(function: Any, instruction: str) -> None:
    type_callable(function)(lambda context: lambda a, b: vector if a == b == vector else None)
    lower_builtin(function, _Vector, _Vector)(
        lambda context, builder, signature, args: getattr(builder, instruction)(*args)
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


# What kernels call.


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """Return a vector with ``value`` in every lane."""
    return emits(vector, (types.float32,), broadcast)


def _access(array: Any, lanes: int) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return what emits a load, and a store, of some elements of an array, as float32."""
    floats, ints = ir.VectorType(ir.FloatType(), lanes), ir.VectorType(INT, lanes)
    short = array.dtype == types.uint16
    kind = ir.VectorType(ir.IntType(16), lanes) if short else floats

    def read(builder: Any, pointer: Any, at: Any) -> Any:
        value = builder.load(lanes_at(builder, pointer, at, kind), align=2 if short else 4)
        if not short:
            return value
        bits = builder.shl(builder.zext(value, ints), ints([_DROPPED_BITS] * lanes))
        return builder.fmul(builder.bitcast(bits, floats), floats([2.0**_SHORT_SHIFT] * lanes))

    def write(builder: Any, pointer: Any, at: Any, value: Any) -> None:
        if short:
            bits = builder.bitcast(builder.fmul(value, floats([2.0**-_SHORT_SHIFT] * lanes)), ints)
            bits = builder.add(bits, ints([1 << _DROPPED_BITS - 1] * lanes))
            value = builder.trunc(builder.lshr(bits, ints([_DROPPED_BITS] * lanes)), kind)
        builder.store(value, lanes_at(builder, pointer, at, kind), align=2 if short else 4)

    return read, write


@intrinsic
def load(typing: Any, array: Any, at: Any) -> Any:
    """Return 16 elements of an array of float32, or of ``SHORT`` floats."""
    return emits(vector, (array, types.intp), _access(array, LANES)[0])


@intrinsic
def store(typing: Any, array: Any, at: Any, value: Any) -> Any:
    """Write 16 elements of such an array."""
    return emits(types.void, (array, types.intp, vector), _access(array, LANES)[1])


@intrinsic
def load_one(typing: Any, array: Any, at: Any) -> Any:
    """Return one element of such an array."""

    def emit(builder: Any, pointer: Any, at: Any) -> Any:
        return builder.extract_element(_access(array, 1)[0](builder, pointer, at), INT(0))

    return emits(types.float32, (array, types.intp), emit)


@intrinsic
def store_one(typing: Any, array: Any, at: Any, value: Any) -> Any:
    """Write one element of such an array."""

    def emit(builder: Any, pointer: Any, at: Any, value: Any) -> None:
        _access(array, 1)[1](builder, pointer, at, broadcast(builder, value, 1))

    return emits(types.void, (array, types.intp, types.float32), emit)


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """Return ``a * b + c``."""
    return emits(vector, (vector, vector, vector), multiply_add)


@intrinsic
def maximum(typing: Any, a: Any, b: Any) -> Any:
    """Return the larger value in each lane."""
    return emits(vector, (vector, vector), _larger)


@intrinsic
def largest(typing: Any, value: Any) -> Any:
    """Return the largest lane."""
    return emits(types.float32, (vector,), lambda b, v: _fold(b, v, lambda x, y: _larger(b, x, y)))


@intrinsic
def total(typing: Any, value: Any) -> Any:
    """Return the sum of the lanes."""
    return emits(types.float32, (vector,), lambda builder, v: _fold(builder, v, builder.fadd))


@intrinsic
def greater(typing: Any, a: Any, b: Any) -> Any:
    """Return an integer with one bit set for each lane where ``a > b``."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", a, b), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return emits(types.int64, (vector, vector), emit)


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """Return the position of the lowest set bit."""
    return emits(types.int64, (types.int64,), lambda b, value: b.cttz(value, ir.IntType(1)(1)))


@intrinsic
def bit_count(typing: Any, bits: Any) -> Any:
    """Return the number of set bits."""
    return emits(types.int64, (types.int64,), lambda builder, value: builder.ctpop(value))


@intrinsic
def add_four(typing: Any, out: Any, at: Any, factor: Any, array: Any, start: Any) -> Any:
    """Add ``factor * array[start : start + 4]`` to ``out[at : at + 4]``, in any type of float."""

    def emit(builder: Any, out: Any, at: Any, factor: Any, array: Any, start: Any) -> None:
        four = ir.VectorType(factor.type, 4)
        sums, terms = lanes_at(builder, out, at, four), lanes_at(builder, array, start, four)
        product = builder.fmul(broadcast(builder, factor, 4), builder.load(terms, align=4))
        builder.store(builder.fadd(builder.load(sums, align=4), product), sums, align=4)

    if out.dtype != array.dtype or {out.layout, array.layout} != {"C"}:
        return None
    return emits(types.void, (out, types.intp, array.dtype, array, types.intp), emit)


@intrinsic
def wrapped_product(typing: Any, keys: Any, at: Any, key: Any) -> Any:
    """Return the 31 low bits of ``keys[at : at + 16] * key``, for int32 keys, as floats."""

    def emit(builder: Any, keys: Any, at: Any, key: Any) -> Any:
        some = builder.load(lanes_at(builder, keys, at, INTS), align=4)
        mixed = builder.mul(some, broadcast(builder, key))
        return builder.sitofp(builder.and_(mixed, INTS([0x7FFFFFFF] * LANES)), FLOATS)

    return emits(vector, (keys, types.intp, types.int32), emit)


@intrinsic
def exp2(typing: Any, value: Any) -> Any:
    """Return ``2 ** value`` for ``value <= 0``, within 3e-7 of it."""

    def emit(builder: Any, x: Any) -> Any:
        # Adding 1.5 * 2**23 rounds to a whole number, which is left in the low bits.
        shifted = builder.fadd(x, _filled(1.5 * 2**23))
        fraction = builder.fsub(x, builder.fsub(shifted, _filled(1.5 * 2**23)))
        series = _filled(_EXP2_SERIES[-1])
        for coefficient in _EXP2_SERIES[-2::-1]:
            series = multiply_add(builder, series, fraction, _filled(coefficient))
        exponent = builder.shl(builder.bitcast(shifted, INTS), INTS([23] * LANES))
        power = builder.bitcast(builder.add(builder.bitcast(series, INTS), exponent), FLOATS)
        return builder.select(builder.fcmp_ordered(">", x, _filled(EXP2_FLOOR)), power, _filled(0))

    return emits(vector, (vector,), emit)


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Return an array that starts on a cache line, so that no vector straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, dtype=np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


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
