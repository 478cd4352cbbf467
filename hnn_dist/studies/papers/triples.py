"""``hnn-dist paper triples``: the extension to tensors in section 5 of the TI-LSA paper."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from hnn_dist.alignment.projection import unit
from hnn_dist.api.embedding.links import Translations, translations_of
from hnn_dist.commands.job import Job, print_results
from hnn_dist.errors import InputError
from hnn_dist.evaluation.comparison import precision_with_intervals
from hnn_dist.evaluation.precision import CUTOFFS, Gold
from hnn_dist.formats.io.corpus import Labelled, check_languages, parse_file, split_pair
from hnn_dist.formats.tables.dictionary import read_pairs
from hnn_dist.formats.tables.vocabulary import Vocabulary
from hnn_dist.formats.vectors.load import write_vec
from hnn_dist.notes import collecting
from hnn_dist.options import NON_NEGATIVE, POSITIVE, option
from hnn_dist.studies.papers.triples_file import Triple, read_triples
from hnn_dist.studies.papers.triples_page import triples_page
from hnn_dist.tilsa.dictionaries import dictionary_matrix, language_rows
from hnn_dist.tilsa.tensor import Tucker, decompose_tensor

ROLES = ("subject", "verb", "object")
VERB = ROLES.index("verb")
SAMPLES = 12
HELD_OUT_EVERY, HELD_OUT_TRIPLES = 3, 4
"""Every third verb that has a translation and four triples is hidden from the dictionary."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """Embed the subjects, verbs and objects of several languages, by one tensor decomposition.

    Writes ROLE.LANG.vec and core.npy. A second decomposition hides some verbs of the last language
    from the dictionary, and the report says how well they are then translated into the first.

    Example:
      hnn-dist paper triples --triples en=en.conllu --triples es=es.conllu \\
        --dictionary en-es=pairs.txt --out svo
    """

    triples: tuple[Labelled, ...] = option(
        parse=parse_file,
        metavar="LANG=FILE",
        help="A CoNLL-U treebank, or three words and perhaps a count on each line. Repeat.",
    )
    dictionary: tuple[Labelled, ...] = option(
        parse=parse_file, metavar="LANG-LANG=FILE", help="Translations of nouns and verbs."
    )
    rank: int = option(30, within=POSITIVE, help="Dimensions of each of the three embeddings.")
    seed: int = option(0, within=NON_NEGATIVE, help="Seed of Lanczos's random start.")
    out: Path = option(metavar="DIR", help="The folder for the results.")


@dataclass(frozen=True)
class _Mode:
    """The words of one role in each language, most frequent first, and their dictionary."""

    words: Mapping[str, list[str]]
    triples: np.ndarray
    dictionary: sparse.csr_array
    indices: np.ndarray

    @property
    def rows(self) -> dict[str, slice]:
        return language_rows({name: len(words) for name, words in self.words.items()})

    @property
    def direction(self) -> tuple[str, str]:
        """The languages that the report translates from and into: the last, and the first."""
        names = list(self.words)
        return names[-1], names[0]


def run(options: Options) -> None:
    with Job("paper triples", options) as job:
        with job.stage("load"):
            counts, tables = _read(options)
            modes = [_mode(role, counts, tables) for role in range(3)]
        values = np.log1p([count for each in counts.values() for count in each.values()])
        with job.stage("svd"), threadpool_limits(1):  # small products, which threads only slow
            model = _decompose(options, modes, values, modes[VERB].dictionary)
            held_out = _held_out(options, modes, values)
        with job.stage("write"):
            np.save(job.output("core.npy"), model.core)
            for role, mode, factor in zip(ROLES, modes, model.factors, strict=True):
                for name, rows in mode.rows.items():
                    vectors = factor[rows].astype(np.float32)
                    write_vec(job.output(f"{role}.{name}.vec"), mode.words[name], vectors)
        report = {
            "triples": {name: len(each) for name, each in counts.items()},
            "shape": [len(factor) for factor in model.factors],
            "norms": model.norms,
            "converged": model.converged,
            "samples": _samples(modes[VERB], model, np.arange(SAMPLES)),
            "held_out": held_out,
        }
        report = job.finish(report, triples_page)
    print_results(report, triples_page(report))


def _read(options: Options) -> tuple[dict[str, Counter[Triple]], list[Translations]]:
    counts: dict[str, Counter[Triple]] = {each.label: Counter() for each in options.triples}
    check_languages(list(counts))
    for each in options.triples:
        counts[each.label].update(read_triples(each.paths[0]))
    tables = []
    for each in options.dictionary:
        languages = split_pair(each.label, list(counts), each)
        tables.append(translations_of(str(each.paths[0]), languages, read_pairs(each.paths[0])))
    return counts, tables


def _mode(role: int, counts: Mapping[str, Counter[Triple]], tables: list[Translations]) -> _Mode:
    words: dict[str, list[str]] = {}
    triples: list[int] = []
    indices: list[int] = []
    for name, each in counts.items():
        ranked = Counter(triple[role] for triple in each).most_common()
        rows = {word: row for row, (word, _) in enumerate(ranked, len(triples))}
        words[name] = list(rows)
        triples += [count for _, count in ranked]
        indices += [rows[triple[role]] for triple in each]
    vocabularies = {name: Vocabulary(each) for name, each in words.items()}
    # Most of a general dictionary has no part in any one role, which is not worth a warning.
    with collecting(quiet=True):
        links = [table.links(vocabularies) for table in tables]
    dictionary = dictionary_matrix({name: len(each) for name, each in words.items()}, links)
    return _Mode(words, np.array(triples), dictionary, np.array(indices))


def _decompose(options: Options, modes: Sequence[_Mode], values: np.ndarray, verbs: Any) -> Tucker:
    shape = [len(mode.triples) for mode in modes]
    if options.rank > min(shape):
        raise InputError(f"--rank must be at most {min(shape)}, the words of the smallest role")
    indices = np.column_stack([mode.indices for mode in modes])
    maps = [verbs if role == VERB else mode.dictionary for role, mode in enumerate(modes)]
    return decompose_tensor(indices, values, shape, maps, rank=options.rank, seed=options.seed)


def _held_out(
    options: Options, modes: Sequence[_Mode], values: np.ndarray
) -> dict[str, Any] | None:
    """Translate verbs that the dictionary was not given, beside guessing the commonest verbs."""
    verbs = modes[VERB]
    source, target = verbs.direction
    sources = verbs.rows[source]
    right = verbs.dictionary[sources, verbs.rows[target]]
    eligible = (right.sum(axis=1) > 0) & (verbs.triples[sources] >= HELD_OUT_TRIPLES)
    hidden = np.flatnonzero(eligible)[1::HELD_OUT_EVERY]
    if source == target or not len(hidden):
        return None
    shown = np.ones(len(verbs.triples))
    shown[sources.start + hidden] = 0
    mask = sparse.diags_array(shown)
    model = _decompose(options, modes, values, mask @ verbs.dictionary @ mask)
    found = _nearest(verbs, model, hidden)
    gold = Gold(np.column_stack(right[hidden].nonzero()), len(hidden))
    commonest = np.broadcast_to(np.arange(found.shape[1]), found.shape)
    return {
        "pair": f"{source}-{target}",
        "candidates": len(verbs.words[target]),
        "words_scored": len(hidden),
        "methods": {
            name: precision_with_intervals(gold.first_hits(lists))
            for name, lists in (("tensor", found), ("commonest", commonest))
        },
        "samples": _samples(verbs, model, hidden[:SAMPLES]),
    }


def _nearest(verbs: _Mode, model: Tucker, rows: np.ndarray) -> np.ndarray:
    sources, targets = (unit(model.factors[VERB][verbs.rows[name]]) for name in verbs.direction)
    return np.argsort(-sources[rows] @ targets.T)[:, : max(CUTOFFS)]


def _samples(verbs: _Mode, model: Tucker, rows: np.ndarray) -> list[dict[str, Any]]:
    """Return some verbs with the nearest in the first language, and those of the dictionary."""
    source, target = verbs.direction
    rows, words = rows[rows < len(verbs.words[source])], verbs.words[target]
    right = verbs.dictionary[verbs.rows[source], verbs.rows[target]][rows].toarray()
    return [
        {
            "source": verbs.words[source][row],
            "found": {"tensor": [words[j] for j in found[:5]]},
            "gold": [words[j] for j in np.flatnonzero(links)],
        }
        for row, found, links in zip(rows, _nearest(verbs, model, rows), right, strict=True)
    ]
