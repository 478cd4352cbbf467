"""``hnn-dist search``: a fitted model on new sources, with new targets, or in reverse."""

from dataclasses import asdict, dataclass, field

from hnn_dist.cli.commands.files import LexiconOptions
from hnn_dist.cli.commands.job import Job, print_results
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.errors import InputError
from hnn_dist.io.stored import model_file
from hnn_dist.io.stored.model_file import Side
from hnn_dist.io.vectors.load import ReadOptions, has_text_ids
from hnn_dist.kernels.arrays import Rows
from hnn_dist.loading import load_saved
from hnn_dist.locations import Location
from hnn_dist.options import option
from hnn_dist.retrieval import reuse
from hnn_dist.retrieval.inputs import load_side
from hnn_dist.retrieval.results import Extent, batched
from hnn_dist.retrieval.search import Searcher, projected


@dataclass(frozen=True, kw_only=True)
class Options(LexiconOptions):
    """Translate VECTORS with a fitted MODEL. Nothing is fitted again.

    VECTORS are raw, like those that `translate` was given. Without them, the model's own sources
    are listed. Writes lexicon.tsv, and model.h5 if --reverse or --add-targets changes the model.

    Example:
      hnn-dist search en-de new.vec --out new-words
    """

    model: Location = option(positional=True, help="A folder from `translate`, or a model file.")
    vectors: Location | None = option(None, positional=True, help="New sources.")
    out: Location = option(metavar="DIR", help="The folder for the results.")
    reverse: bool = option(False, help="First turn the model round: its targets become sources.")
    add_targets: Location | None = option(
        None, metavar="VECTORS", help="Further targets. Each gets a bias from the fitted sources."
    )
    source_words: Location | None = option(None, help="Names for the rows of bare VECTORS.")
    target_words: Location | None = option(None, help="Names for the rows of bare new targets.")
    reading: ReadOptions = field(default_factory=ReadOptions)
    cluster: ClusterOptions = field(default_factory=ClusterOptions)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.source_words and not self.vectors:
            raise InputError("--source-words names the rows of VECTORS: give those too")
        if self.target_words and not self.add_targets:
            raise InputError("--target-words names the rows of --add-targets: give those too")


def run(options: Options) -> None:
    changed = [model_file.FILE_NAME] if options.reverse or options.add_targets else []
    with Job("search", options, options.lexicon_name, *changed) as job:
        job.start(options.cluster)
        with job.stage("load"):
            model = Searcher(load_saved(options.model))
        runtime = job.connect(options.cluster)

        def read(name: str, side: Side, path: Location, names: Location | None) -> tuple:
            with job.stage("load"):
                how = options.reading, model.settings.metric, options.cluster
                given = load_side(job, name, path, names, *how)
            numbered = all(word == str(row) for row, word in enumerate(given.words))
            return given.words, numbered, projected(side, given.rows, path)

        with job.stage("solve"):
            if options.reverse:
                model = Searcher(reuse.reverse(model, runtime))
            if path := options.add_targets:
                words, numbered, new = read(
                    "target", model.saved.target, path, options.target_words
                )
                model = Searcher(
                    reuse.with_targets(model, runtime, None if numbered else words, new)
                )
        saved = model.saved
        rows: Rows = saved.source.rows
        words, asking = saved.source.words, model.fitted
        if path := options.vectors:
            words, numbered, rows = read("source", saved.source, path, options.source_words)
            asking = model.naming(len(words), None if numbered else words)

        extent, measures = Extent(), (model.settings.has_plan, model.listing.with_confidence)
        as_text = bool(path and not options.source_words and has_text_ids(path, options.reading))
        with (
            job.stage("search"),
            options.writing(job, (words, saved.target.words), *measures, (as_text, False)) as write,
        ):
            for block in batched(model.blocks(runtime, rows, asking, options.top_k, True)):
                extent.add(block, words)
                write(block)
        if saved.derived:
            with job.stage("write"):
                model_file.write_model(job.output(model_file.FILE_NAME), saved)
        saved.require_current()
        sizes = {"sources": len(words), "targets": len(saved.bias), "lexicon": asdict(extent)}
        report = job.finish({"method": model.settings.method, **sizes})
    print_results(report, f"{extent.sources:,} of {len(words):,} sources have a match")
