"""Count the word alignments of parallel text: those in a Pharaoh file, or those found here.

The aligner is IBM model 2 with a prior that favours the diagonal (Dyer et al., 2013). The two
directions are trained for agreement (Liang et al., 2006), which stops a rare word from collecting
the whole sentence.
"""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from hnn_dist import progress
from hnn_dist.cluster.runtime import Runtime
from hnn_dist.data_warnings import excerpt, warn_about_data
from hnn_dist.embedding.dictionaries import Translations
from hnn_dist.embedding.settings import CountingOptions
from hnn_dist.embedding.svd.sharded import balanced_bounds
from hnn_dist.embedding.text.tokens import Source, Tokenizer, distinct, open_source
from hnn_dist.errors import InputError
from hnn_dist.io.corpus import open_parallel
from hnn_dist.kernels.links import Sentences, expected_links, find_pairs
from hnn_dist.kernels.tokens import LINE_END
from hnn_dist.locations import Location

ITERATIONS = 5
LONGEST_SENTENCE = 250
"""Longer sentences are left out. They are slow to align, and seldom single sentences."""

_CELLS_A_TASK = 1 << 26
_FLOOR = 1e-12
_LINK = re.compile(r"(\d{1,9})[-?p](\d{1,9})")  # "?" and "p" mark the possible links of gold files


class Text(NamedTuple):
    """The lines of a file, as positions in ``spellings``."""

    name: str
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
        unusable = np.flatnonzero(~(_is_alignable(source.lines) & _is_alignable(target.lines)))
        if len(unusable):
            kind = f"parallel lines with no words, or over {LONGEST_SENTENCE}, were not aligned"
            warn_about_data(kind, f"{self.name}, line {unusable[0] + 1}", len(unusable))
        shape = (len(source.spellings), len(target.spellings))
        counts = count_links(runtime, source.lines, target.lines, shape)
        return Translations(self.name, self.languages, (source.spellings, target.spellings), counts)


def read_parallel(
    paths: Sequence[Location], languages: tuple[str, str], options: CountingOptions
) -> Translations | Bitext:
    """Read two files of text, or one with both sides, and then any file of links."""
    *sides, links = open_parallel(paths)
    texts = []
    for language, (path, blocks) in zip(languages, sides, strict=True):
        blocks, tokenizer = open_source(Source(language, str(path), blocks), options)
        if links:  # They count the tokens between spaces, however the corpora are tokenised.
            tokenizer = replace(tokenizer, pretokenized=True, controls=True)
        texts.append(_number_tokens(path, blocks, tokenizer))
    source, target = texts
    _require_equal_lines(source, target)
    name = " and ".join(dict.fromkeys([source.name, target.name]))
    if not links:
        return Bitext(name, languages, _as_words(source, options), _as_words(target, options))
    pharaoh = _number_tokens(*links, Tokenizer(pretokenized=True))
    _require_equal_lines(source, pharaoh)
    linked = _linked(pharaoh, source, target)
    source, target = (_as_words(text, options, spaced=True) for text in linked)
    where = source.lines.words, target.lines.words
    shape = (len(source.spellings), len(target.spellings))
    counts = sparse.csr_array((np.ones(len(where[0])), where), shape)
    return Translations(name, languages, (source.spellings, target.spellings), counts)


def _as_words(text: Text, options: CountingOptions, *, spaced: bool = False) -> Text:
    """Merge the spellings of each word. Tokens that were ``spaced`` lose outer punctuation."""
    name, lines, spellings = text
    if spaced and not options.pretokenized:
        spellings = [_without_punctuation(spelling) for spelling in spellings]
    renumber, words = distinct(Tokenizer(keep_case=options.keep_case).normalize(spellings))
    return Text(name, Sentences(renumber[lines.words], lines.starts), words)


