"""A vector for a line of text: the weighted mean of its words' vectors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hnn_dist.cluster.rows import Portion
from hnn_dist.io.tables.vocabulary import Vocabulary
from hnn_dist.kernels.geometry import unit
from hnn_dist.kernels.tokens import LINE_END, fold, is_turkic, tokenize, with_turkish_case

HALF_WEIGHT_RANK = 30


class Encoded(NamedTuple):
    """A unit or zero row for each line, its tokens, and how many of those have a vector."""

    rows: np.ndarray
    tokens: int
    known: int


class Encoder:
    """Encodes lines of one language, each without regard to the others.

    The word of frequency rank ``r`` adds its unit vector, less that of the mean token, with the
    weight ``r / (r + HALF_WEIGHT_RANK)``. That is the smooth inverse frequency of Arora, Liang and
    Ma (2017) under Zipf's law, so it needs no counts. It holds one float32 copy of the vectors.
    """

    def __init__(
        self,
        language: str,
        words: Sequence[str],
        vectors: Portion,
        pretokenized: bool,
        keep_case: bool,
    ) -> None:
        self._vocabulary = Vocabulary(words)
        self._pretokenized, self._keep_case = pretokenized, keep_case
        self._turkic = not keep_case and is_turkic(" ".join(words[:10_000]), language)
        self._table = table = unit(np.asarray(vectors.read(), np.float32))
        ranks = np.arange(1, len(table) + 1, dtype=np.float32)
        self._usable = table.any(axis=1)
        weights = self._usable * ranks / (ranks + HALF_WEIGHT_RANK)
        shares = weights / ranks
        table -= shares @ table / (shares.sum() or 1)
        table *= weights[:, None]

    def encode(self, lines: str) -> Encoded:
        """Encode whole lines, each of which ends in a line feed."""
        text = with_turkish_case(lines) if self._turkic else lines
        ids, spellings = tokenize(text.encode(errors="replace"), pretokenized=self._pretokenized)
        found = (self._vocabulary.find(fold(each, keep_case=self._keep_case)) for each in spellings)
        rows = np.array([-1 if row is None else row for row in found] + [-1])[ids]
        known, ends = (rows >= 0) & self._usable[rows], ids == LINE_END
        words, starts = rows[known], np.r_[0, np.cumsum(known)[ends]]
        shape = len(starts) - 1, len(self._table)
        bags = sparse.csr_array((np.ones(len(words), np.float32), words, starts), shape=shape)
        return Encoded(unit(bags @ self._table), len(ids) - shape[0], len(words))
