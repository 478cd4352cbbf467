"""What a user can say about normalisation and the mapping."""

from dataclasses import dataclass
from typing import Literal

from hnn_dist.alignment.normalization import parse_steps
from hnn_dist.options import option


@dataclass(frozen=True)
class AlignmentOptions:
    """How the two sets of vectors are brought into one space."""

    normalize: str = option(
        "auto",
        parse=parse_steps,
        metavar="STEPS",
        help="Steps for each side before the mapping: 'unit' and 'center' joined by commas, or "
        "'none'. 'auto' is unit,center,unit, and none for aligned vectors.",
    )
    mapping: Literal["auto", "procrustes", "least-squares"] = option(
        "auto", help="How the mapping is fitted to the seed dictionary."
    )
