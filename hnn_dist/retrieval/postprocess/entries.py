"""A model's pairs as lines of a lexicon, and the choice of those to publish."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import chain, repeat
from typing import Any

from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.errors import InputError
from hnn_dist.io.tables.lexicon import Entry
from hnn_dist.metrics.calibration import least_confidence
from hnn_dist.options import FRACTION, POSITIVE, option
from hnn_dist.retrieval import reuse
from hnn_dist.retrieval.matches import Matches
from hnn_dist.retrieval.search import Searcher

_LEAST_HELD_OUT = 200  # with fewer, a precision is uncertain by more than four points


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which pairs make a dictionary. Pinned ones always do."""

    top_k: int = option(1, within=POSITIVE, help="Keep this many translations of a word, at most.")
    min_probability: float | None = option(
        None, within=FRACTION, help="Keep only translations at least this probable (ISF and HNN)."
    )
    min_precision: float | None = option(
        None,
        within=FRACTION,
        metavar="P",
        help="Keep the largest dictionary that is expected to be this precise, such as 0.9. It "
        "needs a model with --confidence.",
    )
    mutual: bool = option(False, help="Keep only pairs that are each other's best match.")
    cluster: ClusterOptions = field(default_factory=ClusterOptions)

    @property
    def filters(self) -> bool:
        return self != Selection(cluster=self.cluster)

    def check(self, model: Searcher) -> None:
        """Refuse a filter for which the model has no figures."""
        if self.min_probability and not model.settings.has_plan:
            raise InputError(
                "--min-probability needs an ISF or HNN model, and this one is "
                f"{model.settings.method.upper()}, which has no probabilities: use --mutual"
            )
        if not self.min_precision:
            return
        if not model.listing.with_confidence:
            raise InputError("--min-precision needs confidences: fit again with --confidence")
        held_out = model.listing.rater.held_out if model.listing.rater else 0
        if held_out < _LEAST_HELD_OUT:
            raise InputError(
                f"the seed is too small to promise a precision: confidences were learnt on "
                f"{held_out} held-out words, and --min-precision needs {_LEAST_HELD_OUT}. Fit with "
                f"a seed of {4 * _LEAST_HELD_OUT} words or more, or use --min-probability"
            )


def by_source(
    found: Matches, source_words: Sequence[str], target_words: Sequence[str]
) -> Iterator[list[Entry]]:
    """Yield the entries of each row of a search."""
    measures = found.scores, found.probabilities, found.distances, found.confidences
    for i, row in enumerate(found.rows.tolist()):
        values = (repeat(None) if each is None else each[i].tolist() for each in measures)
        places = enumerate(zip(found.indices[i].tolist(), *values, strict=False), 1)
        yield [Entry(source_words[row], n, target_words[j], *v) for n, (j, *v) in places if j >= 0]


def selected(
    model: Searcher, selection: Selection, lexicon: list[Entry] | None = None, client: Any = None
) -> list[Entry]:
    """Return the chosen pairs of a ``lexicon``, or of a new search."""
    selection.check(model)
    saved, words = model.saved, (model.saved.source.words, model.saved.target.words)
    if lexicon is None or selection.mutual:
        with model.cluster(len(words[0]), client, asdict(selection.cluster)) as runtime:
            if lexicon is None:
                blocks = model.blocks(
                    runtime, saved.source.rows, model.fitted, selection.top_k, True
                )
                lexicon = [*chain.from_iterable(e for b in blocks for e in by_source(b, *words))]
            mutual = _named(reuse.mutual_pairs(model, runtime) if selection.mutual else (), words)
    pins = _named(model.listing.pins.rows if model.listing.pins else (), words)

    def passes(entry: Entry) -> bool:
        likely = (entry.probability or 0) >= (selection.min_probability or 0)
        both_ways = not selection.mutual or (entry.source, entry.target) in mutual
        return entry.rank <= selection.top_k and likely and both_ways

    least = 0.0
    if selection.min_precision and (rater := model.listing.rater):
        # The seed's words are easy, and must not make up for worse ones among the rest.
        seed, passed = {words[0][row] for row in rater.seed.tolist()}, [*filter(passes, lexicon)]
        others = [entry for entry in passed if entry.source not in seed] or passed
        sure = [entry.confidence for entry in others]
        least = least_confidence(sure, selection.min_precision, rater.held_out)
    return [
        entry
        for entry in lexicon
        if (passes(entry) and (entry.confidence or 0) >= least)
        or (entry.source, entry.target) in pins
    ]


def _named(pairs: Iterable[Any], words: Sequence[Sequence[str]]) -> set[tuple[str, str]]:
    return {(words[0][i], words[1][j]) for i, j in pairs}
