"""Everything between loading and solving: normalise, fit the mapping, settle each ``auto``."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hnn_dist.alignment.linear import least_squares, procrustes
from hnn_dist.alignment.normalization import fit_normalization
from hnn_dist.alignment.projection import Projection, Rows
from hnn_dist.alignment.settings import AlignmentOptions
from hnn_dist.errors import InputError
from hnn_dist.kernels.tiles import slices
from hnn_dist.retrieval.settings import RetrievalOptions, Settings
from hnn_dist.runtime.executor import Runtime


@dataclass(frozen=True)
class Prepared:
    """The shared space and the settings to solve with. Weights are None when uniform."""

    source: Projection
    target: Projection
    settings: Settings
    source_weights: np.ndarray | None
    target_weights: np.ndarray | None
    report: dict[str, Any]


def prepare(
    runtime: Runtime,
    source: Rows,
    target: Rows,
    *,
    pairs: np.ndarray | None,
    words: tuple[Sequence[str], Sequence[str]] | None,
    aligned: bool,
    alignment: AlignmentOptions,
    retrieval: RetrievalOptions,
) -> Prepared:
    """Fit the mapping and resolve every ``auto``."""
    steps = alignment.normalize
    if steps == "auto":
        steps = "none" if aligned else "unit,center,unit"
    left, right = (fit_normalization(steps, partial(_mean, rows)) for rows in (source, target))
    if not aligned:
        if pairs is None:
            raise InputError("give a seed dictionary with --train, or --aligned")
        fit = least_squares if alignment.mapping == "least-squares" else procrustes
        x, y = left.apply(source[pairs[:, 0]]), right.apply(target[pairs[:, 1]])
        left = left.then("linear", fit(x, y))
    settings = retrieval.resolve(epsilon=0.05, balance=0.9, csls_k=10)
    return Prepared(left, right, settings, None, None, {"normalize": steps})


def _mean(rows: Rows, projection: Projection) -> np.ndarray:
    bands = slices(rows.shape[0], 4096)
    total = sum(projection.apply(rows[band]).sum(axis=0, dtype=np.float64) for band in bands)
    return np.asarray(total) / rows.shape[0]
