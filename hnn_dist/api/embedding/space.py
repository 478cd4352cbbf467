"""From a counted matrix and translation data to one space for all languages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from hnn_dist.api.embedding.counts import Counted, Language
from hnn_dist.api.embedding.growth import grow
from hnn_dist.api.embedding.links import Bitext, Translations
from hnn_dist.api.embedding.solver import Decomposer
from hnn_dist.commands.job import Job
from hnn_dist.errors import InputError
from hnn_dist.formats.tables.vocabulary import Vocabulary
from hnn_dist.notes import note
from hnn_dist.operators.sparse.sharded import ShardedMatrix
from hnn_dist.runtime.executor import Runtime
from hnn_dist.tilsa.dictionaries import Links, coverage, dictionary_matrix, language_rows
from hnn_dist.tilsa.growth import extended
from hnn_dist.tilsa.lanczos import Decomposition, check_rank
from hnn_dist.tilsa.settings import EmbeddingOptions

LOW_COVERAGE = 50.0
"""The percentage of a language's words with a translation below which the user is warned."""


@dataclass(frozen=True)
class Embedding:
    """Words of several languages in one space.

    Attributes
    ----------
    words : dict of str to list of str
        Each language's vocabulary, most frequent word first. The rows of ``decomposition.U``
        follow the languages in this order.
    decomposition : Decomposition
    power : float
        The power of the singular values that :meth:`vectors` applies.
    report : dict
        What ``report.json`` says of the corpora, the dictionaries and the solver.
    induced : dict of str to list of (str, str)
        With ``grow``, the last round's mutual matches for each pair of languages, such as "en-es".
    """

    words: Mapping[str, list[str]]
    decomposition: Decomposition
    power: float
    report: dict[str, Any]
    induced: Mapping[str, list[tuple[str, str]]] = field(default_factory=dict)

    def vectors(self, language: str) -> np.ndarray:
        """Return a float32 row for each of ``words[language]``."""
        rows = language_rows({name: len(words) for name, words in self.words.items()})
        if language not in rows:
            raise InputError(f"there is no language {language!r}: use one of {', '.join(rows)}")
        scales = (self.decomposition.S**self.power).astype(np.float32)
        return self.decomposition.U[rows[language]].astype(np.float32, copy=False) * scales


def embed_counted(
    job: Job,
    runtime: Runtime,
    counted: Counted,
    translations: Sequence[Translations | Bitext],
    options: EmbeddingOptions,
    identity: Any = None,
) -> Embedding:
    """Build the dictionary matrix and decompose. ``identity`` is as for :class:`Decomposer`."""
    languages = counted.languages
    check_rank(options.svd.rank, (counted.rows.width, counted.rows.width))
    with job.stage("count"):
        links = find_links(runtime, languages, translations)
        dictionary = dictionary_matrix(counted.sizes, links) if links else None
        facts = _describe(languages, dictionary)
        _warn_of_coverage(facts, growing=options.grow > 0)
    with job.stage("load"):
        matrix = ShardedMatrix(runtime, counted.rows, counted.columns)
    decompose = Decomposer(job, matrix, options.svd, identity)
    words = {each.name: each.words for each in languages}
    if dictionary is None or not options.grow:
        result = decompose(dictionary, dictionary)
        report: dict[str, Any] = decompose.report(result) | {"languages": facts}
        return Embedding(words, result, options.power, report)

    growth = grow(decompose, counted, dictionary, options.grow)
    dictionary = extended(dictionary, counted.sizes, growth.induced)
    result = decompose(dictionary, dictionary, growth.guide)
    products = result.products + sum(each["products"] for each in growth.rounds)
    report = decompose.report(result)
    report |= {"products": products, "languages": facts, "growth": growth.rounds}
    for name, grown in _describe(languages, dictionary).items():
        facts[name]["grown_coverage"] = grown["coverage"]
    induced = {
        f"{each.source}-{each.target}": [
            (words[each.source][i], words[each.target][j]) for i, j in each.pairs.tolist()
        ]
        for each in growth.induced
    }
    return Embedding(words, result, options.power, report, induced)


def check_growth(options: EmbeddingOptions, translations: Sequence[Translations | Bitext]) -> None:
    """Refuse to grow a dictionary from nothing."""
    if options.grow and all(len(set(each.languages)) == 1 for each in translations):
        raise InputError("--grow needs a --dictionary or --parallel text between two languages")


def find_links(
    runtime: Runtime,
    languages: Sequence[Language],
    translations: Sequence[Translations | Bitext],
) -> list[Links]:
    """Align what needs it, and find every table's words in the vocabularies."""
    vocabularies = {each.name: Vocabulary(each.words) for each in languages}
    tables = (t.align(runtime) if isinstance(t, Bitext) else t for t in translations)
    return [table.links(vocabularies) for table in tables]


def _describe(
    languages: Sequence[Language], dictionary: sparse.csr_array | None
) -> dict[str, dict[str, Any]]:
    frequencies = {each.name: each.frequencies for each in languages}
    size = sum(map(len, frequencies.values()))
    shares = coverage(
        sparse.csr_array((size, size)) if dictionary is None else dictionary, frequencies
    )
    return {
        each.name: {"tokens": each.tokens, "words": len(each.words), "coverage": shares[each.name]}
        for each in languages
    }


def _warn_of_coverage(facts: Mapping[str, Mapping[str, Any]], growing: bool) -> None:
    shares = {name: each["coverage"]["words"] for name, each in facts.items()}
    if len(shares) == 1:
        return
    if alone := [name for name, share in shares.items() if share == 0]:
        kind = "a language with no dictionary gets plain LSA, and shares no dimension with others"
        note(kind, ", ".join(alone))
    low = [f"{name} {share:.1f}%" for name, share in shares.items() if 0 < share < LOW_COVERAGE]
    if low and not growing:
        kind = (
            "dictionary coverage is low, so words outside the dictionaries will translate poorly: "
            "add --grow 2, larger dictionaries or parallel text"
        )
        note(kind, f"words covered: {', '.join(low)}")
