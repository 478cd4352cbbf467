"""From tables of translations to the dictionary matrix ``D``, which is both ``D1`` and ``D2``.

Tables are read before any corpus is counted, so that a bad file stops the run at once.
:meth:`Translations.links` later finds their spellings in the vocabularies.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations
from typing import Any

import numpy as np
from scipy import sparse

from hnn_dist.data_warnings import excerpt, warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io.tables.dictionary import SWAP_RATIO, alternatives
from hnn_dist.io.tables.vocabulary import Vocabulary


@dataclass(frozen=True)
class Links:
    """Translation weights between the words of two languages, or paraphrases within one.

    ``weights[i, j]`` is the count or weight, 0 or more, that joins word ``i`` of ``source`` and
    word ``j`` of ``target``.
    """

    source: str
    target: str
    weights: sparse.csr_array


@dataclass(frozen=True)
class Translations:
    """Weights between the spellings of two languages. ``name`` says where they came from.

    In a ``listed`` table, which is a dictionary, one target may list several translations.
    """

    name: str
    languages: tuple[str, str]
    spellings: tuple[Sequence[str], Sequence[str]]
    weights: sparse.csr_array
    listed: bool = False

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
            warn_about_data(kind, self.name, self.weights.nnz - found)
        return Links(source, target, sparse.csr_array(left.T @ self.weights @ right))

    def _selectors(self, *vocabularies: Vocabulary) -> list[sparse.csr_array]:
        """Return, for each side, the 0/1 matrix from spellings to words."""
        selectors = []
        for side, vocabulary in enumerate(vocabularies):
            spellings, words, starts = self.spellings[side], [], [0]
            for cell in spellings:
                parts = (
                    alternatives(cell, vocabulary, self.name) if side and self.listed else [cell]
                )
                words += [word for word in map(vocabulary.find, parts) if word is not None]
                starts.append(len(words))
            shape = (len(spellings), len(vocabulary.words))
            selectors.append(sparse.csr_array((np.ones(len(words)), words, starts), shape))
        return selectors

    def _count(self, left: sparse.csr_array, right: sparse.csr_array) -> int:
        return int(left.sum(axis=1) @ (self.weights != 0) @ right.sum(axis=1))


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
    return Translations(name, languages, (list(sources), list(targets)), weights, listed=True)


def _entry(name: str, pair: Sequence[Any]) -> tuple[str, str, float]:
    match pair.tolist() if isinstance(pair, np.ndarray) else pair:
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


def language_rows(sizes: Mapping[str, int]) -> dict[str, slice]:
    """Return where each language's words lie when the vocabularies are stacked in order."""
    ends = accumulate(sizes.values())
    return {name: slice(end - sizes[name], end) for name, end in zip(sizes, ends, strict=True)}


def dictionary_matrix(sizes: Mapping[str, int], links: Iterable[Links]) -> sparse.csr_array:
    """Return ``D``, in which each word has a distribution over each language that it is linked to.

    A link holds in both directions, and the weights of the same pair of words add up.
    """
    blocks = {(a, b): sparse.csr_array((sizes[a], sizes[b])) for a in sizes for b in sizes}
    for each in links:
        blocks[each.source, each.target] += each.weights
        blocks[each.target, each.source] += each.weights.T
    rows = [[_distributions(blocks[a, b]) for b in sizes] for a in sizes]
    return sparse.block_array(rows, format="csr", dtype=np.float32)


def coverage(
    dictionary: sparse.csr_array, frequencies: Mapping[str, np.ndarray]
) -> dict[str, dict[str, float]]:
    """Return the percentage of each language's words, and of its tokens, that have a link."""
    linked = np.diff(dictionary.indptr) > 0
    rows = language_rows({name: len(counts) for name, counts in frequencies.items()})
    return {
        name: {
            "words": 100 * float(linked[rows[name]].mean()),
            "tokens": 100 * float(counts[linked[rows[name]]].sum() / counts.sum()),
        }
        for name, counts in frequencies.items()
    }


def reached(start: Sequence[str], links: Sequence[tuple[str, str]]) -> list[str]:
    """Return ``start``, and then the languages that links lead to, the nearest first."""
    found = list(start)
    for name in found:
        near = (b if a == name else a for a, b in links if name in (a, b))
        found += [other for other in dict.fromkeys(near) if other not in found]
    return found


def groups_of(names: Sequence[str], links: Sequence[tuple[str, str]]) -> list[list[str]]:
    """Return the sets of languages that links connect, each in the order of ``names``."""
    groups = (tuple(sorted(reached([name], links), key=names.index)) for name in names)
    return [list(group) for group in dict.fromkeys(groups)]


def likely_pairs(
    dictionary: sparse.csr_array, sizes: Mapping[str, int]
) -> dict[tuple[str, str], np.ndarray]:
    """Return, for every two languages in order, the (p, 2) pairs that ``D`` takes for translations.

    A pair needs half the weight of each word's best one, which leaves out stray alignments.
    """

    def likely(source: slice, target: slice) -> sparse.csr_array:
        block = dictionary[source, target]
        best = np.repeat(block.max(axis=1).toarray(), np.diff(block.indptr))
        return sparse.csr_array((2 * block.data >= best, block.indices, block.indptr), block.shape)

    rows = language_rows(sizes)
    both = {
        (a, b): likely(rows[a], rows[b]) * likely(rows[b], rows[a]).T
        for a, b in combinations(sizes, 2)
    }
    return {link: np.column_stack(each.nonzero()).astype(np.int64) for link, each in both.items()}


def _distributions(block: sparse.csr_array) -> sparse.csr_array:
    block = sparse.csr_array(block, dtype=np.float64, copy=True)
    block.eliminate_zeros()
    block.data /= np.repeat(block.sum(axis=1), np.diff(block.indptr))
    return block
