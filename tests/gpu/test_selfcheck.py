"""What a worker does before it trusts a program, and what it leaves behind in Triton."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, current_thread, main_thread
from types import SimpleNamespace
from typing import get_args

import numpy as np
import pytest

from hnn_dist.kernels.gpu import fused, gpu_kernels, inverted_lists, selfcheck, shapes
from hnn_dist.kernels.gpu.launch import LaunchError
from hnn_dist.kernels.gpu.panels import PanelLayout
from tests.gpu.test_kernels import check_pass, problem

LAYOUT = PanelLayout(3, split=False)


@pytest.fixture
def driver(cupy, monkeypatch):
    """The module that launches, with the checks in force and nothing remembered of them."""
    from tests.gpu.interpreter import CHECKS

    remembered = [selfcheck.compile_all, selfcheck.working_shape, selfcheck._checked]
    remembered.append(CHECKS[inverted_lists])
    for module, check in CHECKS.items():
        monkeypatch.setattr(module, "check", check)
    for function in remembered:
        function.cache_clear()
    yield sys.modules["hnn_dist.kernels.gpu.driver"]
    for function in remembered:
        function.cache_clear()


def run_pass(cupy):
    x, y, offset, _ = problem(9, 70, LAYOUT.dimension)
    kernels = pickle.loads(pickle.dumps(gpu_kernels("half", 1 << 20)))
    check_pass(cupy, kernels, x, y, offset, 3.0, 1e-2)


def test_every_program_passes_its_check(driver):
    inverted_lists.check(PanelLayout(3, split=True))
    found = {selfcheck.working_shape(program, LAYOUT) for program in get_args(shapes.Program)}
    assert found == {shapes.HELD}


@pytest.mark.parametrize(
    ("program", "output"),
    [("sum", "totals"), ("mass", "masses"), ("sample", "counts"), ("search", "maxima")],
)
def test_a_fault_late_in_any_output_is_found(driver, monkeypatch, program, output):
    def faulty(name, grid, arguments, launch=driver.launch):
        launch(name, grid, arguments)
        if name == "sweep":
            assert arguments["span"] > 2 * arguments["num_stages"] and grid[:2] == (2, 2)
            arguments[output].ravel()[-arguments[output].size // 3 :] = 0

    monkeypatch.setattr(driver, "launch", faulty)
    with pytest.raises(LaunchError, match="is wrong"), np.errstate(all="ignore"):
        selfcheck.check(program, LAYOUT, shapes.SMALL)


def test_programs_are_tried_side_by_side_and_each_gives_way_alone(cupy, driver, monkeypatch):
    together = Barrier(len(get_args(shapes.Program)))

    def small_card(program, layout, shape):
        if current_thread() is not main_thread():
            together.wait(60)
        if program == "sum" and current_thread() is not main_thread():
            raise LaunchError("a fault of compiling in several threads")
        if program == "mass" and shape != shapes.SMALL:
            raise LaunchError("out of resource: shared memory")

    monkeypatch.setattr(selfcheck, "check", small_card)
    monkeypatch.setattr(selfcheck, "_THREADS", together.parties)
    run_pass(cupy)
    found = [selfcheck.working_shape(program, LAYOUT) for program in ("sum", "mass")]
    assert found == [shapes.HELD, shapes.SMALL] and not fused.failures and not together.broken


def test_without_triton_plain_cupy_answers_and_warns_once(cupy, driver, monkeypatch, caplog):
    monkeypatch.delitem(sys.modules, driver.__name__)
    monkeypatch.setitem(sys.modules, "triton", None)
    run_pass(cupy)
    (warning,) = (record for record in caplog.records if record.levelname == "WARNING")
    assert "plain CuPy" in warning.message and "triton" in warning.message


def test_a_card_before_ampere_takes_the_plain_kernels(cupy, monkeypatch):
    from tests.gpu import interpreter, standin

    monkeypatch.setattr(standin.card, "capability", "75")
    run_pass(cupy)
    assert not interpreter.launches and not fused.failures


@pytest.mark.parametrize("before", [None, SimpleNamespace(get_current_device=lambda: "PyTorch's")])
def test_tritons_driver_is_ours_only_in_our_thread_and_launch(driver, monkeypatch, before):
    slot, seen = sys.modules["triton"].runtime.driver, []
    monkeypatch.setattr(slot, "_active", before)
    monkeypatch.setattr(slot, "_default", SimpleNamespace(get_current_device=lambda: "default"))

    def look(**arguments):
        seen.append(slot.active.get_current_device())

    def meanwhile(**arguments):
        with ThreadPoolExecutor(1) as other:
            other.submit(driver.launch, "select", (1,), {}).result()
            other.submit(look).result()
        look()
        raise RuntimeError("a failed launch")

    monkeypatch.setattr(driver.programs, "select", {(1,): look, (2,): meanwhile})
    with pytest.raises(RuntimeError, match="a failed launch"):
        driver.launch("select", (2,), {})
    assert seen == [0, "PyTorch's" if before else "default", 0] and slot._active is before
