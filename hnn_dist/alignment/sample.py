"""The part of two vocabularies that learning and tuning work on, whatever their size."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from hnn_dist.alignment.graph import Weights
from hnn_dist.kernels.arrays import Rows

HEAD = 20_000

_PAIRS_BEYOND_HEAD = 6000
_HELD_OUT_SHARE, _LEAST_HELD_OUT, _MOST_HELD_OUT = 0.25, 20, 1500

NO_PAIRS = np.empty((0, 2), dtype=np.int64)

Words = tuple[Sequence[str], Sequence[str]]


@dataclass(frozen=True)
class Outline:
    """Which words are in a sample: the first of each side and those of the seed, in their order.

    Attributes
    ----------
    rows : two int64 arrays
        Where each side's vectors come from.
    seed, alike : (p, 2) int64
        The seed pairs and the identically spelt words, by position in the sample.
    left_out : (p, 2) int64
        Pairs of a very large seed that are not in the sample, by original row.
    rejects : (p, 2) int64
        Pairs among the first words that self-learning must not take up.
    """

    rows: tuple[np.ndarray, np.ndarray]
    seed: np.ndarray
    alike: np.ndarray
    left_out: np.ndarray
    rejects: np.ndarray = field(default_factory=NO_PAIRS.copy, kw_only=True)

    @staticmethod
    def among(
        shape: tuple[int, int], seed: np.ndarray, alike: np.ndarray, head: int = HEAD
    ) -> "Outline":
        """Take ``head`` rows of each vocabulary, and the words of ``seed`` beyond them."""
        beyond = np.random.default_rng(0).permutation(np.flatnonzero(seed.max(axis=1) >= head))
        excess = np.sort(beyond[_PAIRS_BEYOND_HEAD:])
        kept = np.delete(seed, excess, axis=0)
        left, right = (
            np.union1d(np.arange(min(head, count)), kept[:, column])
            for column, count in enumerate(shape)
        )
        inside = np.column_stack([left.searchsorted(kept[:, 0]), right.searchsorted(kept[:, 1])])
        return Outline((left, right), inside, alike[alike.max(axis=1) < head], seed[excess])

    def weights(self, whole: Weights) -> Weights:
        """Return the marginals of the sample's rows, given those of the vocabularies."""
        p, q = (w if w is None else w[rows] for w, rows in zip(whole, self.rows, strict=True))
        return p, q


@dataclass(frozen=True)
class Sample(Outline):
    """An outline with its vectors, in main memory."""

    sources: np.ndarray
    targets: np.ndarray

    @property
    def dimension(self) -> int:
        """The larger of the two sides', which decides how many pairs a mapping needs."""
        return max(self.sources.shape[1], self.targets.shape[1])

    @classmethod
    def of(
        cls, source: Rows, target: Rows, seed: np.ndarray, alike: np.ndarray, head: int = HEAD
    ) -> "Sample":
        """Choose the words as :meth:`among` does, and read them."""
        outline = cls.among((source.shape[0], target.shape[0]), seed, alike, head)
        left, right = outline.rows
        return cls(**vars(outline), sources=source[left], targets=target[right])


def spelt_alike(words: Words | None) -> np.ndarray:
    """Return the pairs (p, 2) of identically spelt words in the heads of two vocabularies.

    Whole numbers do not count, because they are also the names of a bare array's rows.
    """
    if words is None:
        return NO_PAIRS
    targets = {word: j for j, word in enumerate(words[1][:HEAD]) if not word.isdigit()}
    pairs = [(i, targets[word]) for i, word in enumerate(words[0][:HEAD]) if word in targets]
    return np.array(pairs, dtype=np.int64).reshape(-1, 2)


def hold_out(seed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split pairs by source word into those to fit and those to judge on; a small seed is whole.

    The last words are held out: in a list sorted by frequency they are most like the words that
    the seed lacks.
    """
    words = np.unique(seed[:, 0])
    count = min(int(_HELD_OUT_SHARE * len(words)), _MOST_HELD_OUT)
    if count < _LEAST_HELD_OUT:
        return seed, NO_PAIRS
    held = seed[:, 0] >= words[-count]
    return seed[~held], seed[held]
