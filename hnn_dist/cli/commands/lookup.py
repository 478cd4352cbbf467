"""``lookup`` and ``diff``: print translations from saved results."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING

from hnn_dist import Model, diff, load
from hnn_dist.changes import Change
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.data_warnings import excerpt, warn_about_data
from hnn_dist.embedding.pairs import direction, nearest, spelt_vector
from hnn_dist.errors import InputError
from hnn_dist.io.tables.lexicon import cell
from hnn_dist.locations import Location
from hnn_dist.options import POSITIVE, flatten, option
from hnn_dist.retrieval.export import entries_by_source

if TYPE_CHECKING:  # a look-up in a retrieval model does not import SciPy
    from hnn_dist import Embedding
    from hnn_dist.embedding.subwords import Speller

log = logging.getLogger("hnn_dist")


@dataclass(frozen=True, kw_only=True)
class PairOptions:
    """Two languages of a space."""

    from_: str | None = option(
        None, metavar="LANG", help="In a space, the source language. Default: the first that fits."
    )
    to: str | None = option(
        None, metavar="LANG", help="In a space, the target language. Default: the first other one."
    )
    approximate: bool = option(False, help="In a very large space, solve HNN approximately.")

    def require_unused(self, path: object) -> None:
        if self != PairOptions():
            raise InputError(
                f"{path} is a retrieval model, whose two sides are fixed: --from, --to and "
                "--approximate are for the folders of `embed` and `align`"
            )

    def model(
        self, space: "Embedding", cluster: ClusterOptions, words: Sequence[str] = ()
    ) -> Model:
        """Return the model of the two languages. ``words`` help to choose the source."""
        source, target = direction(space.words, self.from_, self.to, words)
        if len(space.words) > 1 and not (self.from_ and self.to):
            log.info("from %s to %s; --from and --to choose others", source, target)
        return space.model(source, target, approximate=self.approximate, **flatten(cluster))


@dataclass(frozen=True)
class LookupCommand:
    """Print the translations of WORDS, as the lines of a lexicon.

    MODEL is the output folder of `translate`, `embed` or `align`, or a model file. For a word that
    has no vector, near spellings are suggested and the exit code is 2. Put -- before a word that
    starts with a dash. A word with no match gets its best candidate, with "no match" for a rank.
    Only the first look-up between two languages of a space, which solves HNN, and --reverse may
    start a cluster.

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

    def run(self) -> None:
        model, speller = self._model()
        known, unknown, lines = [], [], []
        for word in self.words:
            try:
                if spelt_vector(model, word, speller) is None:
                    model.source_row(word)
                known.append(word)
            except InputError as error:
                unknown.append(str(error))
        for word, translations in nearest(model, known, self.top_k, speller).items():
            ranked = [(str(rank), each.word, each) for rank, each in enumerate(translations, 1)]
            if not ranked:
                ids = model.source_words, model.target_words
                (best,) = entries_by_source(model.candidates(word), *ids)
                ranked = [("no match", each.target, each) for each in best]
            if not ranked:
                warn_about_data("a word has no match, and so no row", excerpt(word))
            for rank, target, each in ranked:
                numbers = {n: f"{v:.4g}" for n, v in each._asdict().items() if isinstance(v, float)}
                lines.append({"source": cell(word), "rank": rank, "target": cell(target)} | numbers)
        if lines:
            print("\n".join(map("\t".join, [lines[0], *(line.values() for line in lines)])))
        if unknown:
            raise InputError("\n".join(unknown))

    def _model(self) -> tuple[Model, "Speller | None"]:
        opened = load(self.model, mmap=True)
        if isinstance(opened, Model):
            self.pair.require_unused(self.model)
            return opened.reversed(**asdict(self.cluster)) if self.reverse else opened, None
        if self.reverse:
            raise InputError(f"{self.model} is a space: choose the direction with --from and --to")
        source, _ = direction(opened.words, self.pair.from_, self.pair.to, self.words)
        return self.pair.model(opened, self.cluster, self.words), opened[source].speller


@dataclass(frozen=True)
class DiffCommand:
    """Print the sources whose translations differ between BEFORE and AFTER, as a table with tabs.

    Each is an output folder, a lexicon or a model file.

    Example:
      hnn-dist diff en-de corrected
    """

    before: Location = option(positional=True, help="The earlier run.")
    after: Location = option(positional=True, help="The later run.")
    top_k: int = option(1, within=POSITIVE, help="Compare this many translations of each source.")

    def run(self) -> None:
        changes = diff(self.before, self.after, k=self.top_k)
        print("\t".join(Change._fields))
        for source, change, *lists in changes:
            print(cell(source), change, *(cell(" | ".join(each)) for each in lists), sep="\t")
        counts = Counter(each.change for each in changes)
        summary = ", ".join(f"{n:,} {kind}" for kind, n in counts.items())
        log.info("%s", summary or "nothing changed")
