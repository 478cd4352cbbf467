"""From corpora to vocabularies and the stored matrix ``X``."""

import logging
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hnn_dist.errors import InputError
from hnn_dist.formats.io.corpus import write_pieces
from hnn_dist.formats.io.sentences import is_unsegmented
from hnn_dist.formats.stored.matrices import PARTS_FOLDER, StoredMatrix
from hnn_dist.kernels.tokens import with_turkish_case
from hnn_dist.notes import note
from hnn_dist.operators.text.cooccurrence import Corpus, count_cooccurrences, count_words
from hnn_dist.runtime.executor import Runtime
from hnn_dist.tilsa.settings import CountingOptions

log = logging.getLogger("hnn_dist")


class Source(NamedTuple):
    """Some text in one language: blocks of whole lines, and a name for messages."""

    language: str
    name: str
    blocks: Iterable[str]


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
    """Count text into ``folder``, which the workers must be able to read and write.

    ``on_vocabulary`` hears the number of words before any pair is counted, and may refuse it.
    """
    text = folder.absolute() / "text"
    text.mkdir(parents=True, exist_ok=True)
    try:
        runtime.require_readable(text)
        pieces = _spool(sources, text, options)
        counts = count_words(
            runtime, pieces, pretokenized=options.pretokenized, keep_case=options.keep_case
        )
        languages = tuple(
            _choose_words(language, counts.pop(language), sources, options) for language in pieces
        )
        on_vocabulary(sum(len(each.frequencies) for each in languages))
        rows, columns = count_cooccurrences(
            runtime,
            [Corpus(pieces[each.name], each.words, each.frequencies) for each in languages],
            text.with_name(PARTS_FOLDER),
            window=options.window,
            scheme=options.weighting,
            smoothing=options.smoothing,
        )
    finally:
        shutil.rmtree(text, ignore_errors=True)
    _require_entries(languages, rows, sources)
    return Counted(languages, rows, columns)


def as_counted(source: Source, options: CountingOptions) -> Iterator[str]:
    """Yield text ready to be cut into words, with a warning if that will not find its words."""
    blocks = source.blocks
    if not options.keep_case:
        blocks = with_turkish_case(blocks, source.language)
    for number, block in enumerate(blocks):
        if number == 0 and is_unsegmented(block):
            kind = "text with no spaces between its words: segment it, and pass --pretokenized"
            note(kind, source.name)
        yield block


def _spool(
    sources: Sequence[Source], folder: Path, options: CountingOptions
) -> Mapping[str, list[Path]]:
    """A compressed stream cannot be read from the middle, so it is cut up for the workers."""
    pieces: dict[str, list[Path]] = {}
    for number, source in enumerate(sources):
        blocks = as_counted(source, options)
        written = list(write_pieces(blocks, folder / str(number)))
        if not written:
            raise InputError(
                f"{source.name} is empty: a corpus needs text, a sentence on each line"
            )
        pieces.setdefault(source.language, []).extend(written)
    return pieces


def _choose_words(
    language: str, counts: Counter[str], sources: Sequence[Source], options: CountingOptions
) -> Language:
    frequent = sorted(word for word, count in counts.items() if count >= options.min_count)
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
