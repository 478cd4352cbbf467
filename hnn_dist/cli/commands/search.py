"""``hnn-dist search``: a fitted model on new sources, with new targets, or in reverse."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from hnn_dist.cli.commands.files import LexiconOptions
from hnn_dist.cli.commands.job import Job, print_results
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.errors import InputError
from hnn_dist.io.stored import model_file
from hnn_dist.io.vectors.load import ReadOptions, has_text_ids
from hnn_dist.loading import open_model
from hnn_dist.locations import Location
from hnn_dist.options import option
from hnn_dist.retrieval.inputs import Vectors, load_side
from hnn_dist.retrieval.model import Model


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
        model = _model(job, options)
        queries, names, as_text = None, None, False
        if path := options.vectors:
            queries, names = _read(job, options, model, "source", path, options.source_words)
            as_text = not options.source_words and has_text_ids(path, options.reading)
        sources = queries.words if queries else model.source_words
        with (
            job.stage("search"),
            options.open_lexicon(job, model, sources, (as_text, False)) as lexicon,
        ):
            for block in model.iter_matches(queries, k=options.top_k, words=names, context=job):
                lexicon.append(block)
        if changed:
            with job.stage("write"):
                model.save(job.output(model_file.FILE_NAME))
        model.require_current()
        sizes = {"sources": len(sources), "targets": len(model.bias), "lexicon": lexicon.size}
        report = job.finish({"method": model.settings["method"], **sizes})
    print_results(report, f"{lexicon.size['sources']:,} of {len(sources):,} sources have a match")


def _model(job: Job, options: Options) -> Model:
    """Open the model, and reverse or extend it as the options say."""
    with job.stage("load"):
        model = open_model(options.model)
    if not isinstance(model, Model):
        raise InputError(f"{options.model} is not a retrieval model: use the output of `translate`")
    job.connect(options.cluster)
    with job.stage("solve"):
        if options.reverse:
            model = model.reversed(context=job)
        if path := options.add_targets:
            targets, names = _read(job, options, model, "target", path, options.target_words)
            model = model.with_targets(targets, names, context=job)
    return model


def _read(
    job: Job, options: Options, model: Model, side: str, path: Location, names: Location | None
) -> tuple[Vectors, Sequence[str] | None]:
    """Return new vectors and their ids, or None for ids that only number the rows."""
    with job.stage("load"):
        metric = model.settings["metric"]
        vectors = load_side(job, side, path, names, options.reading, metric, options.cluster)
    numbered = all(word == str(row) for row, word in enumerate(vectors.words))
    return vectors, None if numbered else vectors.words
