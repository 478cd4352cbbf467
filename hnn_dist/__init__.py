"""Hubless nearest neighbor retrieval and translation-invariant LSA on Dask.

The names in ``__all__`` are the public API. Submodules are internal and may change.
"""

from importlib import import_module
from typing import Any

from hnn_dist.errors import ClusterError, ConvergenceError, ConvergenceWarning, InputError

__version__ = "1.2.0"

# Imported on first use, so that a look-up or ``--help`` does not pay for Dask and Numba.
_HOMES: dict[str, str] = {
    "fit": "hnn_dist.retrieval.fit",
    "read_vectors": "hnn_dist.io.vectors.load",
    "precision_at_k": "hnn_dist.metrics.precision",
    "hubness": "hnn_dist.metrics.hubness",
    "Context": "hnn_dist.cluster.context",
    "diff": "hnn_dist.retrieval.diff",
    "load": "hnn_dist.loading",
    "Model": "hnn_dist.retrieval.model",
    "Matches": "hnn_dist.retrieval.matches",
    "embed": "hnn_dist.embedding.embed",
    "align": "hnn_dist.embedding.embed",
    "decompose": "hnn_dist.embedding.embed",
    "Embedding": "hnn_dist.embedding.result",
    "Decomposition": "hnn_dist.embedding.svd.lanczos",
    "decompose_tensor": "hnn_dist.embedding.tensor",
    "Tucker": "hnn_dist.embedding.tensor",
}

__all__ = ["ClusterError", "ConvergenceError", "ConvergenceWarning", "InputError"]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hnn_dist' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
