"""Dictionaries as arrays: "pairs" are (p, 2) int64, a source row and a target row on each line."""

from collections.abc import Sequence

import numpy as np

NO_PAIRS = np.empty((0, 2), dtype=np.int64)

HEAD = 20_000
"""Self-learning and tuning use this many of each side's first, and so most frequent, words."""

MIN_IDENTICAL_PAIRS = 10
"""Fewer identical strings than this are not enough for a seed dictionary."""

Words = tuple[Sequence[str], Sequence[str]]
"""The source vocabulary and the target vocabulary."""

_HELD_OUT_SHARE, _MIN_HELD_OUT, _MAX_HELD_OUT = 0.25, 20, 1500


def merged(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Return the distinct pairs of several dictionaries, in order of first occurrence."""
    pairs = np.concatenate([NO_PAIRS, *parts])
    return pairs[np.sort(np.unique(pairs, axis=0, return_index=True)[1])]


def among(pairs: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return a (p,) mask of the ``pairs`` that are also in ``others``."""
    keys = np.array([1 << 32, 1])
    return np.isin(pairs @ keys, others @ keys)


def with_new_sources(pairs: np.ndarray, more: np.ndarray) -> np.ndarray:
    """Return ``pairs``, followed by those of ``more`` whose source is not in ``pairs``."""
    return np.concatenate([pairs, more[~np.isin(more[:, 0], pairs[:, 0])]])


def identical_pairs(words: Words | None) -> np.ndarray:
    """Return the pairs of identical strings among the first ``HEAD`` words of two vocabularies.

    Whole numbers do not count, because they are also the names of a bare array's rows.
    """
    if words is None:
        return NO_PAIRS
    targets = {word: j for j, word in enumerate(words[1][:HEAD]) if not word.isdigit()}
    pairs = [(i, targets[word]) for i, word in enumerate(words[0][:HEAD]) if word in targets]
    return np.array(pairs, dtype=np.int64).reshape(-1, 2)


def hold_out(seed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split pairs by source word into training and held-out pairs. A small seed is not split.

    The last words are held out: in a list sorted by frequency they are most like the words that
    the seed lacks.
    """
    words = np.unique(seed[:, 0])
    count = min(int(_HELD_OUT_SHARE * len(words)), _MAX_HELD_OUT)
    if count < _MIN_HELD_OUT:
        return seed, NO_PAIRS
    held = seed[:, 0] >= words[-count]
    return seed[~held], seed[held]


def hits(gold: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return whether each predicted target is right, for the distinct sources of ``gold``.

    ``predicted`` and the result have one entry for each such source, in ascending order.
    """
    _, word = np.unique(gold[:, 0], return_inverse=True)
    return np.bincount(word, weights=predicted[word] == gold[:, 1]) > 0


def clear_winner(results: Sequence[np.ndarray], default: int) -> int:
    """Return the index of the best :func:`hits`, if it significantly beats ``results[default]``.

    Among many near-equal candidates the best is mostly lucky, so each is ranked by its paired
    difference from the default less two standard errors. If none is positive, the default wins.
    """
    differences = np.array(results, dtype=np.int64) - results[default]
    lower_bounds = differences.sum(axis=1) - 2 * np.sqrt(np.abs(differences).sum(axis=1))
    return int(lower_bounds.argmax()) if lower_bounds.max() > 0 else default
