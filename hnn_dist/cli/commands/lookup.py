"""``hnn-dist lookup``: the translations or neighbours of a few words, from a saved model."""

from dataclasses import asdict, dataclass, field

from hnn_dist.cli.commands.spaces import PairOptions
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.data_warnings import excerpt, warn_about_data
from hnn_dist.embedding.pairs import nearest
from hnn_dist.errors import InputError
from hnn_dist.io.tables.lexicon import cell
from hnn_dist.loading import open_model
from hnn_dist.locations import Location
from hnn_dist.options import POSITIVE, option
from hnn_dist.retrieval.model import Model


@dataclass(frozen=True)
class Options:
    """Print the translations of WORDS, as the lines of a lexicon.

    MODEL is the output folder of `translate`, `embed` or `align`, or a model file. For a word that
    has no vector, near spellings are suggested and the exit code is 2. Put -- before a word that
    starts with a dash. Only the first look-up between two languages of a space, which solves HNN,
    and --reverse may start a cluster.

    Example:
      hnn-dist lookup en-de house water --top-k 3
      hnn-dist lookup space casa --from es --to de
    """

    model: Location = option(positional=True, help="An output folder, or a model file.")
    words: tuple[str, ...] = option(positional=True, help="Source words.")
    top_k: int = option(5, within=POSITIVE, help="Translations to list for each word.")
    reverse: bool = option(False, help="Translate the targets of a retrieval model instead.")
    pair: PairOptions = field(default_factory=PairOptions)
    cluster: ClusterOptions = field(default_factory=ClusterOptions)


def run(options: Options) -> None:
    model = _model(options)
    known, unknown, lines = [], [], []
    for word in options.words:
        try:
            model.source_row(word)
            known.append(word)
        except InputError as error:
            unknown.append(str(error))
    for word, translations in nearest(model, known, options.top_k).items():
        if not translations:
            warn_about_data("a word has no match, and so no row", excerpt(word))
        for rank, each in enumerate(translations, 1):
            numbers = {n: f"{v:.4g}" for n, v in each._asdict().items() if isinstance(v, float)}
            lines.append({"source": cell(word), "rank": str(rank), "target": cell(each.word)})
            lines[-1] |= numbers
    if lines:
        print("\n".join(map("\t".join, [lines[0], *(line.values() for line in lines)])))
    if unknown:
        raise InputError("\n".join(unknown))


def _model(options: Options) -> Model:
    opened = open_model(options.model)
    if isinstance(opened, Model):
        options.pair.require_unused(options.model)
        return opened.reversed(**asdict(options.cluster)) if options.reverse else opened
    if options.reverse:
        raise InputError(f"{options.model} is a space: choose the direction with --from and --to")
    return options.pair.model(opened, options.cluster, options.words)
