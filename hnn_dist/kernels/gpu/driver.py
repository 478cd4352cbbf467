"""Lets Triton, which expects PyTorch, launch on CuPy's arrays, device and stream."""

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


_DRIVER = CupyDriver()


def launch(program: str, grid: tuple[int, ...], arguments: dict[str, Any]) -> None:
    """Queue a program on the device, compiling it on its first use with such arguments."""
    cupy = module_for("cuda")
    wrapped = {k: Pointer(v) if module_of(v) is cupy else v for k, v in arguments.items()}
    triton.runtime.driver.set_active(_DRIVER)
    getattr(programs, program)[grid](**wrapped, enable_fp_fusion=True)
