"""Work out a listing for a solution: corrections, confidences, the cut, the assignment."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hnn_dist.data_warnings import warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.retrieval import partial
from hnn_dist.retrieval.criteria import Solution
from hnn_dist.retrieval.exact.matrix import DistanceMatrix
from hnn_dist.retrieval.inputs import Inputs
from hnn_dist.retrieval.matches import Matches, joined
from hnn_dist.retrieval.postprocess import corrections
from hnn_dist.retrieval.postprocess.features import DEPTH
from hnn_dist.retrieval.postprocess.listing import Listing, ListingOptions
from hnn_dist.retrieval.postprocess.rating import Rater
from hnn_dist.retrieval.postprocess.reranker import LEAST_WORDS
from hnn_dist.retrieval.postprocess.teaching import Taught, census_of, held_out_words, teach
from hnn_dist.settings import Method

_UNTAUGHT = (
    "With no held-out words to learn on, a confidence is the row's share of the plan. It orders "
    "the rows, and promises no precision."
)


@dataclass(frozen=True)
class Rules:
    """What a job is asked to list, for its inputs."""

    inputs: Inputs
    options: ListingOptions

    def check(self, method: Method) -> None:
        inputs, options = self.inputs, self.options
        corrections.check(inputs.pins, inputs.rejects, inputs.words, one_to_one=options.one_to_one)
        if options.no_match == "auto" and method != "hnn":
            raise InputError(
                f"only HNN can estimate the threshold of --no-match: give {method.upper()} a "
                "distance, or use --method hnn"
            )

    @property
    def can_learn(self) -> bool:
        return self.options.with_confidence and self.inputs.dictionary is not None

    def open_way_out(self, distances: DistanceMatrix) -> None:
        """Make the solve that follows a partial transport, if sources may have no match."""
        if (stated := self.options.no_match) is not None and distances.settings.method == "hnn":
            distances.dustbin_cost = (
                partial.usual_way_out(distances) if stated == "auto" else stated
            )

    def taught(self, distances: DistanceMatrix, solution: Solution, words: np.ndarray) -> Taught:
        listing = self._unrated(distances, solution)
        found = _search(listing, distances, solution)
        return teach(self.inputs, listing, found, words, rerank=self.options.rerank)

    def listing(
        self, distances: DistanceMatrix, solution: Solution, taught: Taught | None
    ) -> tuple[Listing, dict[str, Any]]:
        """Return the listing, and its part of the report.

        Unless it was ``taught`` under another mapping, no mapping has seen the seed.
        """
        inputs, options = self.inputs, self.options
        listing, facts = self._unrated(distances, solution), dict.fromkeys(("judge", "no_match"))
        if options.with_confidence:
            listing, facts = self._rated(listing, distances, solution, taught)
        if options.one_to_one:
            asking = listing.asking(inputs.source.words)
            listing = corrections.one_to_one(listing, asking, distances, solution.candidates)
        return listing, facts

    def _rated(
        self, listing: Listing, distances: DistanceMatrix, solution: Solution, taught: Taught | None
    ) -> tuple[Listing, dict[str, Any]]:
        inputs, estimates = self.inputs, self.options.no_match == "auto"
        words = held_out_words(inputs, None) if taught is None else np.empty(0, np.int64)
        if len(words) or estimates or (taught and taught.judges):
            found = _search(listing, distances, solution)
        if len(words):
            taught = teach(inputs, listing, found, words, rerank=self.options.rerank)
        facts: dict[str, Any] = {"judge": {"why": _UNTAUGHT, "reranked": False, "held_out": None}}
        if taught and taught.judges:
            census = census_of(inputs, listing, listing.measured(found))
            targets = inputs.target.words if inputs.spelt else ()
            rater = Rater(taught.judges, census, inputs.seed_rows, taught.held_out, targets)
            listing, facts["judge"] = replace(listing, rater=rater), taught.facts
        elif self.options.confidence or self.options.rerank:
            lost = (
                "confidences are not calibrated" + ", and nothing is reranked" * self.options.rerank
            )
            warn_about_data(
                f"with so few seed words {lost}", f"{LEAST_WORDS} must be held out, one in four"
            )
        if not (cutoff := listing.cutoff):
            return listing, facts | {"no_match": None}
        origin = "user"
        if estimates and taught and taught.judges:
            origin, cutoff = "seed", replace(cutoff, least=taught.least)
        elif estimates:
            least = partial.cut_by_decoys(
                listing.measured(found), listing.bias, distances.settings.epsilon
            )
            origin, cutoff = "data", replace(cutoff, least=least)
        distance = min(cutoff.dustbin_cost, cutoff.farthest)
        cut = {"threshold_from": origin, "distance": distance, "least_confidence": cutoff.least}
        return replace(listing, cutoff=cutoff), facts | {"no_match": cut}

    def _unrated(self, distances: DistanceMatrix, solution: Solution) -> Listing:
        inputs, stated, cutoff = self.inputs, self.options.no_match, None
        pins, rejects = (corrections.measured(p, distances) for p in (inputs.pins, inputs.rejects))
        if stated is not None:
            dustbin_cost = np.inf if distances.dustbin_cost is None else distances.dustbin_cost
            cutoff = partial.Cutoff(dustbin_cost, np.inf if stated == "auto" else stated)
        epsilon, rated = distances.settings.temperature, self.options.with_confidence
        return Listing(solution.bias, epsilon, pins, rejects, with_confidence=rated, cutoff=cutoff)


def _search(listing: Listing, distances: DistanceMatrix, solution: Solution) -> Matches:
    depth = listing.depth(DEPTH)
    return joined(distances.search(solution.bias, depth, candidates=solution.candidates))