def _number_tokens(path: Location, blocks: Iterable[str], tokenizer: Tokenizer) -> Text:
    numbers: dict[str, int] = {}
    pieces = [np.empty(0, np.int32)]
    for block in blocks:
        ids, spellings = tokenizer.split(block)
        known = [numbers.setdefault(spelling, len(numbers)) for spelling in spellings]
        pieces.append(np.array([*known, LINE_END], np.int32)[ids])
    if not numbers:
        raise InputError(f"{path} has no words: check the path")
    ids = np.concatenate(pieces)
    ends = np.flatnonzero(ids == LINE_END)
    starts = np.concatenate([[0], ends - np.arange(len(ends))])
    return Text(str(path), Sentences(ids[ids != LINE_END], starts), list(numbers))


def _without_punctuation(token: str) -> str:
    inside = [i for i, letter in enumerate(token) if unicodedata.category(letter)[0] in "LMN"]
    return token[inside[0] : inside[-1] + 1] if inside else token


def _require_equal_lines(*texts: Text) -> None:
    (fewer, short), (more, long) = sorted((len(each.lines.starts) - 1, each.name) for each in texts)
    if fewer != more:
        raise InputError(
            f"{short} has {fewer:,} lines and {long} has {more:,}, so line {fewer + 1} has no "
            "partner: parallel files need one line for each pair of sentences"
        )


def _linked(links: Text, source: Text, target: Text) -> Iterator[Text]:
    """Yield, for each side, one line of the tokens that links such as ``0-2`` join.

    fast_align counts the tokens between ASCII spaces, and eflomal those between any Unicode spaces.
    Lines on which the two differ are used only if the links fit just one way of counting.
    """
    ids = links.lines.words
    lines = np.repeat(np.arange(len(links.lines.starts) - 1), np.diff(links.lines.starts))

    def refuse(wrong: np.ndarray, reason: str) -> InputError:
        first = wrong.argmax()
        link = excerpt(links.spellings[ids[first]])
        return InputError(f"{links.name}, line {lines[first] + 1}: {link} {reason}")

    def beyond(texts: Sequence[Text]) -> np.ndarray:
        return positions >= np.stack([np.diff(text.lines.starts)[lines] for text in texts])

    matches = [_LINK.fullmatch(spelling) for spelling in links.spellings]
    parsed = [(int(match[1]), int(match[2])) if match else (-1, -1) for match in matches]
    positions = np.array(parsed, np.int32).reshape(-1, 2)[ids].T
    if (positions < 0).any():
        raise refuse(positions[0] < 0, "is not a link: Pharaoh alignments look like 0-0 1-2")
    finer, (odd, more) = zip(*map(_at_unicode_spaces, (source, target)), strict=True)
    fitting = [each for each in ((source, target), finer) if not beyond(each).any()]
    if not fitting:
        side = int(not (wrong := beyond([source, target]))[0].any())
        tokens = np.diff((source, target)[side].lines.starts)[lines[wrong[side].argmax()]]
        raise refuse(
            wrong[side],
            f"is out of range: the {('first', 'second')[side]} sentence has {tokens} tokens. "
            "Links count from 0, over the tokens between spaces, source first",
        )
    unsure = (odd | more)[lines] & (len(fitting) > 1)
    if unsure.any():
        cause = "a no-break space (U+00A0) or another Unicode space, which only some aligners count"
        if unsure.all():
            raise refuse(unsure, f"is for a line with {cause}: make them plain, and align again")
        example = f"{links.name}, line {lines[unsure.argmax()] + 1}"
        warn_about_data(
            f"links were left out on lines with {cause}", example, len(np.unique(lines[unsure]))
        )
    for (name, (words, starts), spellings), at in zip(fitting[0], positions, strict=True):
        chosen = words[(starts[lines] + at)[~unsure]]
        yield Text(name, Sentences(chosen, np.array([0, len(chosen)])), spellings)


def _at_unicode_spaces(text: Text) -> tuple[Text, np.ndarray]:
    """Split tokens as ``str.split`` does, and mark the lines where that changes their number."""
    parts = [spelling.split() for spelling in text.spellings]
    sizes = np.array([len(each) for each in parts])
    words, starts = text.lines
    if (sizes == 1).all():
        return text, np.zeros(len(starts) - 1, bool)
    counts = sizes[words]
    ends = np.concatenate([[0], np.cumsum(counts)])
    first_parts = (np.cumsum(sizes) - sizes)[words]
    finer = np.repeat(first_parts - ends[:-1], counts) + np.arange(ends[-1])
    changed = np.diff(np.concatenate([[0], np.cumsum(counts != 1)])[starts]) > 0
    return Text(text.name, Sentences(finer, ends[starts]), list(chain(*parts))), changed


