"""Summarise a matching: how many sources matched, their scores, and the pairs at the threshold."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_BINS, _SHOWN = 25, 8


def describe_matches(
    pairs: np.ndarray,
    matched: np.ndarray,
    values: np.ndarray,
    ids: tuple[Sequence[str], Sequence[str]],
    *,
    measure: str,
    threshold: float | None,
) -> dict[str, Any]:
    """Return the part ``matches`` of a report.

    Parameters
    ----------
    pairs : (q, 2) int64
        Each source's row with that of its match, else of its best candidate, else with -1.
    matched : (q,) bool
    values : (q,) float
        Each pair's ``measure``, a column of the lexicon. Only of a distance is less better.
    """
    listed = pairs[:, 1] >= 0
    order = np.argsort(values if measure == "distance" else -values, kind="stable")
    order = order[listed[order]]
    kept, left = order[matched[order]], order[~matched[order]]
    ends = [] if threshold is None else [threshold]
    spanned = np.append(values[listed], ends).astype(np.float32)  # so that no bin is too narrow
    edges = np.histogram_bin_edges(spanned.astype(np.float64), _BINS)
    binned = values.clip(edges[0], edges[-1])

    def shown(places: np.ndarray) -> list[dict[str, Any]]:
        return [
            {"source": ids[0][i], "target": ids[1][j], "value": value}
            for (i, j), value in zip(pairs[places].tolist(), values[places].tolist(), strict=True)
        ]

    return {
        "matched": len(kept),
        "unmatched": len(pairs) - len(kept),
        "targets_matched": len(np.unique(pairs[kept, 1])),
        "measure": measure,
        "threshold": threshold,
        "quartiles": np.percentile(values[kept], [25, 50, 75]).tolist() if len(kept) else None,
        "histogram": {
            "edges": edges.tolist(),
            "matched": np.histogram(binned[kept], edges)[0].tolist(),
            "unmatched": np.histogram(binned[left], edges)[0].tolist(),
        },
        "weakest_matched": shown(kept[-_SHOWN:]),
        "best_unmatched": shown(left[:_SHOWN]),
    }
