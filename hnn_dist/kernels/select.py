"""Which kernels run."""

from hnn_dist.kernels.inverted_lists import CellKernels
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


def choose_cell_kernels(tiles: TileKernels) -> CellKernels:
    """Return the fastest kernels for visits to cells that ``tiles`` has packed."""
    if tiles.precision == "double":
        return CellKernels(tiles)
    if tiles.device == "cuda":
        from hnn_dist.kernels.gpu import inverted_lists as cells

        return cells.FusedCellKernels(tiles)
    from hnn_dist.kernels.cpu.inverted_lists import FusedCellKernels

    return FusedCellKernels(tiles)
