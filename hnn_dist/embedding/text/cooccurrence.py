"""Count corpora on the workers, into the stored rows of ``X`` and of its transpose.

Text is tokenised a piece at a time and kept on disk as four bytes a token. Each task then builds
one band of rows from all the pieces, so partial counts never cross the network and memory holds
one band and one piece, whatever the size of the corpus.

With no shared disk the tokens stay in the workers' memory, from which Dask spills them, and the
driver stores the bands.
"""

import math
import operator
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from hnn_dist import progress
from hnn_dist.cluster.executor import Remote, Runtime
from hnn_dist.embedding.svd.sharded import balanced_bounds
from hnn_dist.io.corpus import PIECE_BYTES
from hnn_dist.io.npy import map_array, write_array
from hnn_dist.io.stored.matrices import Part, StoredMatrix
from hnn_dist.kernels.counting import UNKNOWN, cooccurrences, row_totals
from hnn_dist.kernels.tokens import LINE_END, fold, tokenize
from hnn_dist.kernels.weighting import Scheme, Weighting

_BYTES_AN_ENTRY = 32
"""Counts, their sum with the next piece's, and both weighted copies."""

_MOST_BAND_BYTES = 2 << 30


Kept = np.ndarray | Path
"""An array between two tasks: its file on a shared disk, or else itself."""

_Stored = list[tuple[Part, np.ndarray]]


class _Tokens(NamedTuple):
    words: Kept
    ids: Kept


@dataclass(frozen=True)
class Corpus:
    """One language's tokenised pieces, and the words to count in them with their frequencies.

    Counting empties ``pieces``, so that the workers let go of them.
    """

    pieces: list[Remote]
    words: Sequence[str]
    frequencies: np.ndarray


def warm_up(runtime: Runtime) -> None:
    """Have every worker compile the kernels of counting, or load them from its cache."""
    runtime.wait(runtime.map(_exercise, [b"word\n"] * runtime.workers))


def tokenize_piece(
    read: Callable[[], bytes], stem: Path | None, pretokenized: bool, keep_case: bool
) -> _Tokens:
    """A task: tokenise whole lines of UTF-8, into files named after ``stem`` if there is one."""
    ids, spellings = tokenize(read() or b"\n", pretokenized=pretokenized)
    words = "\n".join(fold(spelling, keep_case=keep_case) for spelling in spellings) + "\n"
    text = np.frombuffer(words.encode(), np.uint8)
    return _Tokens(_keep(text, stem, ".words"), _keep(ids, stem, ".tokens"))


def count_words(
    runtime: Runtime, pieces: Mapping[str, Sequence[Remote]]
) -> dict[str, Counter[str]]:
    """Return how often each word occurs in each language's results of :func:`tokenize_piece`."""
    counts: dict[str, Counter[str]] = {language: Counter() for language in pieces}
    owners = [language for language, some in pieces.items() for _ in some]
    every = [piece for language in pieces for piece in pieces[language]]
    runtime.wait(every, "tokenising")
    found = runtime.on_cores().stream(_frequencies, every)
    for language, (words, frequencies) in zip(owners, found, strict=True):
        tally = counts[language]
        for word, frequency in zip(words.split("\n"), frequencies.tolist(), strict=False):
            tally[word] = tally.get(word, 0) + frequency
    return counts


def count_cooccurrences(
    runtime: Runtime,
    corpora: Sequence[Corpus],
    folder: Path,
    *,
    shared: bool,
    window: int,
    scheme: Scheme,
    smoothing: float,
) -> tuple[StoredMatrix, StoredMatrix]:
    """Store ``X`` and ``X.T``, with one diagonal block a corpus, in a folder that may be shared."""
    folder.mkdir(parents=True, exist_ok=True)
    runtime, offset = runtime.on_cores(), 0
    started: deque[tuple[Remote, Callable[[Any], _Stored]]] = deque()
    for corpus in corpora:
        size = len(corpus.words)
        vocabulary = runtime.submit(_positions, runtime.share("\n".join(corpus.words)))
        texts = runtime.map(_renumber, corpus.pieces, vocabulary)
        corpus.pieces.clear()
        totals = runtime.reduce(np.add, runtime.map(_row_totals, texts, size, window))
        store = partial(_store_band, Weighting(scheme, smoothing, totals), folder, offset)
        bands = _bands(corpus.frequencies, window, runtime)
        if shared:
            tasks = runtime.map(_count_and_store, bands, texts, size, window, runtime.share(store))
            started += [(task, list) for task in tasks]
        else:
            tasks = _count_in_turns(runtime, bands, texts, size, window)
            started += zip(tasks, (partial(store, band) for band in bands), strict=True)
        del texts, tasks  # The workers keep whatever the driver refers to.
        offset += size
    stored = []
    with progress.track("counting", len(started)) as advance:
        while started:
            task, finish = started.popleft()
            stored.append(finish(*runtime.gather([task])))
            advance(1)
    rows, columns = zip(*stored, strict=True)
    return _stored(rows), _stored(columns)


