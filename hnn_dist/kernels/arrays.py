"""The array module comes from the array, so that one formula serves NumPy and CuPy."""

import sys
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy or CuPy array."""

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
    return np.asarray(array) if module_of(array) is np else array.get()
