"""Sentence vectors, as weighted means of word vectors. Short texts need no cluster."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, compress, islice
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hnn_dist.cluster.context import Context
from hnn_dist.cluster.rows import Rows, for_task, read
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.data_warnings import warn_about_data
from hnn_dist.embedding.settings import CountingOptions
from hnn_dist.embedding.subwords import Speller
from hnn_dist.embedding.text.tokens import Tokenizer
from hnn_dist.io.corpus import is_unsegmented, on_one_line, read_corpus, read_sentences
from hnn_dist.io.tables.vocabulary import Vocabulary
from hnn_dist.kernels.geometry import unit
from hnn_dist.kernels.tokens import LINE_END
from hnn_dist.locations import Location

HALF_WEIGHT_RANK = 30
_LINES_A_TASK = 4096
_LOCAL_TASKS = 4  # which take less time than starting a cluster
_MIN_KNOWN_SHARE = 0.5
_MAX_SCALE = 10


class _Encoded(NamedTuple):
    """A unit or zero row for each line, the number of tokens, and how many of them are known."""

    rows: np.ndarray
    tokens: int
    known: int


class Style(NamedTuple):
    """What a space asks of its encoder: vectors by spelling, and a scale for each dimension."""

    spelt: bool
    scales: Sequence[float]


def whitening_scales(languages: Iterable[np.ndarray]) -> list[float]:
    """Return the scales that give the dimensions of some word vectors about the same variance.

    CCA shrinks the dimensions that translate poorly. That suits one word, but in a sentence their
    errors average out, and they tell it from similar ones.
    """
    deviations = np.sqrt(np.mean([rows.var(axis=0) for rows in languages], axis=0)) + 1e-12
    return np.minimum(deviations.max() / deviations, _MAX_SCALE).round(3).tolist()


class _WeightedVectors:
    """One float32 copy of a language's unit vectors, with their weights and their mean."""

    def __init__(
        self, words: Sequence[str], vectors: Rows, tokenizer: Tokenizer, style: Style
    ) -> None:
        self._vocabulary, self._tokenizer = Vocabulary(words), tokenizer
        self._units = unit(np.asarray(read(vectors), np.float32))
        ranks = np.arange(1, len(words) + 1, dtype=np.float32)
        self._weights = self._units.any(axis=1) * ranks / (ranks + HALF_WEIGHT_RANK)
        shares = self._weights / ranks
        self._mean = shares @ self._units / (shares.sum() or 1)
        speller = Speller(words, self._units, tokenizer.keep_case)
        self._speller = speller if style.spelt else None
        self._scales = np.array(style.scales, np.float32)

    def encode(self, lines: str) -> _Encoded:
        """Encode whole lines, each of which ends in a line feed."""
        ids, tokens = self._tokenizer.tokenize(lines)
        rows = np.array([-1 if r is None else r for r in map(self._vocabulary.find, tokens)], int)
        seen = (rows >= 0) & (self._weights[rows] > 0)
        table = (seen * self._weights[rows])[:, None] * (self._units[rows] - self._mean)
        if self._speller:
            spelt = self._speller.vectors(list(compress(tokens, ~seen)))
            table[~seen] = spelt - self._mean * spelt.any(axis=1, keepdims=True)
        ends = ids == LINE_END
        words, starts = ids[~ends], np.r_[0, np.cumsum(~ends)[ends]]
        shape = len(starts) - 1, len(tokens)
        bags = sparse.csr_array((np.ones(len(words), np.float32), words, starts), shape=shape)
        return _Encoded(unit(bags @ table * self._scales), len(words), int(seen[words].sum()))


class SentenceEncoder:
    """Encodes lines of one language, each independently of the others.

    The word of frequency rank ``r`` adds its unit vector, less that of the mean token, with the
    weight ``r / (r + HALF_WEIGHT_RANK)``. That is the smooth inverse frequency of Arora, Liang and
    Ma (2017) under Zipf's law, so it needs no counts.
    """

    def __init__(
        self,
        language: str,
        words: Sequence[str],
        rows: Rows,
        counting: CountingOptions,
        style: Style,
    ) -> None:
        self._style = style
        self._language, self._words, self._rows = language, words, rows
        self._tokenizer = Tokenizer.for_text(" ".join(words[:10_000]), language, counting)

    def blocks(
        self,
        context: Context,
        text: Location | Iterable[str | Sequence[str]],
        cluster: ClusterOptions,
    ) -> Iterator[np.ndarray]:
        """Yield the vectors of the lines, in order, with few of either in memory at a time."""
        name = str(text) if isinstance(text, Location) else "the text"
        batches = _batches(text, self._language)
        head = list(islice(batches, _LOCAL_TASKS + 1))
        if head and is_unsegmented(head[0]):
            warn_about_data(
                "text with no spaces between its words: segment it as the corpus was", name
            )
        no_cluster_named = context.client is None and cluster == ClusterOptions()
        if no_cluster_named and len(head) <= _LOCAL_TASKS:
            results: Iterator[_Encoded] = map(self._local.encode, head)
        else:
            results = self._on_workers(context, cluster, chain(head, batches))
        lines = tokens = known = blank = first_blank = 0
        for each in results:
            (zero,) = np.nonzero(~each.rows.any(axis=1))
            if len(zero) and not blank:
                first_blank = lines + zero[0] + 1
            lines, blank = lines + len(each.rows), blank + len(zero)
            tokens, known = tokens + each.tokens, known + each.known
            yield each.rows
        if blank:
            kind = "lines with no known word got a zero vector"
            warn_about_data(kind, f"{name}, line {first_blank}", blank)
        if known < _MIN_KNOWN_SHARE * tokens:
            kind = "most tokens have no vector: check the language, or fold the new words in"
            warn_about_data(kind, f"{known / tokens:.0%} of {name} is known in {self._language}")

    @cached_property
    def _local(self) -> _WeightedVectors:
        return _WeightedVectors(self._words, self._rows, self._tokenizer, self._style)

    def _on_workers(
        self, context: Context, cluster: ClusterOptions, batches: Iterable[str]
    ) -> Iterator[_Encoded]:
        runtime = context.connect(cluster).on_cores()
        words = runtime.share(self._words)
        vectors = for_task(runtime, self._rows)
        table = runtime.submit(_WeightedVectors, words, vectors, self._tokenizer, self._style)
        tasks = (
            runtime.submit(_WeightedVectors.encode, table, batch, home=home)
            for home, batch in enumerate(batches)
        )
        return runtime.in_order(tasks, 0)


def _batches(text: Location | Iterable[str | Sequence[str]], language: str) -> Iterator[str]:
    """Yield whole lines, few enough at a time that their vectors take little memory."""
    if isinstance(text, Location):
        for block in read_corpus(text, f"encoding {text.name}", by_record=True, language=language):
            yield from _batches(block.split("\n")[:-1], language)
        return
    lines = map(on_one_line, read_sentences(text, "the text", language))
    while some := list(islice(lines, _LINES_A_TASK)):
        yield "\n".join(some) + "\n"
