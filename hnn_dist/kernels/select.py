"""Choose the kernels for a device and a precision."""

from hnn_dist.kernels.inverted_lists import ListKernels
from hnn_dist.kernels.tiles import Precision, TileKernels


def choose_kernels(device: str, precision: Precision, workspace: int) -> TileKernels:
    """Return the fastest kernels for a device and a precision."""
    if precision == "double":
        return TileKernels(device, precision, workspace)
    if device == "cuda":
        from hnn_dist.kernels.gpu import gpu_kernels

        return gpu_kernels(precision, workspace)
    from hnn_dist.kernels.cpu.fused import FusedKernels

    return FusedKernels(device, precision, workspace)


def choose_list_kernels(tiles: TileKernels) -> ListKernels:
    """Return the fastest kernels for probes of the lists that ``tiles`` has packed."""
    if tiles.precision == "double":
        return ListKernels(tiles)
    if tiles.device == "cuda":
        from hnn_dist.kernels.gpu import inverted_lists as lists

        return lists.FusedListKernels(tiles)
    from hnn_dist.kernels.cpu.inverted_lists import FusedListKernels

    return FusedListKernels(tiles)


def compile_for_gpu(dimension: int) -> None:
    """Compile the kernels of half precision for this process's GPU, if it would use them."""
    from hnn_dist.kernels.gpu import panels, selfcheck, shapes

    if selfcheck.generation() >= shapes.AMPERE:
        selfcheck.compile_all(panels.PanelLayout(dimension, split=False))
