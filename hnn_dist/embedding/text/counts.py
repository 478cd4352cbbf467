"""From corpora to vocabularies and the stored matrix ``X``."""

import logging
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, count, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hnn_dist.cluster.executor import Remote, Runtime
from hnn_dist.cluster.reach import is_for_workers, is_shared
from hnn_dist.data_warnings import collecting, warn_about_data
from hnn_dist.embedding.settings import CountingOptions
from hnn_dist.embedding.text.cooccurrence import (
    Corpus,
    count_cooccurrences,
    count_words,
    tokenize_piece,
)
from hnn_dist.errors import InputError
from hnn_dist.io.corpus import write_pieces
from hnn_dist.io.sentences import NotPlain, is_unsegmented, split_corpus
from hnn_dist.io.stored.matrices import PARTS_FOLDER, StoredMatrix
from hnn_dist.kernels.tokens import is_turkic, with_turkish_case
from hnn_dist.locations import Location

log = logging.getLogger("hnn_dist")


class Source(NamedTuple):
    """Some text in one language: blocks of whole lines, a name for messages, and any file."""

    language: str
    name: str
    blocks: Iterable[str]
    path: Location | None = None


@dataclass(frozen=True)
class Language:
    """A vocabulary, most frequent word first. ``tokens`` counts the rarer words too."""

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

    ``on_vocabulary`` hears the number of words before any pair is counted, and may refuse it.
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
        counts = count_words(runtime, pieces)
        languages = tuple(
            _choose_words(language, counts.pop(language), sources, options) for language in pieces
        )
        on_vocabulary(sum(len(each.frequencies) for each in languages))
        rows, columns = count_cooccurrences(
            runtime,
            [Corpus(pieces[each.name], each.words, each.frequencies) for each in languages],
            text.with_name(PARTS_FOLDER),
            shared=shared,
            window=options.window,
            scheme=options.weighting,
            smoothing=options.smoothing,
        )
    finally:
        shutil.rmtree(text, ignore_errors=True)
    _require_entries(languages, rows, sources)
    return Counted(languages, rows, columns)


def as_counted(source: Source, options: CountingOptions) -> Iterator[str]:
    """Yield text ready to be cut into words, or refuse it if that would not find its words."""
    blocks, turkic = _looked_at(source, options)
    return map(with_turkish_case, blocks) if turkic else blocks


def _looked_at(source: Source, options: CountingOptions) -> tuple[Iterator[str], bool]:
    """Judge a source by its first block. Return all blocks, and whether case is as in Turkish."""
    blocks = iter(source.blocks)
    first = list(islice(blocks, 1))
    if is_unsegmented(sample := "".join(first)):
        if not options.pretokenized:
            raise InputError(
                f"{source.name} has no spaces between its words, so phrases would be counted: "
                "segment it, and pass --pretokenized"
            )
        warn_about_data(
            "text that is said to be tokenised seems to have phrases for words", source.name
        )
    return chain(first, blocks), not options.keep_case and is_turkic(sample, source.language)


def _tokenize(
    runtime: Runtime,
    source: Source,
    options: CountingOptions,
    stem: Path,
    shared: bool,
    homes: Iterator[int],
) -> list[Remote]:
    """Start tokenising a source, whose pieces the workers read, or the driver writes or sends."""
    blocks, turkic = _looked_at(source, options)

    def start(read: Callable[[], bytes]) -> Remote:
        rules, home = (options.pretokenized, options.keep_case), next(homes)
        kept = stem.with_name(f"piece{home}") if shared else None
        return runtime.submit(tokenize_piece, read, kept, *rules, home=home)

    if source.path and is_for_workers(runtime, source.path):
        try:
            with collecting(quiet=True):  # The first block has given the same warnings.
                pieces = [start(partial(_encoded, r, turkic)) for r in split_corpus(source.path)]
            runtime.wait(pieces, "tokenising")
            if pieces:
                return pieces
        except NotPlain:
            log.info("the driver reads %s, which is not all plain UTF-8", source.name)
    pieces = []
    for file in write_pieces(map(with_turkish_case, blocks) if turkic else blocks, stem):
        pieces.append(start(file.read_bytes if shared else partial(bytes, file.read_bytes())))
        if not shared:
            file.unlink()
            runtime.wait(
                pieces[-2 * runtime.slots - 1 : -2 * runtime.slots]
            )  # or all would queue here
    if not pieces:
        raise InputError(f"{source.name} is empty: a corpus needs text, a sentence on each line")
    return pieces


def _encoded(read: Callable[[], str], turkic: bool) -> bytes:
    return (with_turkish_case(read()) if turkic else read()).encode(errors="replace")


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
