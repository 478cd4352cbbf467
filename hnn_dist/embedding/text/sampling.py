"""The size of ``X`` and the cost of counting it, from the heads of the corpora."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hnn_dist import progress
from hnn_dist.data_warnings import collecting
from hnn_dist.embedding.inputs import InMemory
from hnn_dist.embedding.settings import CountingOptions
from hnn_dist.io.corpus import Labelled
from hnn_dist.io.sentences import read_corpus
from hnn_dist.kernels.counting import UNKNOWN, cooccurrences, row_totals
from hnn_dist.kernels.tokens import LINE_END, fold, tokenize
from hnn_dist.kernels.weighting import Weighting
from hnn_dist.locations import Location, size_of

_SAMPLE_CHARACTERS = 6 << 20  # of all languages together
_FADING = 0.03
"""How much of its exponent a power law of text loses with each factor of e in the tokens."""


class Extent(NamedTuple):
    """What one language comes to. The seconds are those of one core."""

    words: int
    nonzeros: int
    reading_seconds: float
    counting_seconds: float


def sample_corpora(
    corpora: Sequence[Labelled | InMemory], options: CountingOptions
) -> list[Extent]:
    """Count the head of each language's largest file, and extrapolate to all its files."""
    files: dict[str, list[Location]] = defaultdict(list)
    for each in corpora:
        files[each.label] += each.paths
    _count(b"word\n", options)  # compiling is no part of the rate
    return [_extent(paths, _SAMPLE_CHARACTERS // len(files), options) for paths in files.values()]


def _extent(paths: Sequence[Location], characters: int, options: CountingOptions) -> Extent:
    sizes = {path: size_of(path) for path in paths}
    largest = max(sizes, key=sizes.__getitem__)
    if not sizes[largest]:  # a pipe can be read only once
        return Extent(0, 0, 0.0, 0.0)
    started = time.process_time()
    text, share = _head(largest, characters)
    growth = sum(map(sizes.__getitem__, paths)) / (share * sizes[largest])
    read = time.process_time()
    words, nonzeros = _count(text, options)
    counted = time.process_time()
    fewer = _count(text[: text.rfind(b"\n", 0, len(text) // 4) + 1] or b"\n", options)
    words = _extended(fewer[0], words, growth)
    words = min(words, options.max_words or words)
    nonzeros = min(_extended(fewer[1], nonzeros, growth), words**2)
    return Extent(words, nonzeros, growth * (read - started), growth * (counted - read))


def _head(path: Location, characters: int) -> tuple[bytes, float]:
    """Return the first lines, and the share of the stored file that they take up."""
    blocks, label = [], f"sampling {path.name}"
    with progress.watching() as watch, collecting(quiet=True):
        for block in read_corpus(path, label):
            blocks.append(block)
            if sum(map(len, blocks)) >= characters:
                share = watch.works[-1].share if watch.works else 1.0
                break
        else:
            share = 1.0
    return "".join(blocks).encode(errors="replace"), share


def _count(text: bytes, options: CountingOptions) -> tuple[int, int]:
    """Do to some text what the workers would, and return its words and non-zeros."""
    ids, spellings = tokenize(text, pretokenized=options.pretokenized)
    numbers: dict[str, int] = {}
    folded = (fold(each, keep_case=options.keep_case) for each in spellings)
    merged = np.array([numbers.setdefault(word, len(numbers)) for word in folded], int)
    frequencies = np.bincount(merged[ids[ids != LINE_END]], minlength=len(numbers))
    frequent = int(np.count_nonzero(frequencies >= options.min_count))
    kept = np.argsort(-frequencies)[:frequent][: options.max_words]
    if not (size := len(kept)):
        return 0, 0
    places = np.full(len(numbers), UNKNOWN)
    places[kept] = np.arange(size)
    words = np.append(places[merged], LINE_END).astype(np.int32)[ids]
    totals = row_totals(words, size, options.window)
    weighting = Weighting(options.weighting, options.smoothing, totals)
    counts = cooccurrences(words, slice(0, size), size, options.window)
    weighting.apply(counts, 0, transpose=True)
    return frequent, weighting.apply(counts, 0, transpose=False).nnz


def _extended(quarter: int, whole: int, growth: float) -> int:
    """Extend the power law (Heaps') through a count in a quarter of the sample and in all."""
    exponent = np.clip(math.log(max(whole, 1) / max(quarter, 1), 4), 0, 1)
    return round(whole * growth ** (exponent * (1 - _FADING * math.log(4 * growth))))
