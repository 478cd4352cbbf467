"""``hnn-dist baseline``: the TI-LSA paper's two rivals."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from scipy import sparse

from hnn_dist.api.embedding.inputs import TextInputs
from hnn_dist.api.embedding.parallel import Bitext
from hnn_dist.commands.evaluate.models import require_one_dimension
from hnn_dist.commands.job import Job
from hnn_dist.errors import InputError
from hnn_dist.formats.io.corpus import Labelled, parse_file, parse_files
from hnn_dist.formats.stored.store import VectorStore
from hnn_dist.formats.tables.vocabulary import Vocabulary
from hnn_dist.formats.vectors.load import ReadOptions, load_vectors, write_vec
from hnn_dist.options import option
from hnn_dist.runtime.settings import ClusterOptions
from hnn_dist.studies.papers.rivals import canonical_correlation, robust_projection, summed_counts
from hnn_dist.tilsa.settings import CountingOptions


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
    out: Path = option(metavar="DIR", help="The folder for LANG.vec and report.json.")
    reading: ReadOptions = field(default_factory=ReadOptions)
    cluster: ClusterOptions = field(default_factory=ClusterOptions)

    def __post_init__(self) -> None:
        if len(self.vectors) != 2 or self.vectors[0].label == self.vectors[1].label:
            raise InputError("give --vectors LANG=FILE twice, for two languages")
        if not (self.dictionary or self.parallel):
            raise InputError("give --dictionary or --parallel, to link the two languages")
        for each in self.vectors:
            if each.paths[0].resolve() == (self.out / f"{each.label}.vec").resolve():
                raise InputError(f"the result would replace {each.paths[0]}: choose another --out")


def run(options: Options) -> None:
    with Job("baseline", options) as job:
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
    for name, each in facts.items():
        print(f"{name}: " + ", ".join(f"{count:,} {what}" for what, count in each.items()))
    print(f"wrote {', '.join(report['files'])} to {options.out}")


def _counts(job: Job, options: Options, stores: dict[str, VectorStore]) -> sparse.csr_array:
    """Return the weights from the first language's words to the second's."""
    given = TextInputs(
        corpus=options.vectors, dictionary=options.dictionary, parallel=options.parallel
    )
    translations = given.translations(CountingOptions())
    tables = [each for each in translations if not isinstance(each, Bitext)]
    if unaligned := [each for each in translations if isinstance(each, Bitext)]:
        runtime = job.connect(options.cluster)
        tables += [each.align(runtime) for each in unaligned]
    vocabularies = {name: Vocabulary(store.words) for name, store in stores.items()}
    return summed_counts([table.links(vocabularies) for table in tables], *stores)
