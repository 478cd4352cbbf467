"""``hnn-dist baseline``: the TI-LSA paper's two rivals.

Each joins vectors that were made one language at a time. ``counts[i, j]`` is how often word ``i``
of the source language is aligned with word ``j`` of the target language.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy import sparse

from hnn_dist.alignment.linear import Moments, cca
from hnn_dist.alignment.projection import unit
from hnn_dist.cli.commands.evaluate.models import require_one_dimension
from hnn_dist.cli.commands.job import Job, print_results
from hnn_dist.cli.commands.spaces import vector_files
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.embedding.inputs import InMemory, TextInputs
from hnn_dist.embedding.settings import CountingOptions
from hnn_dist.embedding.text.parallel import Bitext
from hnn_dist.errors import InputError
from hnn_dist.io.corpus import Labelled, parse_file, parse_files
from hnn_dist.io.stored.store import VectorStore
from hnn_dist.io.tables.vocabulary import Vocabulary
from hnn_dist.io.vectors.load import ReadOptions, load_vectors, write_vec
from hnn_dist.locations import Location
from hnn_dist.options import option


@dataclass(frozen=True, kw_only=True)
class Options:
    """Put ready vectors of two languages in one space, by CCA or by projection.

    cca is Faruqui and Dyer's method. projection is Guo et al.'s: the first language keeps its
    vectors, and each word of the second takes the mean of those that it is aligned with. Writes
    LANG.vec for both, as embed does.

    Example:
      hnn-dist baseline cca --vectors en=en.vec --vectors de=de.vec --dictionary en-de=p.txt --out d
    """

    method: Literal["cca", "projection"] = option(positional=True, help="cca or projection.")
    vectors: tuple[Labelled, ...] = option(
        parse=parse_file, metavar="LANG=FILE", help="The vectors of one language; give two."
    )
    dictionary: tuple[Labelled, ...] = option(
        (), parse=parse_file, metavar="LANG-LANG=FILE", help="Pairs of words, as for embed."
    )
    parallel: tuple[Labelled, ...] = option(
        (),
        parse=parse_files,
        metavar="LANG-LANG=FILE,FILE[,LINKS]",
        help="Line-aligned text, as for embed.",
    )
    out: Location = option(metavar="DIR", help="The folder for LANG.vec and report.json.")
    reading: ReadOptions = field(default_factory=ReadOptions)
    cluster: ClusterOptions = field(default_factory=ClusterOptions)

    def __post_init__(self) -> None:
        if len(self.vectors) != 2 or self.vectors[0].label == self.vectors[1].label:
            raise InputError("give --vectors LANG=FILE twice, for two languages")
        if not (self.dictionary or self.parallel):
            raise InputError("give --dictionary or --parallel, to link the two languages")


def run(options: Options) -> None:
    with Job("baseline", options, *vector_files(each.label for each in options.vectors)) as job:
        paths = {each.label: each.paths[0] for each in options.vectors}
        with job.stage("load"):
            stores = {name: load_vectors(path, options.reading) for name, path in paths.items()}
        source, target = stores.values()
        if options.method == "cca":
            require_one_dimension(list(paths.values()), [source, target])
        with job.stage("align"):
            counts, kept = _counts(job, options, stores), source.rows[:]
            if options.method == "cca":
                joined = canonical_correlation(kept, target.rows[:], counts)
            else:
                joined = kept, robust_projection(kept, counts, target.words)
        facts = {}
        with job.stage("write"):
            for side, (name, rows) in enumerate(zip(stores, joined, strict=True)):
                known = np.flatnonzero(rows.any(axis=1))
                words = [stores[name].words[row] for row in known]
                write_vec(job.output(f"{name}.vec"), words, rows[known])
                linked = np.count_nonzero(counts.sum(axis=1 - side))
                facts[name] = {"words": len(rows), "linked": linked, "written": len(known)}
        report = job.finish({"languages": facts, "dimension": joined[0].shape[1]})
    form = "{0}: {words:,} words, {linked:,} linked, {written:,} written"
    print_results(report, "\n".join(form.format(name, **each) for name, each in facts.items()))


def _counts(job: Job, options: Options, stores: dict[str, VectorStore]) -> sparse.csr_array:
    """Add up the links between the two languages, whichever way round each was given."""
    no_text = tuple(InMemory(name, name, ()) for name in stores)
    given = TextInputs(corpus=no_text, dictionary=options.dictionary, parallel=options.parallel)
    tables = given.translations(CountingOptions())
    source, target = vocabularies = {name: Vocabulary(each.words) for name, each in stores.items()}
    if any(len(set(each.languages)) == 1 for each in tables):
        raise InputError(f"a baseline takes no paraphrases: link {source} with {target}")
    ready = (t.align(job.connect(options.cluster)) if isinstance(t, Bitext) else t for t in tables)
    links = (table.links(vocabularies) for table in ready)
    return sparse.csr_array(sum(e.weights if e.source == source else e.weights.T for e in links))


def canonical_correlation(
    source: np.ndarray, target: np.ndarray, counts: sparse.csr_array
) -> tuple[np.ndarray, np.ndarray]:
    """Project both languages by CCA, as Faruqui and Dyer (2014) do.

    Each aligned target word is paired with the source word that it is aligned with most. Vectors
    are scaled to length 1, and centred on the mean of the paired ones.
    """
    aligned = np.flatnonzero(counts.sum(axis=0))
    pairs = np.column_stack([counts.argmax(axis=0)[aligned], aligned])
    x, y = unit(source), unit(target)
    x, y = x - x[pairs[:, 0]].mean(axis=0), y - y[pairs[:, 1]].mean(axis=0)
    mapping = cca(Moments.of(x, y, pairs))
    return mapping.source.apply(x), mapping.target.apply(y)


def robust_projection(
    source: np.ndarray, counts: sparse.csr_array, target_words: Sequence[str]
) -> np.ndarray:
    """Give the target words vectors in the source's own space, as Guo et al. (2015) do.

    An aligned word takes the mean of its translations' vectors, weighted by the counts. Any other
    takes the mean of the aligned words within one edit of it, and is zero if there is none.
    """
    projected = _averaging(counts.T) @ source
    spelt_alike = within_one_edit(target_words, counts.sum(axis=0) > 0)
    return (projected + _averaging(spelt_alike) @ projected).astype(np.float32)


def within_one_edit(words: Sequence[str], known: np.ndarray) -> sparse.csr_array:
    """Return the 0/1 matrix from each word not ``known`` to the known words one edit away."""
    index = defaultdict(list)
    for row in np.flatnonzero(known).tolist():
        for pattern in _patterns(words[row]):
            index[pattern].append(row)
    pairs = {
        (row, other)
        for row in np.flatnonzero(~known).tolist()
        for pattern in _patterns(words[row])
        for other in index.get(pattern, ())
    }
    where = np.array(list(pairs), np.int64).reshape(-1, 2).T
    return sparse.csr_array((np.ones(len(pairs)), tuple(where)), (len(words), len(words)))


def _patterns(word: str) -> Iterator[tuple[str, str]]:
    """Yield what stands around each letter and each gap. Words one edit apart share one."""
    for i in range(len(word) + 1):
        yield word[:i], word[i:]
        if i < len(word):
            yield word[:i], word[i + 1 :]


def _averaging(weights: sparse.sparray) -> sparse.csr_array:
    totals = weights.sum(axis=1)
    scaled = sparse.diags_array(1 / np.where(totals > 0, totals, 1)) @ weights
    return sparse.csr_array(scaled, dtype=np.float32)
