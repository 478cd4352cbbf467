"""Count corpora on the workers: the vocabularies, and the stored rows of ``X`` and its transpose.

Text is tokenised a piece at a time and kept on disk as four bytes a token. Each task then builds
one band of rows from all the pieces, so partial counts never cross the network and memory holds
one band and a few pieces, whatever the size of the corpus.

With no shared disk the tokens stay in the workers' memory, from which Dask spills them, and the
driver stores the bands.
"""

import logging
import math
import operator
import shutil
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import count, pairwise, repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from hnn_dist import progress
from hnn_dist.cluster.runtime import Remote, Runtime, is_for_workers, is_shared
from hnn_dist.data_warnings import collecting
from hnn_dist.embedding.settings import CountingOptions
from hnn_dist.embedding.svd.sharded import balanced_bounds
from hnn_dist.embedding.text.tokens import Source, Tokenizer, open_source
from hnn_dist.errors import InputError
from hnn_dist.io.corpus import PIECE_BYTES, NotPlain, split_corpus, write_pieces
from hnn_dist.io.npy import map_array, write_array
from hnn_dist.io.stored.matrices import PARTS_FOLDER, Part, StoredMatrix
from hnn_dist.kernels.counting import UNKNOWN, cooccurrences, row_totals
from hnn_dist.kernels.tiles import slices
from hnn_dist.kernels.tokens import LINE_END
from hnn_dist.kernels.weighting import Weighting

log = logging.getLogger("hnn_dist")

_BYTES_AN_ENTRY = 32
"""Peak memory for a non-zero: counts, their sum with the next piece's, and two weighted copies."""

_MAX_BAND_BYTES = 2 << 30

_PAIRS_AN_ENTRY = 30
"""Weighting and storing a non-zero take as long as counting so many pairs of tokens."""

_MAX_PIECES_JOINED = 8
"""Pieces are counted as one text, since adding up their counts costs more than counting."""


_Kept = np.ndarray | Path
"""An array between two tasks: its file on a shared disk, or else itself."""

_Stored = list[tuple[Part, np.ndarray]]


class _Tokens(NamedTuple):
    words: _Kept
    ids: _Kept


class _Positions(dict[str, int]):
    """The row of each word. Dask would send a plain dict item by item, which takes seconds."""


@dataclass(frozen=True)
class Language:
    """A vocabulary, one word a line, most frequent first. ``tokens`` counts rarer words too."""

    name: str
    lines: str
    frequencies: np.ndarray
    tokens: int

    @cached_property
    def words(self) -> list[str]:
        return self.lines.split("\n")


@dataclass(frozen=True)
class Counted:
    """The languages in order, and ``X`` and its transpose with one diagonal block for each."""

    languages: tuple[Language, ...]
    rows: StoredMatrix
    columns: StoredMatrix

    @property
    def words(self) -> dict[str, list[str]]:
        return {language.name: language.words for language in self.languages}

    @property
    def sizes(self) -> dict[str, int]:
        return {language.name: len(language.frequencies) for language in self.languages}


def count_corpora(
    runtime: Runtime,
    sources: Sequence[Source],
    options: CountingOptions,
    folder: Path,
    on_vocabulary: Callable[[int], None] = lambda size: None,
) -> Counted:
    """Count text into ``folder``, through the driver if the workers do not share it.

    ``on_vocabulary`` is called with the number of words before any pair is counted, and may raise.
    """
    text = folder.absolute() / "text"
    text.mkdir(parents=True, exist_ok=True)
    try:
        shared = is_shared(runtime, text)
        pieces: dict[str, list[Remote]] = defaultdict(list)
        homes = count()
        for number, source in enumerate(sources):
            stem = text / str(number)
            pieces[source.language] += _tokenize(
                runtime.on_cores(), source, options, stem, shared, homes
            )
        counts = _count_words(runtime, pieces)
        languages = tuple(
            _choose_words(language, counts.pop(language), sources, options) for language in pieces
        )
        on_vocabulary(sum(len(each.frequencies) for each in languages))
        rows, columns = _count_cooccurrences(
            runtime, languages, pieces, options, text.with_name(PARTS_FOLDER), shared
        )
    finally:
        shutil.rmtree(text, ignore_errors=True)
    _require_entries(languages, rows, sources)
    return Counted(languages, rows, columns)


def warm_up(runtime: Runtime) -> None:
    """Have every worker compile the kernels of counting, or load them from its cache."""
    runtime.wait(runtime.map(_compile, [b"word\n"] * runtime.workers))


