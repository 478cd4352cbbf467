"""Matches as the lines of a lexicon, and the filters that choose a dictionary from them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np

from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.errors import InputError
from hnn_dist.io.tables.lexicon import Entry
from hnn_dist.metrics.precision import least_confidence
from hnn_dist.options import FRACTION, POSITIVE, option
from hnn_dist.retrieval.matches import Matches
from hnn_dist.retrieval.postprocess.processor import PostProcessor
from hnn_dist.settings import Settings

_MIN_HELD_OUT = 200  # with fewer, a precision is uncertain by more than four points


@dataclass(frozen=True, kw_only=True)
class DictionaryOptions:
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
        return self != DictionaryOptions(cluster=self.cluster)


def check_filters(options: DictionaryOptions, settings: Settings, processor: PostProcessor) -> None:
    """Refuse a filter that needs probabilities or confidences which the model lacks."""
    if options.min_probability and not settings.has_plan:
        raise InputError(
            "--min-probability needs an ISF or HNN model, and this one is "
            f"{settings.method.upper()}, which has no probabilities: use --mutual"
        )
    if not options.min_precision:
        return
    if not processor.with_confidence:
        raise InputError("--min-precision needs confidences: fit again with --confidence")
    held_out = processor.calibrator.held_out if processor.calibrator else 0
    if held_out < _MIN_HELD_OUT:
        raise InputError(
            f"the seed is too small to promise a precision: confidences were learnt on "
            f"{held_out} held-out words, and --min-precision needs {_MIN_HELD_OUT}. Fit with "
            f"a seed of {4 * _MIN_HELD_OUT} words or more, or use --min-probability"
        )


def entries_by_source(
    found: Matches, source_words: Sequence[str], target_words: Sequence[str]
) -> Iterator[list[Entry]]:
    """Yield the lexicon's lines for each query of a search."""
    measures = found.scores, found.probabilities, found.distances, found.confidences
    for i, row in enumerate(found.rows.tolist()):
        values = (repeat(None) if each is None else each[i].tolist() for each in measures)
        places = enumerate(zip(found.indices[i].tolist(), *values, strict=False), 1)
        yield [Entry(source_words[row], n, target_words[j], *v) for n, (j, *v) in places if j >= 0]


def filter_entries(
    lexicon: Sequence[Entry],
    options: DictionaryOptions,
    processor: PostProcessor,
    words: tuple[Sequence[str], Sequence[str]],
    mutual_pairs: np.ndarray | None,
) -> list[Entry]:
    """Return the lines that pass the filters or are pinned. ``mutual_pairs`` is (p, 2) rows."""

    def named(pairs: Iterable[Sequence[int]]) -> set[tuple[str, str]]:
        return {(words[0][i], words[1][j]) for i, j in pairs}

    mutual = None if mutual_pairs is None else named(mutual_pairs)
    pins = named(processor.pins.rows if processor.pins else ())

    def passes(entry: Entry) -> bool:
        likely = (entry.probability or 0) >= (options.min_probability or 0)
        both_ways = mutual is None or (entry.source, entry.target) in mutual
        return entry.rank <= options.top_k and likely and both_ways

    least = 0.0
    if options.min_precision and (calibrator := processor.calibrator):
        # The mapping was fitted to the seed's words, so they would inflate the expected precision.
        seed = {words[0][row] for row in calibrator.seed_rows.tolist()}
        passed = list(filter(passes, lexicon))
        others = [entry for entry in passed if entry.source not in seed] or passed
        confidences = [entry.confidence for entry in others]
        least = least_confidence(confidences, options.min_precision, calibrator.held_out)
    return [
        entry
        for entry in lexicon
        if (passes(entry) and (entry.confidence or 0) >= least)
        or (entry.source, entry.target) in pins
    ]
