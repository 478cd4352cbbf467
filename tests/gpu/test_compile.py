"""The programs compile for real cards, and Triton's own launcher takes CuPy's arrays."""

import json
import os
import re
import subprocess
import sys

import pytest

SWEEPS = [f"300,half,{mode}" for mode in ("sum", "mass", "sample", "search", "lists", "draw")]

# compute capability: (shared memory of a block, the tensor-core instruction, programs)
CARDS = {
    "90": (
        232_448,
        "wgmma.mma_async",
        [*SWEEPS, "300,single,sample", "300,half,pairs", "9,half,select"],
    ),
    "80": (166_912, "mma.sync", ["300,half,sample", "300,single,sum", "300,half,lists"]),
}


@pytest.mark.parametrize("capability", CARDS)
def test_programs_use_tensor_cores_within_the_cards_limits(request, stub_driver, capability):
    shared, instruction, cases = CARDS[capability]
    environment = {**os.environ, **stub_driver, "SHARED_LIMIT": str(shared)}
    environment.pop("TRITON_INTERPRET", None)
    environment.setdefault("TRITON_CACHE_DIR", str(request.config.cache.mkdir("triton")))
    command = [sys.executable, "-m", "tests.gpu.compile_programs", capability, *cases]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")

    programs = [json.loads(line) for line in done.stdout.splitlines()]
    assert [program["case"] for program in programs] == cases
    for program in programs:
        assert program["stack"] == 0 and program["shared"] <= shared, program
        assert program["pointer_passed"] and program["stream"] == 0x77, program
        assert not program["torch"] and not program["driver_left"]
        if not program["case"].endswith(("pairs", "select")):
            (product,) = program["products"]
            assert product.startswith(instruction) and "f32.f16.f16" in product
            assert program["prefetches"] and not program["narrow_loads"], program
        if capability == "90" and program["case"] in SWEEPS[:4]:
            # Two narrow pieces, then the 16 products of the next tile, which nothing waits for.
            shown = re.sub("[|c]", "", program["loop"])
            assert re.fullmatch("PwPPwP{16}" + "e{32,}" * ("search" not in program["case"]), shown)
            # No warp refills a buffer until all have seen the end of the products that read it.
            assert "|" in program["loop"].rpartition("w")[2].partition("c")[0]