def _tokenize(
    runtime: Runtime,
    source: Source,
    options: CountingOptions,
    stem: Path,
    shared: bool,
    homes: Iterator[int],
) -> list[Remote]:
    """Start a task for each piece of a source. Workers read a URL; the driver cuts up the rest."""
    blocks, tokenizer = open_source(source, options)

    def start(read: Callable[[], str | bytes]) -> Remote:
        home = next(homes)
        kept = stem.with_name(f"piece{home}") if shared else None
        return runtime.submit(_tokenize_piece, read, kept, tokenizer, home=home)

    if source.path and is_for_workers(runtime, source.path):
        try:
            with collecting(quiet=True):  # The first block has given the same warnings.
                pieces = [start(read) for read in split_corpus(source.path, source.language)]
            runtime.wait(pieces, "tokenising")
            if pieces:
                return pieces
        except NotPlain:
            log.info("the driver reads %s, which is not all plain UTF-8", source.name)
    pieces, max_queued = [], 2 * runtime.slots
    for file in write_pieces(blocks, stem):
        pieces.append(start(file.read_bytes if shared else partial(bytes, file.read_bytes())))
        if not shared:
            file.unlink()
            runtime.wait(pieces[-max_queued - 1 : -max_queued])  # bounds the text in flight
    if not pieces:
        raise InputError(f"{source.name} is empty: a corpus needs text, a sentence on each line")
    return pieces


def _tokenize_piece(
    read: Callable[[], str | bytes], stem: Path | None, tokenizer: Tokenizer
) -> _Tokens:
    """Tokenise whole lines, into files named after ``stem`` if there is one."""
    ids, words = tokenizer.tokenize(read() or "\n")
    text = np.frombuffer(("\n".join(words) + "\n").encode(), np.uint8)
    return _Tokens(_keep(text, stem, ".words"), _keep(ids, stem, ".tokens"))


def _count_words(
    runtime: Runtime, pieces: Mapping[str, Sequence[Remote]]
) -> dict[str, Counter[str]]:
    """Return how often each word occurs in each language's tokenised pieces."""
    counts: dict[str, Counter[str]] = {language: Counter() for language in pieces}
    owners = [language for language, some in pieces.items() for _ in some]
    every = [piece for language in pieces for piece in pieces[language]]
    found = runtime.on_cores().stream(_frequencies, every, label="tokenising")
    for language, (words, frequencies) in zip(owners, found, strict=True):
        tally = counts[language]
        for word, frequency in zip(words.split("\n"), frequencies.tolist(), strict=False):
            tally[word] = tally.get(word, 0) + frequency
    return counts


def _choose_words(
    language: str, counts: Counter[str], sources: Sequence[Source], options: CountingOptions
) -> Language:
    frequent = sorted(word for word, times in counts.items() if times >= options.min_count)
    if not frequent:
        cause = (
            f"has no word that occurs {options.min_count} times: lower --min-count, or add text"
            if counts
            else "is empty of words: a corpus needs text, a sentence on each line"
        )
        raise InputError(f"{_names(language, sources)} {cause}")
    words = sorted(frequent, key=counts.__getitem__, reverse=True)[: options.max_words]
    frequencies = np.array([counts[word] for word in words], np.int64)
    log.info("%s: %s tokens, %s words kept", language, f"{counts.total():,}", f"{len(words):,}")
    return Language(language, "\n".join(words), frequencies, counts.total())


