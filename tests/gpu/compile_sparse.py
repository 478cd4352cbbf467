"""Compile and launch the sparse program as compile_programs.py does the others.

Usage: python -m tests.gpu.compile_sparse CAPABILITY STORED,INDEX,PANEL,WIDTH...
"""

import json
import sys

from hnn_dist.kernels.gpu import launch, programs
from tests.gpu import standin
from tests.gpu.compile_programs import describe

if __name__ == "__main__":
    standin.card.capability, standin.card.stream = sys.argv[1], 0x77
    with standin.installed() as cupy:
        for case in sys.argv[2:]:
            stored, index, dtype, width = case.split(",")
            out, panel = (cupy.zeros((4, int(width)), dtype) for _ in range(2))
            starts, values = cupy.zeros(5, index), cupy.zeros(5, stored)
            launch.add_rows(out, starts, starts, values, panel)
            program = programs.add_rows
            ptx = list(program.device_caches[0][0].values())[-1].asm["ptx"]
            facts = {"wide_loads": "ld.global.v4" in ptx, "atomic": "atom." in ptx}
            print(json.dumps(describe(program, out) | facts), flush=True)
