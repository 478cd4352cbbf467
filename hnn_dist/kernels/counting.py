"""Count co-occurrences in a window, one row of the matrix at a time.

Sorting the tokens by word lets a row be summed in one dense array that stays in cache, where
counting in text order would need a hash table as large as the matrix.
"""

import numpy as np
from scipy import sparse

from hnn_dist.kernels.cpu.simd import kernel, lowest_bit, prefetch
from hnn_dist.kernels.tokens import LINE_END

UNKNOWN = -2
"""A token outside the vocabulary. It takes up its place in the window, and is not counted."""

_AHEAD = 12  # occurrences between asking for a window from memory and reading it


def cooccurrences(words: np.ndarray, rows: slice, size: int, window: int) -> sparse.csr_array:
    """Return how often each word lies within ``window`` tokens of each of some words, in a line.

    Parameters
    ----------
    words : int32 array
        Under 2**32 indices below ``size``, ``UNKNOWN`` and ``LINE_END``. The last is ``LINE_END``.
    rows : slice
        The words whose rows are wanted.

    Returns
    -------
    float32 matrix of shape (len(rows), size), with sorted columns
    """
    starts, places = _occurrences(words, rows.start, rows.stop)
    most = np.minimum(np.diff(starts) * 2 * window, size).sum()
    indptr, columns, counts = _count(words, starts, places, size, window, most)
    indptr = indptr.astype(sparse.get_index_dtype(maxval=len(counts)))
    return sparse.csr_array((counts, columns, indptr), shape=(rows.stop - rows.start, size))


@kernel
def _occurrences(words: np.ndarray, first: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of words ``first`` to ``stop``, grouped by word.

    Every band scans all the text, and whether a token is its own cannot be predicted. So the scan
    has no branch.
    """
    found, count = np.empty(len(words) + 1, np.uint32), 0
    for place, word in enumerate(words):
        found[np.uint64(count)] = place
        count += (first <= word) & (word < stop)
    starts = np.zeros(stop - first + 1, np.int64)
    for place in found[:count]:
        starts[words[place] - first + 1] += 1
    starts = np.cumsum(starts)
    cursors, places = starts[:-1].copy(), np.empty(count, np.uint32)
    for place in found[:count]:
        row = np.uint64(words[place] - first)
        places[cursors[row]] = place
        cursors[row] += 1
    return starts, places


@kernel
def _count(
    words: np.ndarray, starts: np.ndarray, places: np.ndarray, size: int, window: int, most: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    indptr = np.zeros(len(starts), np.int64)
    columns, counts = np.empty(most, np.int32), np.empty(most, np.float32)
    row = np.zeros(size - UNKNOWN, np.int64)  # indexed by word - UNKNOWN
    met = np.empty(len(row) + 1, np.int32)
    hit, groups = np.zeros(size // 64 + 1, np.int64), np.zeros(size // 4096 + 1, np.int64)
    for word in range(len(starts) - 1):
        row[0], distinct = 1, 0
        for occurrence in range(starts[word], starts[word + 1]):
            coming = places[min(occurrence + _AHEAD, len(places) - 1)]
            prefetch(words, coming - window)
            prefetch(words, coming + window)
            for step in (-1, 1):
                for distance in range(1, window + 1):
                    other = words[places[occurrence] + step * distance]  # -1 is the last LINE_END
                    if other == LINE_END:
                        break
                    slot = np.uint64(other - UNKNOWN)
                    met[np.uint64(distinct)] = other
                    distinct += row[slot] == 0
                    row[slot] += 1
        first = indptr[word]
        indptr[word + 1] = first + distinct
        _sort_distinct(met[:distinct], columns[first:], hit, groups)
        for entry in range(first, first + distinct):
            counts[entry] = row[columns[entry] - UNKNOWN]
            row[columns[entry] - UNKNOWN] = 0
    return indptr, columns[: indptr[-1]], counts[: indptr[-1]]


@kernel
def _sort_distinct(
    values: np.ndarray, out: np.ndarray, hit: np.ndarray, groups: np.ndarray
) -> None:
    """Sort through a bit for each value and a bit for each 64 of those, and leave them clear."""
    for value in values:
        hit[value >> 6] |= 1 << (value & 63)
        groups[value >> 12] |= 1 << ((value >> 6) & 63)
    found = 0
    for high in range(len(groups)):
        some, groups[high] = groups[high], 0
        while some:
            group = 64 * high + lowest_bit(some)
            some &= some - 1
            bits, hit[group] = hit[group], 0
            while bits:
                out[found] = 64 * group + lowest_bit(bits)
                bits &= bits - 1
                found += 1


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
