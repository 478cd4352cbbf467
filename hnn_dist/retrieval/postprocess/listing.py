"""From a plain search to what a model lists. The lexicon, look-ups and searches all pass here."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal, Self

import numpy as np

from hnn_dist.io.stored.model_file import Parts, SavedModel
from hnn_dist.locations import Location
from hnn_dist.options import POSITIVE, option
from hnn_dist.retrieval.matches import Matches
from hnn_dist.retrieval.partial import Cutoff
from hnn_dist.retrieval.postprocess.features import DEPTH, log_chances
from hnn_dist.retrieval.postprocess.lists import Pairs, is_listed, led_by, without
from hnn_dist.retrieval.postprocess.rating import Rater
from hnn_dist.settings import Settings

NO_PAIRS = Pairs.of(np.empty((0, 2), np.int64))
_PAIRS = "pins", "rejects", "assigned"


@dataclass(frozen=True, kw_only=True)
class ListingOptions:
    """What is listed for a source, beyond its best targets in their order."""

    confidence: bool = option(
        False, help="Add each row's distance, and the chance that it is right, learnt on the seed."
    )
    rerank: bool = option(
        False, help="Reorder the best targets by spelling and other evidence. Adds --confidence."
    )
    no_match: float | Literal["auto"] | None = option(
        None,
        within=POSITIVE,
        bare="auto",
        metavar="DISTANCE",
        help="A source may have no partner, and then has no row. Without a value, the distance "
        "beyond which none is preferred is estimated. Adds --confidence.",
    )
    one_to_one: bool = option(False, help="No target is the first choice of two sources.")
    pin: tuple[Location, ...] = option(
        (), metavar="DICT", help="Pairs that are always listed first. They also join the seed."
    )
    reject: tuple[Location, ...] = option(
        (), metavar="DICT", help="Pairs that are never listed, nor learnt from."
    )

    @property
    def with_confidence(self) -> bool:
        return self.confidence or self.rerank or self.no_match is not None


PLAIN = ListingOptions()


@dataclass(frozen=True)
class Queries:
    """Who asks. By default, the fitted sources.

    Attributes
    ----------
    origins : (q,) int64, optional
        The fitted source that each query is, or -1 for a new one.
    words : sequence of str, optional
        Each query's spelling. None for bare vectors.
    """

    origins: np.ndarray | None = None
    words: Sequence[str] | None = None

    def origins_of(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.origins is None else self.origins[rows]


@dataclass(frozen=True)
class Listing:
    """A model's rules, which act on any block of matches alone, in any process.

    Attributes
    ----------
    assigned : Pairs, optional
        Every first choice of a one-to-one model. A fitted source that has none is not listed.
    rater : Rater, optional
        What was learnt from the seed. Without it, a confidence is the row's share of the plan.
    """

    bias: np.ndarray
    epsilon: float | None
    pins: Pairs | None = None
    rejects: Pairs | None = None
    assigned: Pairs | None = None
    _: KW_ONLY
    with_confidence: bool = False
    rater: Rater | None = None
    cutoff: Cutoff | None = None

    @classmethod
    def of(cls, saved: SavedModel) -> Self:
        parts = saved.parts
        return cls(
            saved.bias,
            Settings(**saved.settings).temperature,
            *(Pairs(**parts[name]) if name in parts else None for name in _PAIRS),
            with_confidence="confidence" in parts,
            rater=Rater.of(parts, saved.target.words) if "judge" in parts else None,
            cutoff=Cutoff(**parts["cutoff"]) if "cutoff" in parts else None,
        )

    def parts(self) -> Parts:
        """Return what a model file must hold of these rules."""
        pairs = {name: getattr(self, name) for name in _PAIRS}
        return {
            **{name: each._asdict() for name, each in pairs.items() if each is not None},
            **({"confidence": {}} if self.with_confidence else {}),
            **(self.rater.parts() if self.rater else {}),
            **({"cutoff": vars(self.cutoff)} if self.cutoff else {}),
        }

    @property
    def is_plain(self) -> bool:
        return not self.parts()

    def asking(self, words: Sequence[str]) -> Queries:
        """Describe the fitted sources. Their words travel only if they are needed."""
        return Queries(None, words if self.rater and self.rater.targets else None)

    def depth(self, k: int) -> int:
        """Return how deep a search must go for ``k`` targets to be listed."""
        competing = max(k, DEPTH) if self.with_confidence else k
        return min(competing + (self.rejects or NO_PAIRS).longest, len(self.bias))

    def measured(self, found: Matches) -> Matches:
        """Return a plain search with the distances and the plan's entries that are listed."""
        if self.with_confidence:
            distances = (self.bias[found.indices] - found.scores).astype(found.scores.dtype)
            found = replace(found, distances=distances.clip(0))
        return self.cutoff.in_plan(found, self.epsilon) if self.cutoff and self.epsilon else found

    def allowed(self, found: Matches, queries: Queries) -> Matches:
        rejected, _ = (self.rejects or NO_PAIRS).lists(queries.origins_of(found.rows))
        return without(found, is_listed(found.indices, rejected))

    def candidates(self, found: Matches, queries: Queries) -> Matches:
        """Return the lists of a plain search before any pair is put first."""
        listed, rows = self.allowed(self.measured(found), queries), found.rows
        if self.rater:
            words = queries.words and [queries.words[row] for row in rows.tolist()]
            listed = self.rater.rated(listed, queries.origins_of(rows), words)
        elif self.with_confidence:
            shares = np.exp(log_chances(listed)) * (listed.indices >= 0)
            listed = replace(listed, confidences=shares.astype(listed.scores.dtype))
        return self.cutoff.cut(listed) if self.cutoff else listed

    def apply(self, found: Matches, queries: Queries, k: int, all_pins: bool = False) -> Matches:
        """Return the ``k`` first targets of each query. With ``all_pins`` it may have more."""
        listed, origins = self.candidates(found, queries), queries.origins_of(found.rows)
        found = self.measured(found)
        pins = self._leaders(self.pins or NO_PAIRS, origins, found)
        listed = led_by(listed, pins)
        if listed.confidences is not None:
            listed.confidences[is_listed(listed.indices, pins.indices) & (listed.indices >= 0)] = 1
        if self.assigned is not None:
            first = self._leaders(self.assigned, origins, found)
            left_out = (origins >= 0) & (first.indices < 0).all(axis=1)
            listed = without(led_by(listed, first), left_out[:, None])
        return self.cut(listed, queries, k, all_pins)

    def cut(self, listed: Matches, queries: Queries, k: int, all_pins: bool) -> Matches:
        """Shorten what :meth:`apply` gave."""
        k = min(k, len(self.bias))
        if not (self.pins and all_pins):
            return listed.head(len(listed.rows), k)
        pins, _ = self.pins.lists(queries.origins_of(listed.rows))
        lengths = (pins >= 0).sum(axis=1).clip(k)
        listed = listed.head(len(lengths), lengths.max(initial=k))
        return without(listed, np.arange(listed.indices.shape[1]) >= lengths[:, None])

    def _leaders(self, pairs: Pairs, origins: np.ndarray, found: Matches) -> Matches:
        """Return some sources' ``pairs`` as matches. The search need not have met them."""
        targets, distances = pairs.lists(origins)
        scores, chances = self.bias[targets] - distances, None
        if self.epsilon and found.probabilities is not None:
            behind = np.minimum(scores - found.scores[:, :1], 0) / self.epsilon
            chances = found.probabilities[:, :1] * np.exp(behind)
        return Matches(found.rows, targets, scores, chances, distances, np.zeros(targets.shape))
