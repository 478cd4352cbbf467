"""A prior over the targets, learnt from the forms of words that the seed dictionary gives.

A dictionary made by people lists lemmas, while a vocabulary holds every inflected form, all close
together. Equal preference would hand out each of those forms in turn. Linear discriminant analysis
tells the seed's targets from other words of their frequency, and its likelihood ratio becomes a
factor of HNN's target marginal.

A seed of names, or a glossary, has unusual targets too, but says nothing of how other words are
translated. Its sources give it away, since they are just as unusual. So the ratio is raised to the
power ``exp(-separation)``, with the sources' squared Mahalanobis separation: that is the effective
share of the vocabulary which they represent.
"""

from dataclasses import dataclass

import numpy as np

from hnn_dist.alignment.linear import whitening
from hnn_dist.alignment.pairs import HEAD
from hnn_dist.kernels.geometry import unit
from hnn_dist.kernels.pool import ALONE, DevicePool

_BAND = 200  # rows that count as equally frequent
_MIN_WORDS = 50
_MAX_LOG_WEIGHT = 3.0


@dataclass(frozen=True, eq=False)
class TargetPrior:
    """The log weight of a unit vector ``y`` is ``(y - centre) . direction``."""

    centre: np.ndarray
    direction: np.ndarray

    @classmethod
    def fit(
        cls, x: np.ndarray, y: np.ndarray, pairs: np.ndarray, pool: DevicePool = ALONE
    ) -> "TargetPrior | None":
        """Learn from (p, 2) ``pairs`` of rows. Return None if their targets do not stand out."""
        sources, targets = (np.unique(rows[rows < HEAD]) for rows in pairs.T)
        if min(len(sources), len(targets)) < _MIN_WORDS:
            return None
        sides = pool.map(_discriminant, (x[:HEAD], y[:HEAD]), (sources, targets))
        (*_, source_separation), (centre, direction, separation) = sides
        if not separation:
            return None
        return cls(centre, (np.exp(-source_separation) * direction).astype(np.float32))

    def weights(self, rows: np.ndarray) -> np.ndarray:
        """Return the (n,) factors of some normalised targets' marginal."""
        logs = unit(rows) @ self.direction - self.centre @ self.direction
        return np.exp(logs.clip(-_MAX_LOG_WEIGHT, _MAX_LOG_WEIGHT), dtype=np.float64)


def _discriminant(rows: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Tell some rows from those around them. Return the centre, the direction and the separation.

    Chance alone separates a few rows in many dimensions. That part is taken off the separation, and
    the direction is shrunk by as much, as in the James-Stein estimator.
    """
    rows = unit(rows)
    centre = rows.mean(axis=0)
    rows -= centre
    scatter = (rows.T @ rows).astype(np.float64)
    whiten = whitening(scatter, len(rows)) / np.sqrt(np.diag(scatter).mean() / len(rows) or 1.0)
    means = np.array([band.mean(axis=0) for band in np.split(rows, range(_BAND, len(rows), _BAND))])
    offsets = (rows[chosen] - means[chosen // _BAND]) @ whiten.astype(rows.dtype)
    shift = offsets.mean(axis=0)
    separation = max(float(shift @ shift - offsets.var(axis=0).sum() / len(chosen)), 0.0)
    return centre, whiten @ shift * (separation / (shift @ shift or 1.0)), separation
