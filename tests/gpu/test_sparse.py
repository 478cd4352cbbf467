"""The row-major sparse product, in Triton's interpreter and through its compiler."""

import json
import logging
import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

from hnn_dist.kernels import sparse as kernels
from hnn_dist.kernels.gpu import sparse as gpu


@pytest.fixture
def launches(cupy, caplog):
    from tests.gpu import interpreter

    caplog.set_level(logging.WARNING)
    gpu.works.cache_clear()
    yield interpreter.launches
    gpu.works.cache_clear()


def ragged(lengths, dtype):
    rng = np.random.default_rng(0)
    dense = rng.standard_normal((len(lengths), 60)).astype(dtype)
    dense[rng.permuted(np.arange(60) >= np.array(lengths)[:, None], axis=1)] = 0
    dense[:, 0] = 0
    return sparse.csr_array(dense)


def check_product(cupy, matrix, width, dtype, order="C"):
    rng = np.random.default_rng(1)
    panel, before = (rng.standard_normal((n, width)).astype(dtype) for n in matrix.shape[::-1])
    exact = before + matrix.toarray().astype(float) @ panel
    panel[0] = np.nan  # no entry reads this row, though the masked ones point to it
    out = cupy.asarray(before.copy(order))
    kernels.add_product(out, kernels.to_device(matrix, "cuda"), cupy.asarray(panel.copy("F")))
    np.testing.assert_allclose(out.get(), exact, atol=200 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("width", "dtype", "stored"),
    [(32, "f4", "f4"), (1, "f4", "f4"), (45, "f4", "f8"), (16, "f8", "f4"), (64, "f8", "f8")],
)
@pytest.mark.parametrize("longest", [512, 7])
def test_ragged_rows(cupy, launches, monkeypatch, caplog, width, dtype, stored, longest):
    monkeypatch.setattr(gpu, "LONGEST_PIECE", longest)
    check_product(cupy, ragged([0, 60, 1, 7, 8, 14, 0, *[3] * 11, 0], stored), width, dtype)
    assert launches["add_rows"] == 1 + (2 if longest == 7 else 1)
    assert not caplog.messages


def test_a_result_in_columns_is_left_to_cusparse(cupy, launches):
    check_product(cupy, ragged([5, 9], "f4"), 32, "f4", order="F")
    assert not launches


@pytest.mark.parametrize("fault", ["is wrong", "ImportError"])
def test_cusparse_stands_in_for_a_faulty_program(cupy, launches, monkeypatch, caplog, fault):
    def launch(*arguments):
        if fault == "ImportError":
            raise ImportError("no Triton")

    monkeypatch.setattr("hnn_dist.kernels.gpu.driver.launch", launch)
    for _ in range(2):
        check_product(cupy, ragged([5, 9], "f4"), 32, "f4")
    (warning,) = caplog.messages
    assert fault in warning


def test_addresses_past_32_bits(cupy, launches):
    from hnn_dist.kernels.gpu.launch import add_rows
    from tests.gpu.standin import DeviceArray

    panel = np.zeros((2**26 + 2, 32), "f4")  # pages that are never touched take no memory
    panel[-1] = np.arange(32)
    out, parts = cupy.zeros((1, 32), "f4"), np.array([[0, 1], [2**26 + 1, 0]], "i4")
    add_rows(out, *map(cupy.asarray, parts), cupy.ones(1, "f4"), DeviceArray(panel))
    assert out.get()[0].tolist() == list(range(32))


@pytest.mark.parametrize("capability", ["80", "90"])
def test_it_compiles_to_wide_loads_with_no_stack(request, stub_driver, capability):
    environment = {**os.environ, **stub_driver, "SHARED_LIMIT": "49152"}
    environment.pop("TRITON_INTERPRET", None)
    environment.setdefault("TRITON_CACHE_DIR", str(request.config.cache.mkdir("triton")))
    cases = ["f4,i4,f4,32", "f4,i8,f8,1"]
    command = [sys.executable, "-m", "tests.gpu.compile_sparse", capability, *cases]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    usual, odd = map(json.loads, done.stdout.splitlines())
    assert usual["wide_loads"] and usual["registers"] <= 128
    for program in (usual, odd):
        assert program["pointer_passed"] and program["stream"] == 0x77
        assert not (program["stack"] or program["atomic"] or program["torch"]), program