def _count_in_turns(
    runtime: Runtime, bands: list[slice], texts: list[Remote], size: int, window: int
) -> list[Remote]:
    """A task holds all its arguments at once, so it gets only so many of the texts."""
    step = max(runtime.memory // runtime.threads // (4 * PIECE_BYTES), 1)
    sums: list[Any] = [None] * len(bands)
    for start in range(0, len(texts), step):
        turn = texts[start : start + step]
        sums = runtime.starmap(_count, zip(bands, sums, strict=True), turn, size, window)
    return sums


def _bands(frequencies: np.ndarray, window: int, runtime: Runtime) -> list[slice]:
    """Cut the rows so that every core has a band, and the bands in progress fit in memory."""
    most_entries = np.minimum(2 * window * frequencies, len(frequencies))
    room = min(runtime.memory / runtime.threads, _MOST_BAND_BYTES) / _BYTES_AN_ENTRY
    bounds = {
        *balanced_bounds(2 * frequencies + most_entries, runtime.slots),
        *balanced_bounds(most_entries, min(math.ceil(most_entries.sum() / room), 4096)),
    }
    return [slice(start, stop) for start, stop in pairwise(sorted(bounds))]


def _stored(bands: Sequence[tuple[Part, np.ndarray]]) -> StoredMatrix:
    sizes = np.concatenate([sizes for _, sizes in bands]).astype(np.int64)
    return StoredMatrix(tuple(part for part, _ in bands), sizes, len(sizes))


def _exercise(line: bytes) -> None:
    words = tokenize(line).ids
    counts = cooccurrences(words, slice(0, 1), 1, 1)
    Weighting("ppmi", 1.0, row_totals(words, 1, 1)).apply(counts, 0, transpose=False)


def _keep(array: np.ndarray, stem: Path | None, suffix: str) -> Kept:
    if stem is None:
        return array
    write_array(path := stem.with_suffix(suffix), array)
    return path


def _recall(kept: Kept) -> np.ndarray:
    # Copied, since Numba would compile a kernel again for a read-only array.
    return np.array(map_array(kept) if isinstance(kept, Path) else kept)


def _frequencies(piece: _Tokens) -> tuple[str, np.ndarray]:
    """Return the piece's words, as one string that is quick to send, and their frequencies."""
    return _recall(piece.words).tobytes().decode(), np.bincount(_recall(piece.ids) - LINE_END)[1:]


def _positions(words: str) -> dict[str, int]:
    return {word: position for position, word in enumerate(words.split("\n"))}


def _renumber(piece: _Tokens, vocabulary: Mapping[str, int]) -> Kept:
    """Give the piece in the numbers of the vocabulary."""
    words = _recall(piece.words).tobytes().decode().split("\n")
    numbers = np.array([*(vocabulary.get(word, UNKNOWN) for word in words), LINE_END], np.int32)
    stem = piece.ids if isinstance(piece.ids, Path) else None
    return _keep(numbers[_recall(piece.ids)], stem, ".numbers")


def _row_totals(text: Kept, size: int, window: int) -> np.ndarray:
    return row_totals(_recall(text), size, window)


def _count(
    rows: slice, earlier: sparse.csr_array | None, texts: list[Kept], size: int, window: int
) -> sparse.csr_array:
    counts = _sum(cooccurrences(_recall(text), rows, size, window) for text in texts)
    return counts if earlier is None else earlier + counts


def _count_and_store(
    rows: slice, texts: list[Kept], size: int, window: int, store: Callable[..., _Stored]
) -> _Stored:
    return store(rows, _count(rows, None, texts, size, window))


def _store_band(
    weighting: Weighting, folder: Path, offset: int, rows: slice, counts: sparse.csr_array
) -> _Stored:
    """Store the same rows of ``X`` and of its transpose, whose counts are equal."""
    stored, first = [], offset + rows.start
    for side in (0, 1):
        band = weighting.apply(counts, rows.start, transpose=bool(side))
        stem = folder / f"{first}-{offset + rows.stop}.{side}"
        part = Part.write(stem, band, first, offset, durable=True)
        stored.append((part, np.diff(band.indptr)))
    return stored


def _sum(terms: Iterable[sparse.csr_array]) -> sparse.csr_array:
    """Add terms of like size first, so that a large sum is not rewritten for every term."""
    stack: list[sparse.csr_array] = []
    for term in terms:
        while stack and stack[-1].nnz <= 2 * term.nnz:
            term = stack.pop() + term
        stack.append(term)
    return reduce(operator.add, reversed(stack))
