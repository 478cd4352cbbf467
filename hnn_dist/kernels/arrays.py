"""The array module comes from the array, so that one formula serves NumPy and CuPy."""

import sys
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

from hnn_dist.csr import is_sparse

Array: TypeAlias = Any
"""A NumPy or CuPy array. Vectors may also be sparse, as :mod:`hnn_dist.csr` describes."""

SCANNED_ROWS = 2048
"""The height of a band wherever all rows are scanned, so that sums do not depend on who scans."""


def module_for(device: str) -> Any:
    """Return the array module of ``"cpu"`` or ``"cuda"``."""
    return import_module("cupy") if device == "cuda" else np


def module_of(array: Array) -> Any:
    """Return the module that ``array`` belongs to."""
    cupy = sys.modules.get("cupy")
    return cupy if cupy is not None and isinstance(array, cupy.ndarray) else np


def to_host(array: Array) -> np.ndarray:
    """Return ``array`` in main memory."""
    return on_device(array, np) if module_of(array) is np else array.get()


def on_device(array: Array, xp: Any, dtype: Any = None) -> Array:
    """Return ``xp.asarray(array, dtype)``. Sparse vectors stay sparse, and in main memory."""
    if is_sparse(array):
        return array.astype(dtype or array.dtype, copy=False)
    return xp.asarray(array, dtype=dtype)
