"""Retrieval from Python."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from hnn_dist.cluster.context import Context
from hnn_dist.errors import InputError
from hnn_dist.io.text import decoding
from hnn_dist.io.vectors.load import ReadOptions
from hnn_dist.kernels.arrays import to_host
from hnn_dist.locations import Location, locate
from hnn_dist.options import build
from hnn_dist.retrieval.inputs import FitOptions, load_inputs
from hnn_dist.retrieval.job import fit_methods
from hnn_dist.retrieval.model import Model
from hnn_dist.retrieval.postprocess.listing import ListingOptions


@dataclass(frozen=True, kw_only=True)
class _Options(FitOptions):
    rules: ListingOptions = field(default_factory=ListingOptions)


def fit(
    sources: Any,
    targets: Any,
    *,
    pairs: Any = None,
    pin: Any = None,
    reject: Any = None,
    aligned: bool | None = None,
    source_words: Sequence[str] | os.PathLike[str] | None = None,
    target_words: Sequence[str] | os.PathLike[str] | None = None,
    source_weights: Any = None,
    target_weights: Any = None,
    client: Any = None,
    **options: Any,
) -> Model:
    """Map two sets of vectors into one space, and find the bias that ranks their matches.

    Given the files and options of ``hnn-dist translate``, it gives that command's model.

    Parameters
    ----------
    sources, targets : paths, or (m, d) and (n, d) arrays
        Files of vectors, or NumPy, CuPy, Dask or SciPy sparse arrays. The model holds a float32
        copy in main memory, except of a large Dask array, which stays on the workers.
    pairs : path, (p, 2) integer array, or list of pairs of words, optional
        The seed dictionary. Without one, a mapping starts from identically spelt words.
    pin, reject : like ``pairs``, or a list of paths, optional
        Pairs that are always listed first, and pairs that are never listed.
    aligned : bool, optional
        Whether the vectors share a space already, so that no mapping is fitted. By default only two
        arrays with no ``pairs``, ``mapping``, ``self_learning`` or ``unsupervised`` are taken to.
    source_words, target_words : sequences of str, or paths, optional
        Names for the rows of an array. They are ``"0"``, ``"1"``, ... by default.
    source_weights, target_weights : (m,) and (n,) arrays, or paths, optional
        HNN's marginals, of any scale.
    client : distributed.Client, optional
        The cluster to work on. Without it, one is started for this call.
    **options
        The options of ``hnn-dist translate`` for reading, retrieval, alignment and the cluster,
        with underscores: ``method``, ``epsilon``, ``rerank``, ``no_match`` (True or a
        distance), ``one_to_one``, ``unsupervised``, ``workers`` and so on.

    Raises
    ------
    ConvergenceError
        If HNN stalls above ``tol``. Given ``max_passes``, it stops there and only warns.
    """
    sources, targets, pairs = map(_path_or_value, (sources, targets, pairs))
    has_file = isinstance(sources, Location) or isinstance(targets, Location)
    if aligned is None:
        maps = {"mapping", "self_learning"} & set(options) or options.get("unsupervised")
        aligned = not (has_file or pairs is not None or maps)
    weights = {"source_weights": source_weights, "target_weights": target_weights}
    files = {name: w for name, w in weights.items() if isinstance(_path_or_value(w), Location)}
    p, q = (None if w is None or name in files else to_host(w) for name, w in weights.items())
    encoding = options.pop("encoding", None)
    if isinstance(options.get("no_match"), bool):
        options["no_match"] = "auto" if options["no_match"] else None
    chosen = build(_Options, options | files | {"aligned": aligned})
    if not has_file and chosen.reading != ReadOptions():
        raise InputError("max_words and the other options for reading need files: leave them out")

    with decoding(encoding), Context("fit", chosen, client) as context:
        words = source_words, target_words
        inputs = load_inputs(
            context,
            chosen,
            sources,
            targets,
            pairs=pairs,
            pins=_several(pin),
            rejects=_several(reject),
            words=words,
            on_cluster=True,
        )
        (fitted,) = fit_methods(
            context, replace(inputs, weights=(p, q)), chosen, rules=chosen.rules
        )
        return Model(fitted.checked(context))


def _several(given: Any) -> list[Any]:
    """Return corrections as a list of dictionaries."""
    each = list(map(_path_or_value, given)) if isinstance(given, list | tuple) else None
    if each is not None and all(isinstance(item, Location) for item in each):
        return each
    return [] if given is None or getattr(given, "size", 1) == 0 else [_path_or_value(given)]


def _path_or_value(value: Any) -> Any:
    return locate(value) if isinstance(value, str | os.PathLike) else value
