"""Count co-occurrences in a window, one row of the matrix at a time.

Sorting the tokens by word lets a row be summed in one dense array that stays in cache, where
counting in text order would need a hash table as large as the matrix.
"""

import numpy as np
from scipy import sparse

from hnn_dist.kernels.cpu.simd import kernel, lowest_bit
from hnn_dist.kernels.tokens import LINE_END

UNKNOWN = -2
"""A token outside the vocabulary. It takes up its place in the window, and is not counted."""


def cooccurrences(words: np.ndarray, rows: slice, size: int, window: int) -> sparse.csr_array:
    """Return how often each word lies within ``window`` tokens of each of some words, in a line.

    Parameters
    ----------
    words : int32 array
        Indices below ``size``, ``UNKNOWN`` and ``LINE_END``. The last one is ``LINE_END``.
    rows : slice
        The words whose rows are wanted.

    Returns
    -------
    int64 matrix of shape (len(rows), size), with sorted columns
    """
    starts, places = _occurrences(words, rows.start, rows.stop)
    most = np.minimum(np.diff(starts) * 2 * window, size).sum()
    indptr, columns, counts = _count(words, starts, places, size, window, most)
    indptr = indptr.astype(sparse.get_index_dtype(maxval=len(counts)))
    return sparse.csr_array((counts, columns, indptr), shape=(rows.stop - rows.start, size))


@kernel
def _occurrences(words: np.ndarray, first: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of words ``first`` to ``stop``, grouped by word."""
    starts = np.zeros(stop - first + 1, np.int64)
    for word in words:
        if first <= word < stop:
            starts[word - first + 1] += 1
    starts = np.cumsum(starts)
    cursors = starts[:-1].copy()
    places = np.empty(starts[-1], np.int64)
    for place, word in enumerate(words):
        if first <= word < stop:
            places[cursors[word - first]] = place
            cursors[word - first] += 1
    return starts, places


@kernel
def _count(
    words: np.ndarray, starts: np.ndarray, places: np.ndarray, size: int, window: int, most: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    indptr = np.zeros(len(starts), np.int64)
    columns, counts = np.empty(most, np.int32), np.empty(most, np.int64)
    row = np.zeros(size, np.int64)
    # One bit for each column that was hit and one for each group of 64: they give the columns in
    # order, with no sort and no scan of the whole row.
    hit = np.zeros(size // 64 + 1, np.int64)
    groups = np.zeros(size // 4096 + 1, np.int64)
    found = 0
    for word in range(len(starts) - 1):
        for place in places[starts[word] : starts[word + 1]]:
            for step in (-1, 1):
                for distance in range(1, window + 1):
                    other = words[place + step * distance]  # index -1 is the last LINE_END
                    if other == LINE_END:
                        break
                    if other != UNKNOWN:
                        row[other] += 1
                        hit[other >> 6] |= 1 << (other & 63)
                        groups[other >> 12] |= 1 << ((other >> 6) & 63)
        for high in range(len(groups)):
            while groups[high]:
                group = 64 * high + lowest_bit(groups[high])
                groups[high] &= groups[high] - 1
                while hit[group]:
                    column = 64 * group + lowest_bit(hit[group])
                    hit[group] &= hit[group] - 1
                    columns[found], counts[found], row[column] = column, row[column], 0
                    found += 1
        indptr[word + 1] = found
    return indptr, columns[:found].copy(), counts[:found].copy()


@kernel
def row_totals(words: np.ndarray, size: int, window: int) -> np.ndarray:
    """Return the sums of all rows of :func:`cooccurrences`, without building them."""
    totals = np.zeros(size, np.int64)
    for place, word in enumerate(words):
        if word < 0:
            continue
        following = 0
        for distance in range(1, window + 1):
            other = words[place + distance]
            if other == LINE_END:
                break
            if other != UNKNOWN:
                totals[other] += 1
                following += 1
        totals[word] += following
    return totals
