"""``hnn-dist baseline``: the two baselines of the TI-LSA paper."""

from dataclasses import dataclass, field
from typing import Literal

from hnn_dist.cli.commands.job import Job, print_results
from hnn_dist.cli.commands.spaces import files_by_label, texts_by_label, vector_files, write_vectors
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.embedding.baseline import baseline
from hnn_dist.errors import InputError
from hnn_dist.io.corpus import Labelled, parse_file, parse_files
from hnn_dist.io.vectors.load import ReadOptions
from hnn_dist.locations import Location
from hnn_dist.options import flatten, option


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
        space = baseline(
            options.method,
            {each.label: each.paths[0] for each in options.vectors},
            files_by_label(options.dictionary),
            parallel=texts_by_label(options.parallel),
            context=job,
            **flatten(options.reading),
            **flatten(options.cluster),
        )
        with job.stage("write"):
            write_vectors(job, space)
        report = job.finish(space.report)
    form = "{0}: {words:,} words, {linked:,} linked, {written:,} written"
    lines = (form.format(name, **each) for name, each in report["languages"].items())
    print_results(report, "\n".join(lines))
