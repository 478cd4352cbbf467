"""The options of TI-LSA."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from hnn_dist.options import FRACTION, NON_NEGATIVE, POSITIVE, Range, option

_WINDOW = Range("from 1 to 1,000,000", lambda value: 1 <= value <= 1_000_000)
_POWER = Range("from 0 to 2", lambda value: 0 <= value <= 2)


@dataclass(frozen=True, kw_only=True)
class CountingOptions:
    """How text becomes the matrix X."""

    window: int = option(
        5, within=_WINDOW, help="Count contexts this many tokens to each side, within a line."
    )
    min_count: int = option(5, within=POSITIVE, help="Leave out words that occur fewer times.")
    max_words: int | None = option(
        None, within=POSITIVE, help="Keep only this many of each language's most frequent words."
    )
    weighting: Literal["counts", "log", "pmi", "ppmi"] = option(
        "ppmi", help="Counts, log(1 + count), pointwise mutual information, or its positive part."
    )
    smoothing: float = option(
        0.75, within=FRACTION, help="The power of the context counts in pmi and ppmi; 1 is none."
    )
    pretokenized: bool = option(False, help="The text is tokenised: split it only at spaces.")
    keep_case: bool = option(False, help="Do not lower-case the text.")


@dataclass(frozen=True, kw_only=True)
class SvdOptions:
    """The rank and the stopping rule of the truncated SVD."""

    rank: int = option(300, within=POSITIVE, help="Dimensions of the embedding.")
    tol: float = option(
        1e-3, within=FRACTION, help="Stop when every triplet's relative residual is this small."
    )
    max_restarts: int | None = option(
        None,
        within=NON_NEGATIVE,
        help="Stop Lanczos after this many restarts, and accept the result even above --tol. "
        "Without it, Lanczos goes on until it converges, and fails if it stalls.",
    )
    seed: int = option(0, within=NON_NEGATIVE, help="Seed of the random start.")


@dataclass(frozen=True, kw_only=True)
class EmbeddingOptions:
    """All that decides an embedding of text."""

    counting: CountingOptions
    svd: SvdOptions
    preset: Literal["paper"] | None = option(
        None,
        help="paper gives the TI-LSA paper's vectors: U of one decomposition of all languages, "
        "with no n-grams. It turns each auto into 0.",
    )
    power: float | Literal["auto"] = option(
        "auto",
        within=_POWER,
        help="Scale the singular vectors by this power of their values. auto is 0.25.",
    )
    grow: int | Literal["auto"] = option(
        "auto",
        within=NON_NEGATIVE,
        metavar="ROUNDS",
        help="Times that the dictionaries are extended with induced pairs. auto stops when "
        "held-out words stop gaining.",
    )

    def as_in_paper(self) -> Self:
        """Return the options of ``--preset paper``."""
        power, grow = (0 if value == "auto" else value for value in (self.power, self.grow))
        return replace(self, preset="paper", power=float(power), grow=int(grow))
