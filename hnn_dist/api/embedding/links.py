"""Read translation data: word lists, weighted tables, and parallel text with or without links.

Everything is read in its own spellings, before any corpus is counted, so that a bad file stops the
run at once. :meth:`Translations.links` later finds those spellings in the vocabularies.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from hnn_dist.errors import InputError
from hnn_dist.formats.io.text import read_blocks
from hnn_dist.formats.tables.dictionary import SWAP_RATIO
from hnn_dist.formats.tables.vocabulary import Vocabulary
from hnn_dist.kernels.links import Sentences
from hnn_dist.kernels.tokens import LINE_END, fold, tokenize
from hnn_dist.notes import collecting, excerpt, note
from hnn_dist.operators.text.aligner import LONGEST_SENTENCE, count_links, is_alignable
from hnn_dist.runtime.executor import Runtime
from hnn_dist.tilsa.dictionaries import Links
from hnn_dist.tilsa.settings import CountingOptions

_SEPARATOR = "|||"
_LINK = re.compile(r"(\d{1,9})[-?p](\d{1,9})")  # "?" and "p" mark the possible links of gold files


@dataclass(frozen=True)
class Translations:
    """Weights between the spellings of two languages. ``name`` says where they came from."""

    name: str
    languages: tuple[str, str]
    spellings: tuple[Sequence[str], Sequence[str]]
    weights: sparse.csr_array

    def links(self, vocabularies: Mapping[str, Vocabulary]) -> Links:
        """Keep the pairs whose words are in the vocabularies. Refuse a useless or swapped table."""
        source, target = self.languages
        left, right = self._selectors(vocabularies[source], vocabularies[target])
        found = self._count(left, right)
        if SWAP_RATIO * found < self.weights.nnz:
            swapped = self._count(*self._selectors(vocabularies[target], vocabularies[source]))
            if swapped > SWAP_RATIO * found + min(found, 2):
                raise InputError(
                    f"the sides of {self.name} look swapped: {found:,} of its pairs are in the "
                    f"corpora as {source}-{target}, and {swapped:,} as {target}-{source}. "
                    f"Give it as {target}-{source}"
                )
        if not found:
            raise InputError(
                f"{self.name} has no pair of words from the vocabularies of {source} and {target}: "
                "check the languages, --min-count and --max-words"
            )
        if found < self.weights.nnz:
            kind = "translation pairs with a word outside the vocabulary were left out"
            note(kind, self.name, self.weights.nnz - found)
        return Links(source, target, sparse.csr_array(left.T @ self.weights @ right))

    def _selectors(self, *vocabularies: Vocabulary) -> list[sparse.csr_array]:
        """Return, for each side, the 0/1 matrix from spellings to words."""
        selectors = []
        for spellings, vocabulary in zip(self.spellings, vocabularies, strict=True):
            found = [vocabulary.find(spelling) for spelling in spellings]
            words = [word for word in found if word is not None]
            starts = np.cumsum([0, *(word is not None for word in found)])
            shape = (len(spellings), len(vocabulary.words))
            selectors.append(sparse.csr_array((np.ones(len(words)), words, starts), shape))
        return selectors

    def _count(self, left: sparse.csr_array, right: sparse.csr_array) -> int:
        return int(left.sum(axis=1) @ (self.weights != 0) @ right.sum(axis=1))


class Text(NamedTuple):
    """The lines of a file, as numbers of ``spellings``."""

    lines: Sentences
    spellings: list[str]


@dataclass(frozen=True)
class Bitext:
    """Parallel text that is still to be aligned."""

    name: str
    languages: tuple[str, str]
    source: Text
    target: Text

    def align(self, runtime: Runtime) -> Translations:
        """Return how often the aligner links each pair of words."""
        source, target = self.source, self.target
        unusable = np.flatnonzero(~(is_alignable(source.lines) & is_alignable(target.lines)))
        if len(unusable):
            kind = f"parallel lines with no words, or over {LONGEST_SENTENCE}, were not aligned"
            note(kind, f"{self.name}, line {unusable[0] + 1}", len(unusable))
        shape = (len(source.spellings), len(target.spellings))
        counts = count_links(runtime, source.lines, target.lines, shape)
        return Translations(self.name, self.languages, (source.spellings, target.spellings), counts)


def translations_of(
    name: str, languages: tuple[str, str], pairs: Iterable[Sequence[Any]]
) -> Translations:
    """Make a table of ``(word, translation)`` or ``(word, translation, weight)`` entries.

    A pair that a plain list repeats counts once. Weights of a repeated pair add up.
    """
    sources: dict[str, int] = {}
    targets: dict[str, int] = {}
    entries = []
    for pair in pairs:
        source, target, weight = _entry(name, pair)
        row = sources.setdefault(source, len(sources))
        entries.append((weight, row, targets.setdefault(target, len(targets))))
    if not entries:
        raise InputError(f"{name} is empty: a dictionary needs pairs of words")
    values, *where = zip(*entries, strict=True)
    weights = sparse.csr_array((values, where))
    if set(values) == {1.0}:
        weights.data[:] = 1
    weights.eliminate_zeros()
    return Translations(name, languages, (list(sources), list(targets)), weights)


def _entry(name: str, pair: Sequence[Any]) -> tuple[str, str, float]:
    match pair:
        case (str(source), str(target)):
            return source, target, 1.0
        case (str(source), str(target), int() | float() | np.number() as weight):
            if 0 <= weight < np.inf:
                return source, target, float(weight)
            raise InputError(
                f"{name} gives {excerpt(f'{source} {target}')} the weight {weight}: weights must "
                "be counts or probabilities, 0 or more, not their logarithms"
            )
    raise InputError(f"{name} holds {pair!r}: an entry is two words, and perhaps a weight")


def read_parallel(
    paths: Sequence[Path], languages: tuple[str, str], options: CountingOptions
) -> Translations | Bitext:
    """Read two files of text, or one with lines ``source ||| target``, then any file of links."""
    with collecting(quiet=True):
        joint = _SEPARATOR in next(read_blocks(paths[0]), "").partition("\n")[0]
    texts, links = paths[: 2 - joint], paths[2 - joint :]
    if len(texts) + joint < 2 or len(links) > 1:
        raise InputError(
            f"{paths[0]}: parallel text is two files, or one whose lines are 'source ||| target', "
            "and may be followed by one file of alignments"
        )
    sides = [_side(texts[0], side) if joint else read_blocks(texts[side]) for side in (0, 1)]
    # Alignments count the tokens between spaces, whatever the corpora's tokens are.
    source, target = (_read_text(side, options, spaced=bool(links)) for side in sides)
    _require_equal_lines((texts[0], source), (texts[-1], target))
    name = " and ".join(map(str, texts))
    if not (source.spellings and target.spellings):
        raise InputError(f"{texts[-bool(source.spellings)]} has no words: check the path")
    if not links:
        return Bitext(name, languages, source, target)
    pharaoh = _number_tokens(read_blocks(links[0]), pretokenized=True)
    _require_equal_lines((texts[0], source), (links[0], pharaoh))
    counts = _count_pharaoh(links[0], pharaoh, source, target)
    return Translations(name, languages, (source.spellings, target.spellings), counts)


def _side(path: Path, side: int) -> Iterable[str]:
    number = 0
    for block in read_blocks(path):
        halves = [line.split(_SEPARATOR) for line in block[:-1].split("\n")]
        for offset, parts in enumerate(halves, number + 1):
            if len(parts) != 2 and "".join(parts).strip():
                raise InputError(f"{path}, line {offset}: a line must be 'source ||| target'")
        number += len(halves)
        yield "".join(parts[-side] + "\n" for parts in halves)


def _read_text(blocks: Iterable[str], options: CountingOptions, *, spaced: bool) -> Text:
    lines, spellings = _number_tokens(blocks, pretokenized=spaced or options.pretokenized)
    if spaced and not options.pretokenized:
        spellings = [_without_punctuation(spelling) for spelling in spellings]
    numbers: dict[str, int] = {}
    words = [fold(spelling, keep_case=options.keep_case) for spelling in spellings]
    renumber = np.array([numbers.setdefault(word, len(numbers)) for word in words], np.int32)
    return Text(Sentences(renumber[lines.words], lines.starts), list(numbers))


def _number_tokens(blocks: Iterable[str], *, pretokenized: bool) -> Text:
    numbers: dict[str, int] = {}
    pieces = [np.empty(0, np.int32)]
    for block in blocks:
        ids, spellings = tokenize(block.encode(), pretokenized=pretokenized)
        known = [numbers.setdefault(spelling, len(numbers)) for spelling in spellings]
        pieces.append(np.array([*known, LINE_END], np.int32)[ids])
    ids = np.concatenate(pieces)
    ends = np.flatnonzero(ids == LINE_END)
    starts = np.concatenate([[0], ends - np.arange(len(ends))])
    return Text(Sentences(ids[ids != LINE_END], starts), list(numbers))


def _without_punctuation(token: str) -> str:
    inside = [i for i, letter in enumerate(token) if unicodedata.category(letter)[0] in "LMN"]
    return token[inside[0] : inside[-1] + 1] if inside else token


def _require_equal_lines(*files: tuple[Path, Text]) -> None:
    (short, fewer), (long, more) = sorted(
        ((path, len(text.lines.starts) - 1) for path, text in files), key=lambda each: each[1]
    )
    if fewer != more:
        raise InputError(
            f"{short} has {fewer:,} lines and {long} has {more:,}, so line {fewer + 1} has no "
            "partner: parallel files need one line for each pair of sentences"
        )


def _count_pharaoh(path: Path, links: Text, source: Text, target: Text) -> sparse.csr_array:
    """Count the pairs of words that links such as ``0-2`` join."""
    ids = links.lines.words
    lines = np.repeat(np.arange(len(links.lines.starts) - 1), np.diff(links.lines.starts))

    def refuse(wrong: np.ndarray, reason: str) -> InputError:
        first = wrong.argmax()
        link = excerpt(links.spellings[ids[first]])
        return InputError(f"{path}, line {lines[first] + 1}: {link} {reason}")

    matches = [_LINK.fullmatch(spelling) for spelling in links.spellings]
    parsed = [(int(match[1]), int(match[2])) if match else (-1, -1) for match in matches]
    positions = np.array(parsed, np.int32).reshape(-1, 2)[ids]
    if (positions < 0).any():
        raise refuse(positions[:, 0] < 0, "is not a link: Pharaoh alignments look like 0-0 1-2")
    words = []
    for position, text, side in zip(
        positions.T, (source, target), ("first", "second"), strict=True
    ):
        lengths = np.diff(text.lines.starts)[lines]
        if (beyond := position >= lengths).any():
            raise refuse(
                beyond,
                f"is out of range: the {side} sentence has {lengths[beyond.argmax()]} tokens. "
                "Links count from 0, over the tokens between spaces, source first",
            )
        words.append(text.lines.words[text.lines.starts[lines] + position])
    shape = (len(source.spellings), len(target.spellings))
    return sparse.csr_array((np.ones(len(ids)), words), shape)
