"""From a counted matrix and translation data to one space for all languages."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from hnn_dist.errors import InputError
from hnn_dist.formats.notes import Notes
from hnn_dist.formats.vocabulary import Vocabulary
from hnn_dist.operators.sparse import InvariantOperator, ShardedMatrix
from hnn_dist.pipelines.embed_counts import Counted, Language
from hnn_dist.pipelines.embed_links import Bitext, Table
from hnn_dist.pipelines.job import Job
from hnn_dist.runtime.executor import Runtime
from hnn_dist.tilsa.bidiagonal import LanczosState
from hnn_dist.tilsa.dictionaries import Links, coverage, dictionary_matrix, language_rows
from hnn_dist.tilsa.lanczos import Decomposition, check_rank, lanczos_svd
from hnn_dist.tilsa.settings import EmbeddingOptions, SvdOptions

log = logging.getLogger("hnn_dist")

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
    """

    words: Mapping[str, list[str]]
    decomposition: Decomposition
    power: float
    report: dict[str, Any]

    def vectors(self, language: str) -> np.ndarray:
        """Return a float32 row for each of ``words[language]``."""
        rows = language_rows({name: len(words) for name, words in self.words.items()})
        if language not in rows:
            raise InputError(f"there is no language {language!r}: use one of {', '.join(rows)}")
        scales = (self.decomposition.S**self.power).astype(np.float32)
        return self.decomposition.U[rows[language]].astype(np.float32, copy=False) * scales


@dataclass(frozen=True)
class Decomposer:
    """Decomposes one sharded ``X`` under any dictionaries.

    ``identity`` is all that ``X`` depends on. With None, no checkpoint is kept.
    """

    job: Job
    matrix: ShardedMatrix
    options: SvdOptions
    identity: Any

    def __call__(
        self, word_map: Any, context_map: Any, guess: Decomposition | None = None
    ) -> Decomposition:
        with self.job.stage("svd"):
            operator = InvariantOperator(self.matrix, word_map, context_map)
            resuming = {} if self.identity is None else self._resuming(word_map, context_map)
            return lanczos_svd(operator, **vars(self.options), guess=guess, **resuming)

    def report(self, result: Decomposition) -> dict[str, Any]:
        """Summarise a result."""
        return {
            "shape": self.matrix.shape,
            "nonzeros": self.matrix.nonzeros,
            "rank": len(result.S),
            "max_residual": result.max_residual,
            "converged": result.converged,
            "products": result.products,
            "restarts": result.restarts,
            "dtype": str(result.U.dtype),
        }

    def _resuming(self, *maps: sparse.csr_array | None) -> dict[str, Any]:
        arrays = [None if m is None else (m.indptr, m.indices, m.data) for m in maps]
        # The limit on restarts is left out, so that an interrupted run can be given more.
        settings = (self.options.rank, self.options.tol, self.options.seed)
        checkpoint = self.job.checkpoint("lanczos", self.identity, arrays, settings)

        def save(fetch: Callable[[], LanczosState]) -> None:
            if checkpoint.due:
                with self.job.stage("checkpoint"):
                    checkpoint.save(fetch())

        return {"start": checkpoint.load(LanczosState), "on_restart": save}


def embed_counted(
    job: Job,
    runtime: Runtime,
    counted: Counted,
    translations: Sequence[Table | Bitext],
    options: EmbeddingOptions,
    identity: Any = None,
) -> Embedding:
    """Build the dictionary matrix and decompose. ``identity`` is as for :class:`Decomposer`."""
    languages = counted.languages
    check_rank(options.svd.rank, (counted.rows.width, counted.rows.width))
    with job.stage("count"):
        links = find_links(runtime, languages, translations, job.notes)
        dictionary = dictionary_matrix(counted.sizes, links) if links else None
        facts = _describe(languages, dictionary)
        _warn_of_coverage(facts, job.notes, growing=options.grow > 0)
    with job.stage("load"):
        matrix = ShardedMatrix(runtime, counted.rows, counted.columns)
    decompose = Decomposer(job, matrix, options.svd, identity)
    result = decompose(dictionary, dictionary)
    report = decompose.report(result) | {"languages": facts}
    return Embedding({each.name: each.words for each in languages}, result, options.power, report)


def find_links(
    runtime: Runtime,
    languages: Sequence[Language],
    translations: Sequence[Table | Bitext],
    notes: Notes,
) -> list[Links]:
    """Align what needs it, and find every table's words in the vocabularies."""
    vocabularies = {each.name: Vocabulary(each.words) for each in languages}
    tables = (t.align(runtime, notes) if isinstance(t, Bitext) else t for t in translations)
    return [table.links(vocabularies, notes) for table in tables]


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


def _warn_of_coverage(facts: Mapping[str, Mapping[str, Any]], notes: Notes, growing: bool) -> None:
    shares = {name: each["coverage"]["words"] for name, each in facts.items()}
    if len(shares) == 1:
        return
    if alone := [name for name, share in shares.items() if share == 0]:
        kind = (
            "a language with no dictionary gets plain LSA, and shares no dimension with the others"
        )
        notes.add(kind, ", ".join(alone))
    low = [f"{name} {share:.1f}%" for name, share in shares.items() if 0 < share < LOW_COVERAGE]
    if low and not growing:
        kind = (
            "dictionary coverage is low, so words outside the dictionaries will translate poorly: "
            "add --grow 3, larger dictionaries or parallel text"
        )
        notes.add(kind, f"words covered: {', '.join(low)}")
