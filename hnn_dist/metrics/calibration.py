"""Calibration of confidences against observed precision. Precision and coverage are in percent."""

from typing import Any

import numpy as np

_BINS, _STEPS = 10, 20


def reliability(confidences: np.ndarray, right: np.ndarray) -> dict[str, Any]:
    """Return the reliability diagram of (q,) confidences, given which predictions are right.

    ``error`` is the expected calibration error over ten bins of equal width, as a fraction.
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
    """Return the precision and confidence threshold at a coverage of 5%, 10%, ... of predictions.

    Pass the confidences as ``right`` to get the expected precision.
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
    """Return the lowest threshold whose expected precision reaches ``precision``, a fraction.

    The confidences were calibrated on only ``held_out`` words, so the expected precision is
    lowered by two binomial standard errors. The result is infinite if no threshold is enough.
    """
    ranked = np.sort(confidences)[::-1].astype(np.float64)
    counts = np.arange(1, len(ranked) + 1)
    means = np.cumsum(ranked) / counts
    errors = np.sqrt((means * (1 - means)).clip(0) * len(ranked) / (held_out * counts))
    return ranked[means - 2 * errors >= precision].min(initial=np.inf)
