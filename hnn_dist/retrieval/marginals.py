"""HNN's marginals, the mass that each row sends or receives: as stated, or as the data suggests."""

from collections.abc import Sequence

import numpy as np

from hnn_dist.alignment.distances import Nearest
from hnn_dist.alignment.graph import UNIFORM, Weights, rank_marginals
from hnn_dist.alignment.pairs import Words
from hnn_dist.alignment.settings import MarginalOptions
from hnn_dist.errors import InputError
from hnn_dist.io.tables.names import read_weights
from hnn_dist.locations import Location
from hnn_dist.retrieval.settings import RetrievalOptions

POPULARITY_DEPTH = 20
"""The neighbours of a source that :func:`popularity` needs."""

_TIE = 1e-6
_PRIOR_PAIRS = 5  # keeps a handful of shared targets from deciding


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


def popularity(nearest: Nearest, shape: tuple[int, int]) -> float:
    """Return how far, from 0 to 1, the targets' unequal shares are real rather than hubness.

    ``nearest`` is of a random sample of the sources. A hub wins close contests, but a popular
    target also wins clearly, by the ratio of a source's nearest distance to its next. In few
    dimensions there are no hubs at all (Radovanović et al., 2010).
    """
    (m, n), count, distances = shape, len(nearest.indices), nearest.distances.clip(0)
    if count < 4 or distances.shape[1] < 2:
        return 0.0
    second = distances.min(axis=1, where=distances > distances[:, :1] * (1 + _TIE), initial=np.inf)
    winners = nearest.indices[np.argsort(distances[:, 0] / second, kind="stable"), 0]

    def sharing(targets: np.ndarray) -> float:
        """The ordered pairs of these sources that have the same nearest target."""
        counts = np.bincount(targets)
        return float(counts @ (counts - 1))

    # How many other clear winners share a clear winner's target, among all the sources.
    crowd = sharing(winners[: count // 4]) / (count // 4) * m / count
    share = np.interp(crowd, [1, 2], [0, 1])
    if (
        crowd > 0.75 * m / 4 / n
    ):  # about as many as by chance; with one partner each, there are none
        clear, close = map(sharing, np.array_split(winners, 2))
        share += np.interp(clear / (close + 2 * _PRIOR_PAIRS), [0.6, 1], [0, 1])
    if (k := distances.shape[1]) == POPULARITY_DEPTH:
        growth = np.median(
            distances[:, -1] / second
        )  # of a squared length, to k / 2 times the rows
        share += np.interp(growth, (k / 2) ** (2 / np.array([3.5, 1.5])), [0, 1])
    return float(min(share, 1))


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
