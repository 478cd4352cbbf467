"""``hnn-dist align``: ready vectors of several languages in one space."""

from dataclasses import dataclass

from hnn_dist.cli.commands.job import Job, print_results
from hnn_dist.cli.commands.spaces import files_by_label, vector_files
from hnn_dist.embedding.align import AlignOptions, align
from hnn_dist.errors import InputError
from hnn_dist.io.corpus import Labelled, parse_file
from hnn_dist.io.stored import model_file
from hnn_dist.loading import load_space
from hnn_dist.locations import Location
from hnn_dist.options import flatten, option


@dataclass(frozen=True, kw_only=True)
class _Files:
    vectors: tuple[Labelled, ...] = option(
        parse=parse_file, metavar="LANG=FILE", help="A language's vectors. Repeat for each."
    )
    dictionary: tuple[Labelled, ...] = option(
        (),
        parse=parse_file,
        metavar="LANG-LANG=FILE",
        help="A seed. Together they must connect the languages. With none, the words that are "
        "spelt as in the first language are the seeds.",
    )
    add_to: Location | None = option(
        None, metavar="SPACE", help="A space that the languages join. Its vectors do not change."
    )
    out: Location = option(metavar="DIR", help="The folder for LANG.vec and model.h5.")


@dataclass(frozen=True, kw_only=True)
class Options(AlignOptions, _Files):
    """Map the vectors of several languages into one space, in which any two can be matched.

    Example:
      hnn-dist align --vectors en=en.vec --vectors es=es.vec --dictionary en-es=seed.txt --out space
    """

    def __post_init__(self) -> None:
        if repeated := [n for n, files in files_by_label(self.vectors).items() if len(files) > 1]:
            raise InputError(f"{repeated[0]} is there twice: give each language's vectors once")


def run(options: Options) -> None:
    with Job("align", options, model_file.FILE_NAME, updates=options.add_to) as job:
        base = load_space(options.add_to) if options.add_to else None
        vectors = {each.label: each.paths[0] for each in options.vectors}
        job.will_write(vector_files([*(base.words if base else ()), *vectors]))
        space = align(
            vectors,
            files_by_label(options.dictionary),
            add_to=base,
            unsupervised=options.unsupervised,
            self_learning=options.self_learning,
            out=job.output(model_file.FILE_NAME).parent,
            context=job,
            **flatten(options.reading),
            **flatten(options.cluster),
        )
        sizes = {name: {"words": len(words)} for name, words in space.words.items()}
        report = job.finish({"languages": sizes, "links": space.report["links"]})
    print_results(report, ", ".join(f"{name}: {n['words']:,} words" for name, n in sizes.items()))
