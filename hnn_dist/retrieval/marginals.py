"""Marginals other than uniform: how much of the plan each word sends or receives."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from hnn_dist.alignment.graph import NeighborGraph, Weights
from hnn_dist.errors import InputError
from hnn_dist.locations import Location
from hnn_dist.options import option

UNIFORM: Weights = (None, None)

_RANK_OFFSET = 100  # without it a few function words would hold much of the mass


@dataclass(frozen=True)
class MarginalOptions:
    """Which targets HNN expects to be chosen more often."""

    marginals: Literal["auto", "uniform", "rank", "frequency"] = option(
        "auto",
        help="HNN's marginals. rank suits files that list frequent words first; frequency reads "
        "the weights as word counts. auto takes weights as they are, is uniform with an explicit "
        "--balance, and otherwise chooses between uniform and rank.",
    )
    source_weights: Location | None = option(
        None, metavar="FILE", help="A word and its weight on each line, or a .npy of one a row."
    )
    target_weights: Location | None = option(None, metavar="FILE", help="The same for the targets.")


def by_rank(m: int, n: int) -> Weights:
    """Return the square root of the frequencies that Zipf's law gives to each side's rows."""
    return (np.arange(m) + _RANK_OFFSET) ** -0.5, (np.arange(n) + _RANK_OFFSET) ** -0.5


def stated_weights(kind: str, given: Weights, shape: tuple[int, int]) -> Weights | None:
    """Return the marginals that the user asked for, or None when the choice is open."""
    if all(side is None for side in given):
        if kind == "frequency":
            raise InputError(
                "--marginals frequency needs word counts: give --source-weights and "
                "--target-weights, or use --marginals rank"
            )
        return None if kind == "auto" else by_rank(*shape) if kind == "rank" else UNIFORM
    if kind in ("uniform", "rank"):
        raise InputError(f"--marginals {kind} would ignore the weights: leave one of them out")
    power = 0.5 if kind == "frequency" else 1.0
    source, target = (
        None if side is None else _checked(name, side, count) ** power
        for name, side, count in zip(("source", "target"), given, shape, strict=True)
    )
    return source, target


def sorted_by_frequency(graph: NeighborGraph) -> bool:
    """Return whether both sides seem to list their frequent words first.

    Translations then have similar ranks, but not equal ones: rows in the very same order are
    paired data, whose order says nothing about frequency.
    """
    pairs = graph.mutual(*map(np.zeros, graph.shape))
    return len(pairs) >= _RANK_OFFSET and bool(0.25 < np.corrcoef(pairs.T)[0, 1] < 0.95)


def _checked(name: str, weights: np.ndarray, count: int) -> np.ndarray:
    weights = np.asarray(weights)
    if weights.shape != (count,) or weights.dtype.kind not in "fiu":
        raise InputError(
            f"the {name} weights must be {count:,} numbers, one a vector, "
            f"not {weights.dtype} of shape {weights.shape}"
        )
    bad = np.flatnonzero(~(np.isfinite(weights) & (weights > 0)))
    if len(bad):
        raise InputError(
            f"the {name} weights must be positive and finite, and that of row {bad[0]} is "
            f"{weights[bad[0]]}: give it a small weight instead"
        )
    return weights.astype(np.float64) / weights.max()
