"""Compile and launch the programs through Triton's real path, against the stub in libcuda.c.

Usage: python -m tests.gpu.compile_programs CAPABILITY DIMENSION,PRECISION,MODE[,RANK]...
RANK picks among the card's tile shapes. One line of JSON describes each program.
"""

import ctypes
import json
import re
import subprocess
import sys
import tempfile

import numpy as np
import triton

from hnn_dist.kernels.gpu import gpu_kernels, launch, programs
from hnn_dist.kernels.gpu.shapes import shapes_for
from hnn_dist.kernels.tiles import SampleSpec
from tests.gpu import standin

_MASS = ["row_shift", "weights", "totals", "masses"]
OUTPUTS = {
    "sum": ["peaks", "totals"],
    "mass": _MASS,
    "sample": [*_MASS, "marks", "counts", "row_keys", "column_keys"],
    "search": [],
}
TYPES = {"marks": "i8", "counts": "i4", "row_keys": "i4", "column_keys": "i4"}


class Config(ctypes.Structure):
    _fields_ = [("sizes", ctypes.c_uint * 7), ("stream", ctypes.c_void_p)]


def start(cupy, dimension, precision, mode, rank=0):
    """Launch one program; return it and the array that is its first argument."""
    rows = gpu_kernels(precision, 1 << 20).pack(np.ones((300, int(dimension))))
    if mode == "select":
        launch.largest(rows.vectors, 3)
        return programs.select, rows.vectors
    if mode == "pairs":
        launch.pair_products(rows, rows, cupy.arange(5), cupy.arange(5))
        return programs.pair_products, rows.vectors
    if mode == "lists":
        side = launch.ListOperand(rows, cupy.arange(300, dtype="i4"), np.array([0, 300]))
        launch.probe(side, side, cupy.zeros(300), 2.0, cupy.zeros((300, 5), "f4"))
        return programs.probe, rows.panels
    if mode == "draw":
        side = launch.ListOperand(rows, cupy.arange(300, dtype="i4"), np.array([0, 300]))
        dice = SampleSpec(0.1, side.numbers, side.numbers)
        launch.draw(side, side, cupy.zeros(300), 2.0, cupy.zeros(300), dice)
        return programs.draw, rows.panels
    shape = shapes_for(mode, rows.layout, int(standin.card.capability) // 10)[int(rank)]
    arrays = {name: cupy.zeros(1, TYPES.get(name, "f4")) for name in OUTPUTS[mode]}
    arrays["rate"] = 3.0 if mode == "sample" else None
    launch.Sweep(rows, rows, shape, cupy.zeros(300), 2.0).run(slice(0, 300), **arrays)
    return programs.sweep, rows.panels


def main_loop(machine_code):
    """Spell the longest loop: P for a product on Hopper, w a wait for products, e an exponential,
    | a barrier, and c a copy into the pipeline's buffers."""
    jumps = re.finditer(r"BRA.* `\((\.L_x_\d+)\)", machine_code)
    loops = [machine_code[machine_code.index(f"{jump[1]}:") : jump.start()] for jump in jumps]
    names = {"HGMMA": "P", "WARPGROUP.DEPBAR": "w", "MUFU.EX2": "e", "BAR.SYNC": "|", "LDGSTS": "c"}
    return "".join(map(names.get, re.findall("|".join(names), max(loops, key=len, default=""))))


def describe(program, first):
    kernel = list(program.device_caches[0][0].values())[-1]
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        usage = subprocess.check_output(command, text=True)
        command = [triton.knobs.nvidia.nvdisasm.path, "-c", file.name]
        machine_code = subprocess.run(command, text=True, capture_output=True, check=True).stdout
    driver = ctypes.CDLL("libcuda.so.1")
    return {
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "stack": int(re.search(r"STACK:(\d+)", usage)[1]),
        "shared": kernel.metadata.shared,
        "products": sorted(
            set(re.findall(r"(?:wgmma\.mma_async|mma\.sync)\S+", kernel.asm["ptx"]))
        ),
        "loop": main_loop(machine_code),
        "prefetches": "cp.async" in kernel.asm["ptx"],
        "narrow_loads": bool(re.search(r"ld\.global\.b16", kernel.asm["ptx"])),
        "stream": Config.in_dll(driver, "last_config").stream,
        "pointer_passed": ctypes.c_uint64.in_dll(driver, "last_pointers").value == first.data.ptr,
        "driver_left": triton.runtime.driver._active is not None,
        "torch": "torch" in sys.modules,
    }


if __name__ == "__main__":
    standin.card.capability, standin.card.stream = sys.argv[1], 0x77
    with standin.installed() as cupy:
        for case in sys.argv[2:]:
            print(
                json.dumps({"case": case, **describe(*start(cupy, *case.split(",")))}), flush=True
            )
