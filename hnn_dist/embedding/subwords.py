"""Character n-grams: a rare word borrows from the words that are spelt like it.

Let the unit rows of ``G`` mark each word's n-grams, weighted by inverse document frequency. A
word's true vector is taken for the sum of its n-grams' vectors and a part of its own, so that the
words have the covariance ``K = G G^T + own I``. What a corpus gives, ``E``, is that plus noise of
the variance ``N = diag(noise / count)``. The posterior mean is ``K (K + N)^-1 E``: kriging, in
which a frequent word hardly moves. ``K`` is never formed.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self
from unicodedata import normalize

import numpy as np
from scipy import sparse

from hnn_dist.kernels.geometry import unit
from hnn_dist.kernels.tiles import slices

_SHORTEST, _LONGEST = 3, 6
_DIACRITICS = re.compile("[\u0300-\u036f]")  # of the Latin, Greek and Cyrillic alphabets
_IDEOGRAPHS = 0x3400, 0x9FFF  # each has a meaning, and so counts alone
_HASH_BASE = np.uint64(0x9E3779B97F4A7C15)

# Chosen on held-out seed words of English-Spanish and French-German novels.
_OWN_VARIANCE, _NOISE = 0.5, 80.0
_STEPS = 10

TELLING = 0.25
"""From this :func:`spelling_strength` on, a word never seen gets a vector from its spelling."""

_SAMPLED_WORDS = 2000
_FULL_SLOPE = 0.1  # novels in four languages have 0.4, and a few thousand sentences less
_WORDS_A_BATCH, _MAX_WORDS_AN_NGRAM = 1024, 200
_MIN_OVERLAP = 0.3


@dataclass(frozen=True)
class Ngrams:
    """``G`` of a vocabulary, (n, g), with each column's hash (ascending) and weight."""

    matrix: sparse.csr_array
    hashes: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, words: Sequence[str]) -> Self:
        rows, hashes = _hashed_ngrams(words)
        hashes, columns = np.unique(hashes, return_inverse=True)
        marks = sparse.csr_array(
            (np.ones(len(rows), bool), (rows, columns)), shape=(len(words), len(hashes))
        )
        weights = np.log((len(words) + 1) / marks.sum(axis=0)).astype(np.float32)
        return cls(_unit_rows(marks, weights), hashes, weights)

    def rows_of(self, words: Sequence[str]) -> sparse.csr_array:
        """Return the rows that other words would have. New n-grams count in their lengths."""
        own = Ngrams.of(words)
        columns = self.hashes.searchsorted(own.hashes).clip(max=len(self.hashes) - 1)
        known = self.hashes[columns] == own.hashes
        rows = _unit_rows(own.matrix, np.where(known, self.weights[columns], self.weights.max()))
        entries = rows.data * known[rows.indices], columns[rows.indices], rows.indptr
        found = sparse.csr_array(entries, shape=(len(words), len(self.hashes)))
        found.eliminate_zeros()
        return found


def _unit_rows(marks: sparse.csr_array, weights: np.ndarray) -> sparse.csr_array:
    """Give each entry its column's weight, and scale the rows to length 1."""
    matrix = sparse.csr_array((weights[marks.indices], marks.indices, marks.indptr), marks.shape)
    matrix.data /= np.repeat(np.sqrt((matrix**2).sum(axis=1)), np.diff(matrix.indptr))
    return matrix


