"""Whether a pair of languages keeps HNN's assumption of equal preference (Eq. 2 and 3)."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def gold_preference(pairs: np.ndarray, targets: int) -> np.ndarray:
    """Return ``pf`` of the plan that spreads each source evenly over its translations.

    ``pairs`` is (p, 2), distinct. Eq. 2 has no row for a source without a translation, so the mean
    is over the sources that have one, and ``pf`` adds up to 1.
    """
    _, source, translations = np.unique(pairs[:, 0], return_inverse=True, return_counts=True)
    return np.bincount(pairs[:, 1], 1 / translations[source], targets) / len(translations)


def preference_summary(preference: np.ndarray, words: Sequence[str]) -> dict[str, Any]:
    """Measure how far ``pf`` is from uniform. Each variance is 0 under equal preference.

    ``variance`` is the paper's Eq. 3. It shrinks with the vocabulary and grows with the share of
    targets that the dictionary lacks. ``relative_variance`` does neither: it is the variance over
    the squared mean, among the targets that the dictionary has. Ten of those are ``favourites``.
    """
    listed = preference[preference > 0]
    best = np.argsort(-preference, kind="stable")[: min(len(listed), 10)]
    return {
        "variance": float(preference.var()),
        "relative_variance": float(listed.var() / listed.mean() ** 2),
        "targets": len(preference),
        "targets_listed": len(listed),
        "favourites": [{"word": words[j], "times_mean": preference[j] * len(listed)} for j in best],
    }
