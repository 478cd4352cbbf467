"""Lets Triton, which expects PyTorch, launch on CuPy's arrays, device and stream."""

import atexit
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import triton
from triton.backends.nvidia.driver import CudaDriver, CudaLauncher, CudaUtils

from hnn_dist.kernels.arrays import Array, module_for, module_of
from hnn_dist.kernels.gpu import programs


class Pointer:
    """The two members by which Triton knows a tensor."""

    def __init__(self, array: Array) -> None:
        if not array.flags.c_contiguous:
            raise ValueError("the GPU programs take only C-contiguous arrays")
        self.array = array
        self.dtype = array.dtype

    def data_ptr(self) -> int:
        return self.array.data.ptr


class CupyDriver(CudaDriver):
    """Launching on CuPy's current stream orders the programs with CuPy's own work and frees."""

    def __init__(self) -> None:  # the base class would import PyTorch
        self.launcher_cls = CudaLauncher

    @cached_property
    def utils(self) -> Any:
        return CudaUtils()

    def get_current_device(self) -> int:
        return module_for("cuda").cuda.runtime.getDevice()

    def get_current_stream(self, device: int) -> int:
        return module_for("cuda").cuda.get_current_stream(device).ptr

    def get_device_capability(self, device: int) -> tuple[int, int]:
        return divmod(int(module_for("cuda").cuda.Device(device).compute_capability), 10)


class _ByThread:
    """Triton's one driver while any thread launches: CuPy's for those threads, and only those.

    Triton keeps its driver in a global, and another thread of a shared worker may be launching
    PyTorch's programs at the same time.
    """

    def __init__(self) -> None:
        self._cupy, self._displaced = CupyDriver(), None
        self._lock, self._launching = threading.Lock(), set[int]()

    def __getattr__(self, name: str) -> Any:
        if threading.get_ident() in self._launching:
            return getattr(self._cupy, name)
        return getattr(self._displaced or triton.runtime.driver.default, name)

    @contextmanager
    def launching(self) -> Iterator[None]:
        slot = triton.runtime.driver
        with self._lock:
            if slot._active is not self:  # reading ``active`` would make a driver, with PyTorch
                self._displaced = slot._active
                slot.set_active(self)
            self._launching.add(threading.get_ident())
        try:
            yield
        finally:
            with self._lock:
                self._launching.remove(threading.get_ident())
                if not self._launching and slot._active is self:
                    slot.set_active(self._displaced)


_DRIVER = _ByThread()


def launch(program: str, grid: tuple[int, ...], arguments: dict[str, Any]) -> None:
    """Queue a program on the device, compiling it on its first use with such arguments."""
    cupy = module_for("cuda")
    wrapped = {k: Pointer(v) if module_of(v) is cupy else v for k, v in arguments.items()}
    with _DRIVER.launching():
        getattr(programs, program)[grid](**wrapped, enable_fp_fusion=True)


@atexit.register
def _serve_unloading() -> None:
    """A later Triton unloads programs through its driver, and cannot make one as Python exits."""
    if triton.runtime.driver._active is None:
        triton.runtime.driver.set_active(CupyDriver())
