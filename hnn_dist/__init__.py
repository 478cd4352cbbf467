"""Hubless nearest neighbor retrieval and translation-invariant LSA on Dask.

The names in ``__all__`` are the public API. Submodules are internal and may change.
"""

from importlib import import_module
from typing import Any

from hnn_dist.errors import ClusterError, ConvergenceError, ConvergenceWarning, InputError

__version__ = "1.2.0"

# Imported on first use, so that a look-up or ``--help`` does not pay for Dask and Numba.
_HOMES: dict[str, str] = {
    "fit": "hnn_dist.api.retrieval.calls",
    "diff": "hnn_dist.api.changes",
    "load": "hnn_dist.api.loading",
    "Model": "hnn_dist.api.retrieval.model",
    "Matches": "hnn_dist.operators.distance.matches",
    "embed": "hnn_dist.api.embedding.calls",
    "align": "hnn_dist.api.embedding.calls",
    "decompose": "hnn_dist.api.embedding.calls",
    "Embedding": "hnn_dist.api.embedding.result",
    "Decomposition": "hnn_dist.tilsa.lanczos",
    "decompose_tensor": "hnn_dist.tilsa.tensor",
    "Tucker": "hnn_dist.tilsa.tensor",
}

__all__ = ["ClusterError", "ConvergenceError", "ConvergenceWarning", "InputError"]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hnn_dist' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
