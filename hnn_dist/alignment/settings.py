"""The options for normalisation, the mapping and HNN's marginals."""

from dataclasses import dataclass, field
from typing import Literal

from hnn_dist.errors import InputError
from hnn_dist.locations import Location
from hnn_dist.options import NON_NEGATIVE, option

MappingName = Literal["procrustes", "least-squares", "cca", "reweighted", "contrastive"]


def parse_steps(text: str) -> str:
    """Check the value of ``--normalize``, and return it in canonical spelling."""
    if not isinstance(text, str):
        raise TypeError("give text such as 'unit,center,unit'")
    steps = [step.strip() for step in text.lower().replace("centre", "center").split(",")]
    if steps not in (["auto"], ["none"]) and not set(steps) <= {"unit", "center"}:
        raise ValueError("use 'auto', 'none', or 'unit' and 'center' joined by commas")
    return ",".join(steps)


@dataclass(frozen=True)
class MarginalOptions:
    """Which targets HNN expects to be chosen more often."""

    marginals: Literal["auto", "uniform", "rank", "frequency"] = option(
        "auto",
        help="HNN's marginals. rank suits files that list frequent words first; frequency reads "
        "the weights as word counts. auto takes weights as they are, is uniform with an explicit "
        "--balance, and otherwise chooses between uniform and rank.",
    )
    source_weights: Location | None = option(
        None, metavar="FILE", help="A word and its weight on each line, or a .npy of one a row."
    )
    target_weights: Location | None = option(None, metavar="FILE", help="The same for the targets.")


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
    mapping: Literal["auto", MappingName] = option(
        "auto",
        help="The mapping to fit. auto is contrastive with self-learning, unless the "
        "vocabulary is tiny or a simpler one does better on held-out pairs.",
    )
    self_learning: int | Literal["auto"] = option(
        "auto",
        within=NON_NEGATIVE,
        metavar="ROUNDS",
        help="Times that the mapping is refitted to its own confident matches. auto is 2, and 0 "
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
