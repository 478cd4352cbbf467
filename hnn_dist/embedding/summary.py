"""What the report of an embedding of text says of its languages, and some sample neighbours."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from hnn_dist.alignment.pairs import HEAD
from hnn_dist.data_warnings import warn_about_data
from hnn_dist.embedding.dictionaries import coverage, language_rows
from hnn_dist.embedding.space import Embedding
from hnn_dist.embedding.text.counts import Counted
from hnn_dist.kernels.geometry import unit

LOW_COVERAGE = 50.0
"""The percentage of a language's words with a translation below which ``U`` is of little use."""

_QUERIES, _NEIGHBOURS, _LANGUAGES = 10, 4, 5


def language_facts(
    counted: Counted, given: sparse.csr_array, grown: sparse.csr_array
) -> dict[str, dict[str, Any]]:
    """Return each language's size, and its coverage by the dictionary before and after growth."""
    frequencies = {each.name: each.frequencies for each in counted.languages}
    before, after = coverage(given, frequencies), coverage(grown, frequencies)
    return {
        each.name: {"tokens": each.tokens, "words": len(each.words), "coverage": before[each.name]}
        | ({"grown_coverage": after[each.name]} if grown.nnz > given.nnz else {})
        for each in counted.languages
    }


def warn_if_apart(groups: Sequence[Sequence[str]]) -> None:
    if len(groups) > 1:
        warn_about_data(
            "some languages could not be joined, so words cannot be looked up across them: give "
            "parallel text, or a --dictionary of a hundred words or more",
            "separate spaces: " + "; ".join(map(", ".join, groups)),
        )


def warn_of_coverage(languages: Mapping[str, Mapping[str, Any]], remedy: str) -> None:
    """Warn if the rows of ``U`` rest on a dictionary that covers few words."""
    shares = {name: each["coverage"]["words"] for name, each in languages.items()}
    low = [f"{name} {share:.1f}%" for name, share in shares.items() if 0 < share < LOW_COVERAGE]
    if low and len(shares) > 1:
        kind = "dictionary coverage is low, so words outside the dictionaries will translate poorly"
        warn_about_data(f"{kind}: {remedy}", f"words covered: {', '.join(low)}")


def sample_neighbours(
    space: Embedding, dictionary: sparse.csr_array
) -> dict[str, dict[str, dict[str, list[str]]]]:
    """Return ``found[language][word][other]``: the nearest frequent words in ``other``, by cosine.

    The words go from frequent to rare, and are outside the dictionary unless it has them all.
    """
    words, result = space.words, space.decomposition
    scales = (result.S**space.power).astype(np.float32) if result else np.float32(1)
    spans, linked = language_rows({n: len(w) for n, w in words.items()}), np.diff(dictionary.indptr)
    units = {name: unit(space.rows[name][:HEAD] * scales) for name in list(words)[:_LANGUAGES]}
    found: dict[str, dict[str, dict[str, list[str]]]] = {name: {} for name in units}
    for (language, own), (other, candidates) in product(units.items(), repeat=2):
        if not space.shares_space(language, other):
            continue
        outside = np.flatnonzero(linked[spans[language]][:HEAD] == 0)
        rows = outside if len(outside) else np.arange(len(own))
        ranks = np.geomspace(max(len(rows) / 200, 1), max(len(rows) / 4, 1), _QUERIES)
        queries = rows[np.unique(ranks.astype(int)) - 1]
        for row, cosines in zip(queries, own[queries] @ candidates.T, strict=True):
            if other == language:
                cosines[row] = 0
            best = np.argsort(-cosines)[:_NEIGHBOURS]
            nearest = [words[other][j] for j in best if cosines[j] > 1e-3]
            found[language].setdefault(words[language][row], {})[other] = nearest
    return found
