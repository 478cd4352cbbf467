"""``hnn-dist lookup``: the translations of a few words, from a saved model."""

from dataclasses import dataclass

from hnn_dist.api.loading import load_saved
from hnn_dist.api.retrieval.model import Model
from hnn_dist.errors import InputError
from hnn_dist.formats.tables.lexicon import COLUMNS, cell
from hnn_dist.locations import Location
from hnn_dist.options import POSITIVE, option


@dataclass(frozen=True)
class Options:
    """Print the translations of WORDS, as the lines of a lexicon. No cluster is started.

    MODEL is the output folder of `translate`, or a model file. For a word that has no vector, near
    spellings are suggested and the exit code is 2. Put -- before a word that starts with a dash.

    Example:
      hnn-dist lookup en-de house water --top-k 3
    """

    model: Location = option(positional=True, help="A folder from `translate`, or a model file.")
    words: tuple[str, ...] = option(positional=True, help="Source words.")
    top_k: int = option(5, within=POSITIVE, help="Translations to list for each word.")


def run(options: Options) -> None:
    model = Model(load_saved(options.model))
    known, unknown, lines = [], [], []
    for word in options.words:
        try:
            model.source_row(word)
            known.append(word)
        except InputError as error:
            unknown.append(str(error))
    for word, translations in model.lookup(*known, k=options.top_k).items():
        for rank, (target, *values) in enumerate(translations, 1):
            numbers = [f"{value:.4g}" for value in values if value is not None]
            lines.append([cell(word), str(rank), cell(target), *numbers])
    if lines:
        print("\n".join(map("\t".join, [COLUMNS[: len(lines[0])], *lines])))
    if unknown:
        raise InputError("\n".join(unknown))