def _hashed_ngrams(words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and the 64-bit hash of each n-gram. A word's two ends count as characters."""
    marked = [f"<{_DIACRITICS.sub('', normalize('NFD', word)) or ' '}>" for word in words]
    codes = np.frombuffer("".join(marked).encode("utf-32-le", "replace"), np.uint32)
    rows = np.repeat(np.arange(len(words), dtype=np.int32), [len(word) for word in marked])
    hashes, alone = codes.astype(np.uint64), (_IDEOGRAPHS[0] <= codes) & (codes <= _IDEOGRAPHS[1])
    found = [(rows[alone], hashes[alone])]
    for size in range(2, _LONGEST + 1):
        hashes = hashes[:-1] * _HASH_BASE + codes[size - 1 :]
        if size >= _SHORTEST:
            starts = np.flatnonzero(rows[: len(hashes)] == rows[size - 1 :])
            found.append((rows[starts], hashes[starts]))
    owners, values = zip(*found, strict=True)
    return np.concatenate(owners), np.concatenate(values)


def spelling_strength(words: Sequence[str], vectors: np.ndarray) -> float:
    """Return how far to trust a language's n-grams: from 0, as for arbitrary codes, to 1.

    It is the slope of two frequent words' cosine on their shared n-grams, less two standard
    errors, up to a ceiling. ``vectors`` are centred and of length 1.
    """
    G, rows = Ngrams.of(words[:_SAMPLED_WORDS]).matrix, vectors[:_SAMPLED_WORDS]
    shared, cosines = sparse.triu(G @ G.T, 1), rows @ rows.T
    excess = cosines[shared.row, shared.col] - cosines.mean()
    size = shared.data @ shared.data + 1
    slope = excess @ shared.data / size - 2 * cosines.std() / np.sqrt(size)
    return float(np.clip(slope / _FULL_SLOPE, 0, 1))


@dataclass(frozen=True)
class Smoother:
    """``K + N = G G^T + diag(diagonal)``, where ``G`` has only the n-grams that words share."""

    G: sparse.csr_array
    transposed: sparse.csr_array
    diagonal: np.ndarray
    noise: np.ndarray

    @classmethod
    def of(cls, words: Sequence[str], counts: np.ndarray, strengths: np.ndarray) -> Self:
        """Take each word's count, and the :func:`spelling_strength` of its language."""
        from hnn_dist.kernels.sparse import to_device  # a look-up does not import Numba

        G = Ngrams.of(words).matrix
        G = G[:, np.bincount(G.indices) > 1]
        G.data *= np.repeat(np.sqrt(strengths), np.diff(G.indptr))
        noise = (_NOISE / counts).astype(np.float32)[:, None]
        diagonal = 1 + _OWN_VARIANCE - (G**2).sum(axis=1)[:, None] + noise
        return cls(to_device(G, "cpu"), to_device(G.T.tocsr(), "cpu"), diagonal, noise)

    def apply(self, E: np.ndarray) -> np.ndarray:
        """Return the posterior mean of (n, w) columns, each by its own conjugate gradients."""
        from hnn_dist.kernels.sparse import add_product, zeros

        def inner(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            return np.einsum("ij,ij->j", a, b) + np.float32(1e-30)

        jacobi = 1 / (1 + _OWN_VARIANCE + self.noise)
        solution, residual, direction = np.zeros_like(E), E.copy(), E * jacobi
        size, grams = inner(residual, direction), zeros((self.G.shape[1], E.shape[1]), like=E)
        for _ in range(_STEPS):
            grams.fill(0)
            add_product(grams, self.transposed, direction)
            add_product(product := self.diagonal * direction, self.G, grams)
            step = size / inner(direction, product)
            solution += step * direction
            residual -= step * product
            earlier, size = size, inner(residual, preconditioned := residual * jacobi)
            direction = preconditioned + size / earlier * direction
        return E - self.noise * solution


@dataclass(frozen=True, eq=False)
class Speller:
    """Gives a vector to a word never seen, from those of the words spelt most like it."""

    words: Sequence[str]
    rows: np.ndarray
    keep_case: bool

    @cached_property
    def _ngrams(self) -> Ngrams:
        return Ngrams.of(self.words)

    @cached_property
    def _words_of(self) -> sparse.csr_array:
        """``G^T`` without the commonest n-grams, which say little and would take all the time."""
        words_of = self._ngrams.matrix.T.tocsr()
        sizes = np.diff(words_of.indptr)
        words_of.data *= np.repeat(sizes <= _MAX_WORDS_AN_NGRAM, sizes)
        words_of.eliminate_zeros()
        return words_of

    def vectors(self, words: Sequence[str]) -> np.ndarray:
        """Return a unit vector for each word, or zeros if no word has much in common with it."""
        found = np.zeros((len(words), self.rows.shape[1]), np.float32)
        for span in slices(len(words), _WORDS_A_BATCH):
            batch = [word if self.keep_case else word.lower() for word in words[span]]
            overlaps = self._ngrams.rows_of(batch) @ self._words_of
            best = np.repeat(overlaps.max(axis=1).toarray(), np.diff(overlaps.indptr))
            overlaps.data *= (best >= _MIN_OVERLAP) & (2 * overlaps.data >= best)
            overlaps.eliminate_zeros()
            found[span] = unit(overlaps**4 @ self.rows)
        return found

    def vector(self, word: str) -> np.ndarray | None:
        """Return one of :meth:`vectors`, or None in place of zeros."""
        (found,) = self.vectors([word])
        return found if found.any() else None

    def smoothed(self, words: Sequence[str], counts: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Draw the unit vectors of new words towards those of their spellings, the rarest most."""
        return unit(rows + np.minimum(_NOISE / counts, 1)[:, None] * self.vectors(words))
