"""A round of matching between two languages, and its precision on held-out dictionary words."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hnn_dist.alignment import linear
from hnn_dist.alignment.pairs import HEAD, NO_PAIRS
from hnn_dist.alignment.self_learning import MappedSample, Sample
from hnn_dist.cluster.runtime import Runtime
from hnn_dist.data_warnings import warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.kernels.pool import DevicePool
from hnn_dist.metrics.precision import CUTOFFS, Gold, by_frequency, precision_with_intervals

_POOR_PRECISION = 5.0
_EVERY, _MIN_WORDS, _MAX_WORDS = 5, 20, 1500
_WORDS_TO_REFUSE = 50
_STEM = 4  # letters


class Known(NamedTuple):
    """What is known of two languages, each as (p, 2) rows. Only ``seed`` may be fitted to."""

    seed: np.ndarray
    held_out: np.ndarray
    identical: np.ndarray


def split(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the training pairs, and those of every fifth source word, which are held out.

    Words of all frequencies up to ``HEAD`` are taken. A small dictionary is not split.
    """
    inside = pairs.max(axis=1) < HEAD
    words = np.unique(pairs[inside, 0])
    words = words[_EVERY // 2 :: max(_EVERY, -(-len(words) // _MAX_WORDS))]
    held = np.isin(pairs[:, 0], words) & (len(words) >= _MIN_WORDS)
    return pairs[~held], pairs[held & inside]


def split_by_stem(pairs: np.ndarray, sources: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Split identical strings with a word's other forms, which would give it away, on its side."""
    stems = np.unique([sources[i][:_STEM] for i in pairs[:, 0]], return_inverse=True)[1]
    held = stems % _EVERY == _EVERY // 2
    return (pairs[~held], pairs[held]) if _MIN_WORDS <= held.sum() < len(held) / 2 else split(pairs)


def matching(
    x: np.ndarray, y: np.ndarray, mapping: linear.Mapping, known: Known, pool: DevicePool
) -> MappedSample:
    """Return the state of self-learning for the vectors of two languages' most frequent words."""
    rows = np.arange(len(x)), np.arange(len(y))
    sample = Sample(rows, known.seed, known.identical, NO_PAIRS, NO_PAIRS, (len(x), len(y)), x, y)
    return MappedSample.of(sample, "cosine", pool).under(mapping)


def pool_for(runtime: Runtime, tasks: int) -> DevicePool:
    """Return what each of so many simultaneous tasks may use."""
    threads = max(runtime.host_slots() // tasks, 1) if runtime.device == "cpu" else 1
    return DevicePool(runtime.device, threads)


def first_hits(mapped: MappedSample, held_out: np.ndarray) -> np.ndarray:
    """Return the rank by HNN, from 1, of each held-out word's first right translation, or inf."""
    if not len(held_out):
        return np.empty(0)
    gold, nearest = Gold(held_out, 0), mapped.graph.forward
    order = np.argsort(-nearest.scores(mapped.biases[1], gold.rows), axis=1)[:, : max(CUTOFFS)]
    return gold.first_hits(np.take_along_axis(nearest.indices[gold.rows], order, axis=1))


def precision_report(held_out: np.ndarray, hits: np.ndarray) -> dict[str, Any]:
    """Return precision with its intervals, for all words and in bands of frequency rank."""
    bands = by_frequency(np.unique(held_out[:, 0]), {"hnn": hits})
    return {"words": len(hits), **precision_with_intervals(hits), "bands": bands}


def refuse_chance(label: str, report: Mapping[str, Any], targets: int) -> None:
    """Refuse a dictionary, or identical strings, whose held-out words do no better than chance."""
    words, k = report["words"], max(CUTOFFS)
    chance, hits = words * k / min(targets, HEAD), words * report["precision"][str(k)] / 100
    can_tell = words >= _WORDS_TO_REFUSE and chance < words / 10
    if can_tell and hits <= chance + 3 * np.sqrt(chance):
        alike = report["identical_strings"]
        remedy = "Give a --dictionary" if alike else "Check that its two columns are in step"
        raise InputError(
            f"the seed of {label} joins nothing: of {words:,} held-out words, {hits:.0f} have a "
            f"translation among their {k} nearest, as by chance. {remedy}, and see that the "
            "vectors belong to their words"
        )


def warn_if_poor(reports: Mapping[str, Mapping[str, Any]], remedy: str) -> None:
    """Warn of each pair of languages whose :func:`precision_report` is of little use.

    Identical strings are mostly names, whose precision is low even in a good space.
    """
    for label, each in reports.items():
        precision = each["precision"]["1"]
        if precision < _POOR_PRECISION and not each.get("identical_strings"):
            warn_about_data(
                f"the space translates few words that it was not fitted to: {remedy}",
                f"{label}: P@1 {precision:.1f}% on {each['words']:,} held-out words",
            )
