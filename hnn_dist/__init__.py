"""Hubless nearest neighbor retrieval and translation-invariant LSA on Dask.

The names in ``__all__`` are the public API. Submodules are internal and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hnn_dist.errors import (
    ClusterError,
    ConvergenceError,
    ConvergenceWarning,
    DataWarning,
    InputError,
)

if TYPE_CHECKING:  # for editors and type checkers
    from hnn_dist.changes import diff as diff
    from hnn_dist.cluster.context import Context as Context
    from hnn_dist.embedding.align import align as align
    from hnn_dist.embedding.baseline import baseline as baseline
    from hnn_dist.embedding.embed import decompose as decompose
    from hnn_dist.embedding.embed import embed as embed
    from hnn_dist.embedding.space import Embedding as Embedding
    from hnn_dist.embedding.svd.result import Decomposition as Decomposition
    from hnn_dist.embedding.tensor import Tucker as Tucker
    from hnn_dist.embedding.tensor import decompose_tensor as decompose_tensor
    from hnn_dist.io.vectors.load import read_vectors as read_vectors
    from hnn_dist.loading import load as load
    from hnn_dist.metrics.hubness import hubness as hubness
    from hnn_dist.metrics.hubness import target_preference as target_preference
    from hnn_dist.metrics.precision import compare_precision as compare_precision
    from hnn_dist.metrics.precision import precision_at_k as precision_at_k
    from hnn_dist.retrieval.fit import fit as fit
    from hnn_dist.retrieval.fit import fit_each_method as fit_each_method
    from hnn_dist.retrieval.matches import Matches as Matches
    from hnn_dist.retrieval.model import Model as Model
    from hnn_dist.retrieval.review import Review as Review

__version__ = "2.0.0"

# Imported on first use, so that a look-up or ``--help`` does not pay for Dask and Numba.
_HOMES: dict[str, str] = {
    "fit": "hnn_dist.retrieval.fit",
    "fit_each_method": "hnn_dist.retrieval.fit",
    "read_vectors": "hnn_dist.io.vectors.load",
    "precision_at_k": "hnn_dist.metrics.precision",
    "hubness": "hnn_dist.metrics.hubness",
    "compare_precision": "hnn_dist.metrics.precision",
    "target_preference": "hnn_dist.metrics.hubness",
    "Context": "hnn_dist.cluster.context",
    "diff": "hnn_dist.changes",
    "load": "hnn_dist.loading",
    "Model": "hnn_dist.retrieval.model",
    "Matches": "hnn_dist.retrieval.matches",
    "Review": "hnn_dist.retrieval.review",
    "embed": "hnn_dist.embedding.embed",
    "align": "hnn_dist.embedding.align",
    "baseline": "hnn_dist.embedding.baseline",
    "decompose": "hnn_dist.embedding.embed",
    "Embedding": "hnn_dist.embedding.space",
    "Decomposition": "hnn_dist.embedding.svd.result",
    "decompose_tensor": "hnn_dist.embedding.tensor",
    "Tucker": "hnn_dist.embedding.tensor",
}

__all__ = ["ClusterError", "ConvergenceError", "ConvergenceWarning", "DataWarning", "InputError"]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hnn_dist' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
