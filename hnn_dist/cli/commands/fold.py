"""``hnn-dist fold``: add the new words of new text to a space."""

from dataclasses import dataclass

from hnn_dist.cli.commands.job import Job, print_results
from hnn_dist.cli.commands.spaces import files_by_label, vector_files, write_vectors
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.embedding.settings import CountingOptions
from hnn_dist.io.corpus import Labelled, parse_file
from hnn_dist.io.stored import model_file
from hnn_dist.loading import load_space
from hnn_dist.locations import Location
from hnn_dist.options import POSITIVE, flatten, option


@dataclass(frozen=True, kw_only=True)
class Options:
    """Fold the new words of new text into SPACE, the output folder of `embed` or `align`.

    Each gets a vector from the known words around it. Nothing is decomposed again, and no other
    vector changes.

    Example:
      hnn-dist fold space --corpus en=news.txt --out larger
    """

    space: Location = option(positional=True, help="An output folder, or its model file.")
    corpus: tuple[Labelled, ...] = option(
        parse=parse_file, metavar="LANG=FILE", help="Text, as for `embed`. Repeat for each file."
    )
    out: Location = option(metavar="DIR", help="The folder for LANG.vec and model.h5.")
    min_count: int = option(
        CountingOptions.min_count, within=POSITIVE, help="Leave out words that occur fewer times."
    )
    cluster: ClusterOptions


def run(options: Options) -> None:
    with Job("fold", options, model_file.FILE_NAME, updates=options.space) as job:
        with job.stage("load"):
            space = load_space(options.space)
        job.will_write(vector_files(space.words))
        larger = space.fold_in(
            files_by_label(options.corpus),
            min_count=options.min_count,
            context=job,
            **flatten(options.cluster),
        )
        with job.stage("write"):
            larger.save(job.output(model_file.FILE_NAME))
            write_vectors(job, larger)
        sizes = {
            name: {"words": len(words), "added": len(words) - len(space.words[name])}
            for name, words in larger.words.items()
        }
        report = job.finish({"languages": sizes})
    lines = (f"{name}: {n['words']:,} words, {n['added']:,} new" for name, n in sizes.items())
    print_results(report, "\n".join(lines))
