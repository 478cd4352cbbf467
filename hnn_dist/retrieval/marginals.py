"""HNN's marginals as the user states them: how much mass each word sends or receives."""

from collections.abc import Sequence

import numpy as np

from hnn_dist.alignment.graph import UNIFORM, Weights, rank_marginals
from hnn_dist.alignment.pairs import Words
from hnn_dist.alignment.settings import MarginalOptions
from hnn_dist.errors import InputError
from hnn_dist.io.tables.names import read_weights
from hnn_dist.locations import Location
from hnn_dist.retrieval.settings import RetrievalOptions


def stated_marginals(
    options: MarginalOptions,
    methods: Sequence[RetrievalOptions],
    arrays: Weights,
    words: Words | None,
    shape: tuple[int, int],
) -> Weights | None:
    """Return the marginals that the options imply, or None when they are left to tuning.

    A side's weights come from ``arrays``, or else from the file that ``options`` names.
    """

    def read(side: int, path: Location | None) -> np.ndarray | None:
        if path is None or arrays[side] is not None:
            return arrays[side]
        return read_weights(path, words[side] if words else [*map(str, range(shape[side]))])

    given = read(0, options.source_weights), read(1, options.target_weights)
    stated = stated_weights(options.marginals, given, shape)
    if all(each.method != "hnn" for each in methods):
        if stated is not None and any(side is not None for side in stated):
            raise InputError("only HNN has marginals: use --method hnn, or leave them out")
        return UNIFORM
    return UNIFORM if stated is None and methods[0].balance != "auto" else stated


def stated_weights(kind: str, given: Weights, shape: tuple[int, int]) -> Weights | None:
    """Return the marginals for ``--marginals kind`` and any weights, or None if left open."""
    if all(side is None for side in given):
        if kind == "frequency":
            raise InputError(
                "--marginals frequency needs word counts: give --source-weights and "
                "--target-weights, or use --marginals rank"
            )
        if kind == "auto":
            return None
        return rank_marginals(*shape) if kind == "rank" else UNIFORM
    if kind in ("uniform", "rank"):
        raise InputError(f"--marginals {kind} would ignore the weights: leave one of them out")
    power = 0.5 if kind == "frequency" else 1.0
    source, target = (
        None if side is None else _checked(name, side, count) ** power
        for name, side, count in zip(("source", "target"), given, shape, strict=True)
    )
    return source, target


def final_marginals(
    kind: str, stated: Weights | None, by_rank: bool, shape: tuple[int, int]
) -> tuple[Weights, str]:
    """Return the marginals to solve with, after tuning, and their name in the report."""
    if by_rank:
        return rank_marginals(*shape), "rank"
    if stated is None or all(side is None for side in stated):
        return UNIFORM, "uniform"
    return stated, "weights" if kind == "auto" else kind


def checked_shape(name: str, weights: np.ndarray, count: int) -> np.ndarray:
    """Refuse weights that are not ``count`` numbers."""
    weights = np.asarray(weights)
    if weights.shape != (count,) or weights.dtype.kind not in "fiu":
        raise InputError(
            f"the {name} weights must be {count:,} numbers, one a vector, "
            f"not {weights.dtype} of shape {weights.shape}"
        )
    return weights


def _checked(name: str, weights: np.ndarray, count: int) -> np.ndarray:
    weights = checked_shape(name, weights, count)
    bad = np.flatnonzero(~(np.isfinite(weights) & (weights > 0)))
    if len(bad):
        raise InputError(
            f"the {name} weights must be positive and finite, and that of row {bad[0]} is "
            f"{weights[bad[0]]}: give it a small weight instead"
        )
    return weights.astype(np.float64) / weights.max()