def _count_cooccurrences(
    runtime: Runtime,
    languages: Sequence[Language],
    pieces: dict[str, list[Remote]],
    options: CountingOptions,
    folder: Path,
    shared: bool,
) -> tuple[StoredMatrix, StoredMatrix]:
    """Store ``X`` and ``X.T``, with one diagonal block a language, in a folder that may be shared.

    It empties ``pieces``, since the workers keep whatever the driver refers to.
    """
    folder.mkdir(parents=True, exist_ok=True)
    runtime, offset, window = runtime.on_cores(), 0, options.window
    # All languages are numbered before any is counted, so no worker waits for the totals of one.
    numbered = [_number(runtime, each, pieces.pop(each.name), window) for each in languages]
    summed = deque((texts, runtime.reduce(np.add, terms)) for texts, terms in numbered)
    del numbered
    joined = min(max(_pieces_that_fit(runtime) // 4, 1), _MAX_PIECES_JOINED)
    started: deque[tuple[Remote, Callable[[Any], _Stored]]] = deque()
    for language in languages:
        size, (texts, totals) = len(language.frequencies), summed.popleft()
        tally = partial(_count, size=size, window=window, joined=joined)
        weighting = Weighting(options.weighting, options.smoothing, totals)
        store = partial(_store_band, weighting, folder, offset)
        bands = _bands(language.frequencies, window, runtime)
        if shared:
            tasks = runtime.map(_count_and_store, bands, texts, runtime.share((tally, store)))
            started += [(task, list) for task in tasks]
        else:
            tasks = _count_in_chains(runtime, bands, texts, tally)
            started += zip(tasks, (partial(store, band) for band in bands), strict=True)
        del texts, tasks
        offset += size
    stored = []
    with progress.track("counting", len(started)) as advance:
        while started:
            task, finish = started.popleft()
            stored.append(finish(*runtime.gather([task])))
            advance(1)
    rows, columns = zip(*stored, strict=True)
    return _stored(rows), _stored(columns)


def _number(
    runtime: Runtime, language: Language, pieces: list[Remote], window: int
) -> tuple[list[Remote], list[Remote]]:
    """Start renumbering a language's pieces. Return them, and each one's sums of the rows."""
    vocabulary = runtime.submit(_positions, runtime.share(language.lines))
    texts = runtime.map(_renumber, pieces, vocabulary)
    return texts, runtime.map(_row_totals, texts, len(language.frequencies), window)


def _pieces_that_fit(runtime: Runtime) -> int:
    return max(runtime.memory // runtime.threads // (4 * PIECE_BYTES), 1)


def _count_in_chains(
    runtime: Runtime, bands: list[slice], texts: list[Remote], tally: Callable[..., Any]
) -> list[Remote]:
    """Count each band in a chain of tasks, each of which takes as many texts as fit in memory."""
    step = _pieces_that_fit(runtime)
    sums: list[Any] = [None] * len(bands)
    for start in range(0, len(texts), step):
        sums = runtime.starmap(tally, zip(bands, sums, strict=True), texts[start : start + step])
    return sums


def _bands(frequencies: np.ndarray, window: int, runtime: Runtime) -> list[slice]:
    """Cut the rows so that every core has a band, and the bands in progress fit in memory."""
    pairs = 2 * window * frequencies
    max_entries = np.minimum(pairs, len(frequencies))
    room = min(runtime.memory / runtime.threads, _MAX_BAND_BYTES) / _BYTES_AN_ENTRY
    costs = pairs + _PAIRS_AN_ENTRY * _expected_entries(pairs, frequencies)
    bounds = {
        *balanced_bounds(costs, runtime.slots),
        *balanced_bounds(max_entries, min(math.ceil(max_entries.sum() / room), 4096)),
    }
    return [slice(start, stop) for start, stop in pairwise(sorted(bounds))]


def _expected_entries(pairs: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Return how many distinct words there are among so many, drawn by their frequencies."""
    distinct, words = np.unique(frequencies, return_counts=True)
    draws = np.geomspace(1, pairs.max(), 64)
    return np.interp(
        pairs, draws, -np.expm1(-np.outer(draws, distinct / frequencies.sum())) @ words
    )


def _stored(bands: Sequence[tuple[Part, np.ndarray]]) -> StoredMatrix:
    sizes = np.concatenate([sizes for _, sizes in bands]).astype(np.int64)
    return StoredMatrix(tuple(part for part, _ in bands), sizes, len(sizes))


def _compile(line: bytes) -> None:
    words, _ = Tokenizer().split(line)
    counts = cooccurrences(words, slice(0, 1), 1, 1)
    Weighting("ppmi", 1.0, row_totals(words, 1, 1)).apply(counts, 0, transpose=False)


def _keep(array: np.ndarray, stem: Path | None, suffix: str) -> _Kept:
    if stem is None:
        return array
    write_array(path := stem.with_suffix(suffix), array)
    return path


def _load(*kept: _Kept) -> np.ndarray:
    # Even one is copied, since Numba would compile a kernel again for a read-only array.
    return np.concatenate([map_array(each) if isinstance(each, Path) else each for each in kept])


def _frequencies(piece: _Tokens) -> tuple[str, np.ndarray]:
    """Return the piece's words, as one string that is quick to send, and their frequencies."""
    return _load(piece.words).tobytes().decode(), np.bincount(_load(piece.ids) - LINE_END)[1:]


def _positions(words: str) -> _Positions:
    return _Positions(zip(words.split("\n"), count()))


def _renumber(piece: _Tokens, vocabulary: Mapping[str, int]) -> _Kept:
    """Return the piece's tokens as positions in the vocabulary."""
    words = _load(piece.words).tobytes().decode().split("\n")
    numbers = np.array([*map(vocabulary.get, words, repeat(UNKNOWN)), LINE_END], np.int32)
    stem = piece.ids if isinstance(piece.ids, Path) else None
    return _keep(numbers[_load(piece.ids)], stem, ".numbers")


def _row_totals(text: _Kept, size: int, window: int) -> np.ndarray:
    return row_totals(_load(text), size, window)


def _count(
    rows: slice,
    earlier: sparse.csr_array | None,
    texts: list[_Kept],
    *,
    size: int,
    window: int,
    joined: int,
) -> sparse.csr_array:
    groups = (texts[some] for some in slices(len(texts), joined))
    counts = _sum(cooccurrences(_load(*group), rows, size, window) for group in groups)
    return counts if earlier is None else earlier + counts


def _count_and_store(rows: slice, texts: list[_Kept], steps: tuple[Callable, Callable]) -> _Stored:
    tally, store = steps
    return store(rows, tally(rows, None, texts))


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


def _require_entries(
    languages: Sequence[Language], rows: StoredMatrix, sources: Sequence[Source]
) -> None:
    ends = np.cumsum([len(language.frequencies) for language in languages])
    for language, sizes in zip(languages, np.split(rows.row_sizes, ends), strict=False):
        if not sizes.any():
            raise InputError(
                f"{_names(language.name, sources)} gives no word a context with any weight: a "
                "line must hold a sentence, with spaces between its words"
            )


def _names(language: str, sources: Sequence[Source]) -> str:
    return " with ".join(source.name for source in sources if source.language == language)
