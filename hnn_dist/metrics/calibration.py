"""How far confidences can be taken at their word. Shares and precisions are in percent."""

from typing import Any

import numpy as np

_BINS, _STEPS = 10, 20


def reliability(confidences: np.ndarray, right: np.ndarray) -> dict[str, Any]:
    """Compare the confidences of some answers with whether they are right.

    ``error`` is the expected calibration error: the gap between confidence and precision in ten
    bins of equal width, averaged over the answers. It is a fraction, as the confidences are.
    """
    bins = np.minimum((confidences * _BINS).astype(int), _BINS - 1)
    words, expected, found = (np.bincount(bins, each) for each in (None, confidences, right))
    return {
        "words": len(right),
        "error": float(np.abs(expected - found).sum() / len(right)),
        "bins": [
            {"words": int(n), "expected": float(100 * e / n), "precision": float(100 * f / n)}
            for n, e, f in zip(words, expected, found, strict=True)
            if n
        ],
        "curve": precision_curve(confidences, right),
    }


def precision_curve(confidences: np.ndarray, right: np.ndarray) -> list[dict[str, float]]:
    """Return the precision of the surest 5%, 10%... of the answers, and their least confidence.

    With the confidences for ``right``, it is the precision to expect.
    """
    order = np.argsort(-confidences, kind="stable")
    found = np.cumsum(right[order], dtype=np.float64)
    counts = np.unique(-(-np.arange(1, _STEPS + 1) * len(order) // _STEPS))
    return [
        {
            "coverage": 100 * count / len(order),
            "precision": float(100 * found[count - 1] / count),
            "confidence": float(confidences[order[count - 1]]),
        }
        for count in counts.tolist()
    ]


def least_confidence(confidences: Any, precision: float, held_out: int) -> float:
    """Return the lowest confidence at which the mean of those above is surely ``precision``.

    Confidences that were learnt on ``held_out`` words are no surer than those words' own precision,
    so two of its standard errors are taken off.
    """
    sure = np.sort(confidences)[::-1].astype(np.float64)
    counts = np.arange(1, len(sure) + 1)
    means = np.cumsum(sure) / counts
    errors = np.sqrt((means * (1 - means)).clip(0) * len(sure) / (held_out * counts))
    return sure[means - 2 * errors >= precision].min(initial=np.inf)
