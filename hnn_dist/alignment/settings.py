"""What a user can say about normalisation, the mapping and the marginals."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

from hnn_dist.alignment.normalization import parse_steps
from hnn_dist.errors import InputError
from hnn_dist.options import NON_NEGATIVE, option
from hnn_dist.retrieval.marginals import MarginalOptions
from hnn_dist.retrieval.settings import RetrievalOptions

T = TypeVar("T", "AlignmentOptions", RetrievalOptions)


@dataclass(frozen=True)
class AlignmentOptions:
    """How the two sets of vectors are brought into one space."""

    preset: Literal["paper"] | None = option(
        None,
        help="paper turns every auto into the HNN paper's setting: raw vectors, Procrustes, "
        "epsilon 1/30 (0.1 for sqeuclidean), balance 1 and uniform marginals.",
    )
    normalize: str = option(
        "auto",
        parse=parse_steps,
        metavar="STEPS",
        help="Steps for each side before the mapping: 'unit' and 'center' joined by commas, or "
        "'none'. auto is unit,center,unit, and none for aligned vectors.",
    )
    mapping: Literal["auto", "procrustes", "least-squares", "cca", "reweighted", "contrastive"] = (
        option(
            "auto",
            help="The mapping to fit. auto is contrastive with self-learning, unless the "
            "vocabulary is tiny or a simpler one does better on held-out pairs.",
        )
    )
    self_learning: int | Literal["auto"] = option(
        "auto",
        within=NON_NEGATIVE,
        metavar="ROUNDS",
        help="Times that the mapping is refitted to its own confident matches. auto is 3, and 0 "
        "with an explicit --mapping.",
    )
    weighting: MarginalOptions = field(default_factory=MarginalOptions)

    def require_no_mapping(self) -> None:
        """Refuse options that aligned vectors would silently ignore."""
        if self.mapping != "auto" or self.self_learning not in ("auto", 0):
            raise InputError(
                "aligned vectors are not mapped: leave out --mapping and --self-learning, "
                "or give a seed dictionary in place of --aligned"
            )

    def under_preset(
        self, retrieval: RetrievalOptions
    ) -> tuple["AlignmentOptions", RetrievalOptions]:
        """Return both groups of options with the preset's values in place of their autos."""
        if self.preset is None:
            return self, retrieval
        epsilon = 1 / 30 if retrieval.metric == "cosine" else 0.1
        return (
            _filled(self, normalize="none", mapping="procrustes"),
            _filled(retrieval, epsilon=epsilon, balance=1.0, csls_k=10),
        )


def _filled(options: T, **values: Any) -> T:
    return replace(options, **{k: v for k, v in values.items() if getattr(options, k) == "auto"})
