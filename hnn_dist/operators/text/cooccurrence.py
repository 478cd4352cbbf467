"""Count corpora on the workers, into the stored rows of ``X`` and of its transpose.

Text is tokenised a piece at a time and kept on disk as four bytes a token. Each task then builds
one band of rows from all the pieces, so partial counts never cross the network and memory holds
one band and one piece, whatever the size of the corpus.
"""

import json
import math
import operator
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy import sparse

from hnn_dist.formats.io.npy import map_array, write_array
from hnn_dist.formats.io.streams import replacing
from hnn_dist.formats.stored.matrices import Part, StoredMatrix
from hnn_dist.kernels.counting import UNKNOWN, cooccurrences, row_totals
from hnn_dist.kernels.tokens import LINE_END, fold, tokenize
from hnn_dist.kernels.weighting import Scheme, Weighting
from hnn_dist.operators.sparse.sharded import balanced_bounds
from hnn_dist.runtime.executor import Runtime

_BYTES_AN_ENTRY = 32
"""Counts, their sum with the next piece's, and both weighted copies."""

_MOST_BAND_BYTES = 2 << 30


@dataclass(frozen=True)
class Corpus:
    """One language's pieces of text, and the words to count in them with their frequencies."""

    pieces: Sequence[Path]
    words: Sequence[str]
    frequencies: np.ndarray


def warm_up(runtime: Runtime) -> None:
    """Have every worker compile the kernels of counting, or load them from its cache."""
    runtime.wait(runtime.map(_exercise, [b"word\n"] * runtime.workers))


def count_words(
    runtime: Runtime, pieces: Mapping[str, Sequence[Path]], *, pretokenized: bool, keep_case: bool
) -> dict[str, Counter[str]]:
    """Tokenise each language's pieces, and return how often each word occurs."""
    counts: dict[str, Counter[str]] = {language: Counter() for language in pieces}
    owners = [language for language, paths in pieces.items() for _ in paths]
    paths = [path for language in pieces for path in pieces[language]]
    found = runtime.on_cores().stream(_tokenize, paths, pretokenized, keep_case, label="tokenising")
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
    window: int,
    scheme: Scheme,
    smoothing: float,
) -> tuple[StoredMatrix, StoredMatrix]:
    """After :func:`count_words`, store ``X`` and ``X.T``, with one diagonal block a corpus."""
    folder.mkdir(parents=True, exist_ok=True)
    runtime, tasks, offset = runtime.on_cores(), [], 0
    for corpus in corpora:
        vocabulary = runtime.submit(_positions, runtime.share("\n".join(corpus.words)))
        totals = runtime.reduce(np.add, runtime.map(_renumber, corpus.pieces, vocabulary, window))
        weighting = runtime.share(Weighting(scheme, smoothing, totals))
        bands = _bands(corpus.frequencies, window, runtime)
        tasks += runtime.map(_count_band, bands, corpus.pieces, weighting, window, folder, offset)
        offset += len(corpus.words)
    rows, columns = zip(*runtime.gather(tasks, "counting"), strict=True)
    return _stored(rows), _stored(columns)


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


def _tokenize(piece: Path, pretokenized: bool, keep_case: bool) -> tuple[str, np.ndarray]:
    """Return the piece's words, as one string that is quick to send, and their frequencies."""
    ids, spellings = tokenize(piece.read_bytes(), pretokenized=pretokenized)
    words = [fold(spelling, keep_case=keep_case) for spelling in spellings]
    write_array(piece.with_suffix(".tokens"), ids)
    with replacing(piece.with_suffix(".words"), durable=False) as draft:
        draft.write_text(json.dumps(words))
    return "\n".join(words), np.bincount(ids - LINE_END)[1:]


def _positions(words: str) -> dict[str, int]:
    return {word: position for position, word in enumerate(words.split("\n"))}


def _renumber(piece: Path, vocabulary: Mapping[str, int], window: int) -> np.ndarray:
    """Write the piece in the numbers of the vocabulary, and return its share of the row sums."""
    words = json.loads(piece.with_suffix(".words").read_text())
    numbers = np.array([*(vocabulary.get(word, UNKNOWN) for word in words), LINE_END], np.int32)
    renumbered = numbers[map_array(piece.with_suffix(".tokens"))]
    write_array(piece.with_suffix(".numbers"), renumbered)
    return row_totals(renumbered, len(vocabulary), window)


def _count_band(
    rows: slice, pieces: list[Path], weighting: Weighting, window: int, folder: Path, offset: int
) -> list[tuple[Part, np.ndarray]]:
    """Store the same rows of ``X`` and of its transpose, whose counts are equal."""
    # Copied, since Numba would compile the kernel again for a read-only array.
    texts = (np.array(map_array(piece.with_suffix(".numbers"))) for piece in pieces)
    counts = _sum(cooccurrences(text, rows, len(weighting.totals), window) for text in texts)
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
