"""The GPU kernels. Importing this package needs neither CuPy nor Triton."""

from hnn_dist.kernels.gpu.fused import FusedKernels
from hnn_dist.kernels.tiles import Precision, TileKernels


def gpu_kernels(precision: Precision, workspace: int) -> TileKernels:
    """Return the fastest GPU kernels for a precision. They load what they need on first use."""
    kind = TileKernels if precision == "double" else FusedKernels
    return kind("cuda", precision, workspace)
