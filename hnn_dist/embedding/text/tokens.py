"""Turn text into words. Counting, parallel text, encoding and dry runs all use this tokeniser."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple, Self

import numpy as np

from hnn_dist.data_warnings import warn_about_data
from hnn_dist.embedding.settings import CountingOptions
from hnn_dist.errors import InputError
from hnn_dist.io.corpus import is_unsegmented
from hnn_dist.kernels import tokens as kernels
from hnn_dist.locations import Location


class Source(NamedTuple):
    """Some text in one language: blocks of whole lines, a name for messages, and any file."""

    language: str
    name: str
    blocks: Iterable[str]
    path: Location | None = None


@dataclass(frozen=True)
class Tokenizer:
    """The rules for cutting text into tokens and normalising them.

    Attributes
    ----------
    pretokenized : bool
        Split only at spaces. Otherwise a token is a run of letters and digits.
    keep_case : bool
    turkic : bool
        Lower ``I`` to a dotless i.
    controls : bool
        In pretokenized text, keep control characters in their tokens, as word aligners do.
    """

    pretokenized: bool = False
    keep_case: bool = False
    turkic: bool = False
    controls: bool = False

    @classmethod
    def for_text(cls, sample: str, language: str, options: CountingOptions) -> Self:
        """Return the tokeniser of the options, with the case rules that a sample calls for."""
        turkic = not options.keep_case and kernels.is_turkic(sample, language)
        return cls(options.pretokenized, options.keep_case, turkic)

    def split(self, lines: str | bytes) -> tuple[np.ndarray, list[str]]:
        """Return ``ids`` and the distinct spellings that they index, not yet normalised.

        Each line, as text or UTF-8, ends in a line feed, whose id is ``LINE_END``.
        """
        if self.turkic:
            lines = kernels.with_turkish_case(lines if isinstance(lines, str) else lines.decode())
        data = lines.encode(errors="replace") if isinstance(lines, str) else lines
        return kernels.tokenize(data, pretokenized=self.pretokenized, controls=self.controls)

    def normalize(self, spellings: Iterable[str]) -> list[str]:
        """Return the word of each spelling: in NFC, and in lower case unless that is kept."""
        return [kernels.fold(each, keep_case=self.keep_case) for each in spellings]

    def tokenize(self, lines: str | bytes) -> tuple[np.ndarray, list[str]]:
        """Like :meth:`split`, with normalised words. A word appears once for each spelling."""
        ids, spellings = self.split(lines)
        return ids, self.normalize(spellings)


def open_source(source: Source, options: CountingOptions) -> tuple[Iterator[str], Tokenizer]:
    """Return a source's blocks and its tokeniser. Refuse it if the first block is unsegmented."""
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
    return chain(first, blocks), Tokenizer.for_text(sample, source.language, options)


def distinct(words: Iterable[str]) -> tuple[np.ndarray, list[str]]:
    """Return each word's position among the distinct ones, and those in order of appearance."""
    numbers: dict[str, int] = {}
    positions = np.array([numbers.setdefault(word, len(numbers)) for word in words], np.int32)
    return positions, list(numbers)
