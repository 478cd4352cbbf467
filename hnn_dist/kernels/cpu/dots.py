"""The instructions for dot products of small integers, on each kind of processor.

Each lane of ``a`` and ``b`` is a 32-bit word of two int16 or four int8 coordinates. The functions
emit ``sums`` plus each lane's dot product, in int32.
"""

import math
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core.registry import cpu_target

from hnn_dist.kernels.cpu import simd
from hnn_dist.kernels.cpu.simd import INT, INTS, LANES

_LEAST_DIMENSION = 64  # with fewer, the products are the smaller part of a sweep
_LEAST_GAP = 40  # times the rounding error


class Instruction(NamedTuple):
    """An LLVM intrinsic, the lanes of its register, and the bits of an element of its factors."""

    name: str
    lanes: int
    bits: int


VNNI_512 = Instruction("llvm.x86.avx512.vpdpbusd.512", 16, 32)
VNNI_256 = Instruction("llvm.x86.avx512.vpdpbusd.256", 8, 32)
SDOT = Instruction("llvm.aarch64.neon.sdot.v4i32.v16i8", 4, 8)


def _int8_instruction() -> Instruction | None:
    if simd.has_feature("avx512vnni"):
        return VNNI_512
    if simd.has_feature("avxvnni"):
        return VNNI_256
    # On macOS, LLVM may name the processor and list none of its features.
    model = cpu_target.target_context.codegen().magic_tuple()[1]
    return SDOT if simd.has_feature("dotprod") or model.startswith("apple-m") else None


INT8 = _int8_instruction()
"""This processor's int8 dot product. Without one, int8 is slower than int16."""

EXCESS = 128 if INT8 in (VNNI_512, VNNI_256) else 0
"""VNNI takes one factor as unsigned, so this is added to each coordinate of ``b``."""


def int8_noise(dimension: int, reach: float, gap: float) -> float:
    """Return the typical error of a product in int8, or infinity if int8 would save no time.

    ``reach`` is the largest product of two lengths. Unless the ``gap`` between a row's near columns
    is much larger than the error, a search has to compute too many of them again.
    """
    noise = 0.01 * reach / math.sqrt(dimension)
    pays = INT8 and dimension >= _LEAST_DIMENSION and _LEAST_GAP * noise <= gap
    return noise if pays else math.inf


def add_int8_products(
    builder: Any, a: Any, b: Any, sums: Any, instruction: Instruction | None = INT8
) -> Any:
    """Emit ``sums + a . (b + EXCESS)``."""
    if instruction is None:
        return _add_by_shifts(builder, a, b, sums, 8)
    if instruction != SDOT:
        b = builder.xor(b, INTS([0x80808080] * LANES))
    return _by_registers(builder, instruction, b, a, sums)


def add_int16_products(builder: Any, a: Any, b: Any, sums: Any) -> Any:
    """Emit ``sums + a . b``. With VNNI, LLVM fuses the product and the addition."""
    if simd.has_feature("avx512bw"):
        instruction = Instruction("llvm.x86.avx512.pmaddw.d.512", 16, 16)
    elif simd.has_feature("avx2"):
        instruction = Instruction("llvm.x86.avx2.pmadd.wd", 8, 16)
    else:
        return _add_by_shifts(builder, a, b, sums, 16)
    return builder.add(sums, _by_registers(builder, instruction, a, b))


def _by_registers(builder: Any, instruction: Instruction, a: Any, b: Any, *sums: Any) -> Any:
    """Emit ``instruction(*sums, a, b)`` for each register's worth of lanes, and join them."""
    name, lanes, bits = instruction
    result, factor = ir.VectorType(INT, lanes), ir.VectorType(ir.IntType(bits), 32 * lanes // bits)

    def take(first: Any, second: Any, start: int, count: int) -> Any:
        places = ir.VectorType(INT, count)(list(range(start, start + count)))
        return builder.shuffle_vector(first, second, places)

    parts = []
    for start in range(0, LANES, lanes):
        *before, x, y = (take(vector, vector, start, lanes) for vector in (*sums, a, b))
        factors = builder.bitcast(x, factor), builder.bitcast(y, factor)
        parts.append(simd.call(builder, name, result, *before, *factors))
    while len(parts) > 1:
        lanes *= 2
        parts = [take(x, y, 0, lanes) for x, y in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _add_by_shifts(builder: Any, a: Any, b: Any, sums: Any, bits: int) -> Any:
    for shift in range(0, 32, bits):
        up, down = INTS([shift] * LANES), INTS([32 - bits] * LANES)
        x, y = (builder.ashr(builder.shl(vector, up), down) for vector in (a, b))
        sums = builder.add(sums, builder.mul(x, y))
    return sums
