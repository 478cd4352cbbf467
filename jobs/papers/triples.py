"""``hnn-dist paper triples``: the extension to tensors in section 5 of the TI-LSA paper."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from hnn_dist.alignment.projection import unit
from hnn_dist.cli.commands.job import PAGE, Job, print_results
from hnn_dist.data_warnings import collecting
from hnn_dist.embedding.dictionaries import dictionary_matrix, language_rows
from hnn_dist.embedding.tensor import Tucker, decompose_tensor
from hnn_dist.embedding.text.links import Translations, translations_of
from hnn_dist.errors import InputError
from hnn_dist.io.corpus import Labelled, check_languages, parse_file, split_pair
from hnn_dist.io.tables.dictionary import read_pairs
from hnn_dist.io.tables.vocabulary import Vocabulary
from hnn_dist.io.vectors.load import write_vec
from hnn_dist.locations import Location
from hnn_dist.metrics.comparison import precision_with_intervals
from hnn_dist.metrics.precision import CUTOFFS, Gold
from hnn_dist.options import NON_NEGATIVE, POSITIVE, option
from hnn_dist.report.elements import Chart, Listing, Page, Report, Section, Series, verdict
from hnn_dist.report.precision import precision_table
from hnn_dist.report.retrieval import samples_table
from jobs.papers.triples_file import Triple, read_triples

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
    out: Location = option(metavar="DIR", help="The folder for the results.")


class _Mode:
    """The words of one role in each language, most frequent first, and their dictionary.

    The report translates from the last language, ``source``, into the first, ``target``.
    """

    def __init__(self, used: Mapping[str, list[str]], tables: Sequence[Translations]) -> None:
        """``used`` has each language's word of each distinct triple."""
        ranked = {name: dict(Counter(words).most_common()) for name, words in used.items()}
        self.words = {name: list(each) for name, each in ranked.items()}
        self.triples = np.array([count for each in ranked.values() for count in each.values()])
        everyone = ((name, word) for name, words in ranked.items() for word in words)
        row_of = {word: row for row, word in enumerate(everyone)}
        self.indices = np.array([row_of[name, word] for name in used for word in used[name]])
        vocabularies = {name: Vocabulary(words) for name, words in self.words.items()}
        # Most of a general dictionary has no part in any one role, which is not worth a warning.
        with collecting(quiet=True):
            links = [table.links(vocabularies) for table in tables]
        sizes = {name: len(words) for name, words in ranked.items()}
        self.rows, self.dictionary = language_rows(sizes), dictionary_matrix(sizes, links)
        self.target, self.source = next(iter(used)), list(used)[-1]
        self.right = self.dictionary[self.rows[self.source], self.rows[self.target]]

    def nearest(self, factor: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the ten nearest targets of some sources."""
        sources, targets = (unit(factor[self.rows[name]]) for name in (self.source, self.target))
        return np.argsort(-sources[rows] @ targets.T)[:, : max(CUTOFFS)]

    def samples(self, factor: np.ndarray, rows: np.ndarray) -> list[dict[str, Any]]:
        """Return the first of some sources, with their nearest targets and their right ones."""
        rows, words = rows[:SAMPLES], self.words[self.target]
        return [
            {
                "source": self.words[self.source][row],
                "found": {"tensor": [words[j] for j in found[:5]]},
                "gold": [words[j] for j in np.flatnonzero(self.right[[row]].toarray())],
            }
            for row, found in zip(rows, self.nearest(factor, rows), strict=True)
        ]


def run(options: Options) -> None:
    vectors_files = (f"{role}.{each.label}.vec" for role in ROLES for each in options.triples)
    with Job("paper triples", options, PAGE, "core.npy", *vectors_files) as job:
        with job.stage("load"):
            counts, modes = _read(options)
        values = np.log1p([count for each in counts.values() for count in each.values()])
        indices = np.column_stack([mode.indices for mode in modes])
        shape, (subjects, verbs, objects) = [len(mode.triples) for mode in modes], modes
        if options.rank > min(shape):
            raise InputError(f"--rank must be at most {min(shape)}, the words of the smallest role")

        def decompose(verb_map: sparse.csr_array) -> Tucker:
            maps, rank = [subjects.dictionary, verb_map, objects.dictionary], options.rank
            return decompose_tensor(indices, values, shape, maps, rank=rank, seed=options.seed)

        with job.stage("svd"), threadpool_limits(1):  # small products, which threads only slow
            model, held_out = decompose(verbs.dictionary), _held_out(verbs, decompose)
        with job.stage("write"):
            np.save(job.output("core.npy"), model.core)
            for role, mode, factor in zip(ROLES, modes, model.factors, strict=True):
                for name, rows in mode.rows.items():
                    vectors = factor[rows].astype(np.float32)
                    write_vec(job.output(f"{role}.{name}.vec"), mode.words[name], vectors)
        report = {
            "triples": {name: len(each) for name, each in counts.items()},
            "shape": shape,
            "norms": model.norms,
            "converged": model.converged,
            "samples": verbs.samples(model.factors[VERB], np.arange(verbs.right.shape[0])),
            "held_out": held_out,
        }
        report = job.finish(report, triples_page)
    print_results(report, triples_page(report))


def _read(options: Options) -> tuple[dict[str, Counter[Triple]], list[_Mode]]:
    counts: dict[str, Counter[Triple]] = {each.label: Counter() for each in options.triples}
    check_languages(list(counts))
    for each in options.triples:
        counts[each.label].update(read_triples(each.paths[0]))
    tables = []
    for each in options.dictionary:
        languages = split_pair(each.label, list(counts), each)
        tables.append(translations_of(str(each.paths[0]), languages, read_pairs(each.paths[0])))
    roles = ({name: [t[role] for t in each] for name, each in counts.items()} for role in range(3))
    return counts, [_Mode(used, tables) for used in roles]


def _held_out(verbs: _Mode, decompose: Callable[[sparse.csr_array], Tucker]) -> Report | None:
    """Translate verbs that the dictionary was not given, beside guessing the commonest verbs."""
    sources = verbs.rows[verbs.source]
    eligible = (verbs.right.sum(axis=1) > 0) & (verbs.triples[sources] >= HELD_OUT_TRIPLES)
    hidden = np.flatnonzero(eligible)[1::HELD_OUT_EVERY]
    if verbs.source == verbs.target or not len(hidden):
        return None
    shown = np.ones(len(verbs.triples))
    shown[sources.start + hidden] = 0
    mask = sparse.diags_array(shown)
    factor = decompose(mask @ verbs.dictionary @ mask).factors[VERB]
    found = verbs.nearest(factor, hidden)
    gold = Gold(np.column_stack(verbs.right[hidden].nonzero()), len(hidden))
    guesses = {"tensor": found, "commonest": np.indices(found.shape)[1]}
    return {
        "pair": f"{verbs.source}-{verbs.target}",
        "candidates": len(verbs.words[verbs.target]),
        "words_scored": len(hidden),
        "methods": {n: precision_with_intervals(gold.first_hits(g)) for n, g in guesses.items()},
        "samples": verbs.samples(factor, hidden),
    }


def triples_page(report: Report) -> Page:
    norms = report["norms"]
    path = Series("Norm", range(1, len(norms) + 1), norms)
    counts = [{"Language": name, "Triples": f"{n:,}"} for name, n in report["triples"].items()]
    chart = Chart("The fit rises with the core's norm", "Sweep", "Frobenius norm", [path])
    text = f"It {verdict(report['converged'])} after {len(norms)} sweeps."
    sections = [Section("Decomposition", [chart, Listing("Distinct triples", counts)], text)]
    frequent = samples_table("The commonest verbs and their nearest", report["samples"])
    sections.append(Section("Verbs", [frequent], "The model was given the dictionary."))
    if held := report["held_out"]:
        names = {"tensor": "Nearest verbs", "commonest": "Commonest verbs"}
        hidden = samples_table("Hidden verbs and their nearest", held["samples"])
        tables = [hidden, precision_table(held, names.__getitem__)]
        text = f"Verbs hidden from the dictionary, {held['pair']}, among {held['candidates']:,}."
        sections.append(Section("Held-out verbs", tables, text))
    subtitle = "A {:,} × {:,} × {:,} tensor.".format(*report["shape"])
    return Page("Subjects, verbs and objects", subtitle, sections)