def count_links(
    runtime: Runtime, source: Sentences, target: Sentences, shape: tuple[int, int]
) -> sparse.csr_array:
    """Return how often each source word is linked to each target word.

    ``shape`` gives the sizes of the two vocabularies. The driver holds the text and a table of the
    pairs of words that meet in a sentence. The workers hold four bytes for each pair of positions.
    """
    runtime = runtime.on_cores()
    usable = np.flatnonzero(_is_alignable(source) & _is_alignable(target))
    if not len(usable):
        return sparse.csr_array(shape)
    source, target = _select(source, usable), _select(target, usable)
    pattern = sparse.csr_array(_incidence(source, shape[0]).T @ _incidence(target, shape[1]))
    pattern.sort_indices()

    cells = np.diff(source.starts) * np.diff(target.starts)
    bounds = balanced_bounds(cells, max(runtime.slots, math.ceil(cells.sum() / _CELLS_A_TASK)))
    texts = [
        runtime.share((_select(source, np.arange(*span)), _select(target, np.arange(*span))))
        for span in pairwise(bounds)
    ]
    pieces = runtime.map(_index, texts, runtime.share((pattern.indptr, pattern.indices)))

    nulls = [_unigram(text, size) for text, size in zip((source, target), shape, strict=True)]
    translation = np.full((pattern.nnz, 2), 1 / np.array(shape[::-1]), np.float32)
    with progress.track("aligning", ITERATIONS + 1) as advance:
        for iteration in range(ITERATIONS + 1):
            model = runtime.share((translation, *nulls, iteration == ITERATIONS))
            counts = runtime.reduce(np.add, runtime.map(_expect, pieces, model))
            links = sparse.csr_array((counts, pattern.indices, pattern.indptr), shape)
            translation = _maximize(links)
            advance(1)
    links = links.astype(np.float64)
    links.eliminate_zeros()
    return links


def _is_alignable(text: Sentences) -> np.ndarray:
    """Say which sentences are neither empty nor too long."""
    lengths = np.diff(text.starts)
    return (lengths > 0) & (lengths <= LONGEST_SENTENCE)


def _select(text: Sentences, chosen: np.ndarray) -> Sentences:
    lengths = text.starts[chosen + 1] - text.starts[chosen]
    starts = np.concatenate([[0], np.cumsum(lengths)])
    positions = np.arange(starts[-1]) + np.repeat(text.starts[chosen] - starts[:-1], lengths)
    return Sentences(text.words[positions], starts)


def _incidence(text: Sentences, size: int) -> sparse.csr_array:
    parts = (np.ones(len(text.words), bool), text.words, text.starts)
    incidence = sparse.csr_array(parts, shape=(len(text.starts) - 1, size), copy=True)
    incidence.sum_duplicates()
    return incidence


def _unigram(text: Sentences, size: int) -> np.ndarray:
    return np.bincount(text.words, minlength=size) / len(text.words)


def _maximize(links: sparse.csr_array) -> np.ndarray:
    """Return P(target | source) and P(source | target) for each stored pair."""
    sources = np.repeat(links.sum(axis=1), np.diff(links.indptr))
    totals = np.stack([sources, links.sum(axis=0)[links.indices]], axis=1)
    return np.maximum(links.data[:, None] / np.maximum(totals, _FLOOR), _FLOOR)


def _index(text: tuple[Sentences, Sentences], pattern: Sequence[np.ndarray]) -> tuple[Any, ...]:
    return *text, find_pairs(*text, *pattern)


def _expect(piece: tuple[Any, ...], model: tuple[Any, ...]) -> np.ndarray:
    return expected_links(*piece, *model)
