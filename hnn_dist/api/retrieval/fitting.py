"""Fit a retrieval model on arrays."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from hnn_dist.alignment.settings import AlignmentOptions
from hnn_dist.api.arrays import as_pairs, as_vectors
from hnn_dist.api.retrieval.forecast import check_feasible
from hnn_dist.api.retrieval.model import Model
from hnn_dist.api.retrieval.prepare import prepare
from hnn_dist.errors import InputError
from hnn_dist.formats.stored.model_file import SavedModel, Side
from hnn_dist.kernels.arrays import to_host
from hnn_dist.operators.distance.approximate import open_matrix
from hnn_dist.options import build
from hnn_dist.retrieval.criteria import find_bias
from hnn_dist.retrieval.settings import RetrievalOptions
from hnn_dist.runtime.cluster import connect
from hnn_dist.runtime.settings import ClusterOptions


@dataclass(frozen=True)
class _Options:
    retrieval: RetrievalOptions
    alignment: AlignmentOptions
    cluster: ClusterOptions


def fit(
    sources: Any,
    targets: Any,
    *,
    pairs: Any = None,
    source_words: Sequence[str] | None = None,
    target_words: Sequence[str] | None = None,
    source_weights: Any = None,
    target_weights: Any = None,
    client: Any = None,
    **options: Any,
) -> Model:
    """Map two sets of vectors into one space, and find the bias that ranks their matches.

    Parameters
    ----------
    sources, targets : (m, d) and (n, d) arrays
        NumPy, CuPy, Dask or SciPy sparse. The model holds a float32 copy in main memory.
    pairs : (p, 2) integer array, optional
        The seed dictionary, as source and target rows. Without it the vectors are taken to be
        aligned, unless ``mapping`` is given, which then starts from identically spelt words.
    source_words, target_words : sequences of str, optional
        Names for the rows. They are ``"0"``, ``"1"``, ... by default.
    source_weights, target_weights : (m,) and (n,) arrays, optional
        HNN's marginals, of any scale.
    client : distributed.Client, optional
        The cluster to work on. Without it, one is started for this call.
    **options
        The options of ``hnn-dist translate`` for retrieval, alignment and the cluster, with
        underscores: ``method``, ``epsilon``, ``csls_k``, ``workers`` and so on.

    Warns
    -----
    ConvergenceWarning
        If HNN stops at ``max_passes``.
    """
    chosen = build(_Options, options)
    cosine = chosen.retrieval.metric == "cosine"
    x = as_vectors("sources", sources, client, directions=cosine)
    y = as_vectors("targets", targets, client, directions=cosine)
    if x.shape[1] != y.shape[1]:
        raise InputError(f"sources have {x.shape[1]} dimensions and targets have {y.shape[1]}")
    words = _names("source", source_words, len(x)), _names("target", target_words, len(y))
    seed = None if pairs is None else as_pairs(pairs, len(x), len(y))

    with connect(chosen.cluster, client) as runtime:
        check_feasible(runtime, x, y, chosen.retrieval.resolve())
        prepared = prepare(
            runtime,
            x,
            y,
            pairs=seed,
            words=None if source_words is None or target_words is None else words,
            aligned=seed is None and not {"mapping", "self_learning"} & set(options),
            alignment=chosen.alignment,
            retrieval=chosen.retrieval,
            weights=(_weights(source_weights), _weights(target_weights)),
        )
        x, y, settings = prepared.source.apply(x), prepared.target.apply(y), prepared.settings
        distances = open_matrix(runtime, x, y, settings, source_weights=prepared.source_weights)
        solution = find_bias(distances, settings, target_weights=prepared.target_weights)
    source = Side(words[0], x, prepared.source.to_arrays())
    target = Side(words[1], y, prepared.target.to_arrays())
    return Model(SavedModel(source, target, solution.bias, asdict(settings), solution.facts()))


def _weights(weights: Any) -> np.ndarray | None:
    return None if weights is None else to_host(weights)


def _names(side: str, words: Sequence[str] | None, count: int) -> list[str]:
    if words is not None and len(words) != count:
        raise InputError(f"{side}_words has {len(words)} names for {count} vectors")
    return list(map(str, range(count) if words is None else words))
