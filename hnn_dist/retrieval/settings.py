"""The options of retrieval, for the command line, configs and ``fit``."""

from dataclasses import dataclass, fields
from typing import Any, Literal

from hnn_dist.errors import InputError
from hnn_dist.options import FRACTION, POSITIVE, option
from hnn_dist.settings import Method, Metric, Settings, Solver

APPROXIMATE_TOL = 0.05
"""The sampling error of the IVF matrix is larger than this, so a lower ``tol`` gains nothing."""


@dataclass(frozen=True, kw_only=True)
class RetrievalOptions:
    """How targets are ranked for a source."""

    method: Method = option(Settings.method, help="The retrieval criterion.")
    metric: Metric = option(Settings.metric, help="The distance: 1 - cosine, or squared Euclidean.")
    epsilon: float | Literal["auto"] = option(
        "auto", within=POSITIVE, help="Temperature of ISF and HNN, in units of distance."
    )
    balance: float | Literal["auto"] = option(
        "auto", within=FRACTION, help="How strictly HNN enforces equal preference; 1 is the paper."
    )
    csls_k: int | Literal["auto"] = option(
        "auto", within=POSITIVE, help="Sources that CSLS averages over for each target."
    )
    tol: float | Literal["auto"] = option(
        "auto",
        within=POSITIVE,
        help=f"Marginal error at which HNN stops. auto is {Settings.tol}, and {APPROXIMATE_TOL} "
        "with --approximate.",
    )
    solver: Solver = option(
        Settings.solver,
        help="HNN's solver. auto is sketch, or anderson for a tiny job or a tight --memory; primal "
        "and gradient are the paper's Algorithms 1 and 2.",
    )
    max_passes: int | None = option(
        None,
        within=POSITIVE,
        help="Stop HNN after this many passes, and accept the result even above --tol. Without it, "
        "HNN goes on until it converges, and fails if it stalls.",
    )
    precision: Literal["auto", "half", "single", "double"] = option(
        Settings.precision,
        help="Width of the inner products' inputs. auto is the narrowest that resolves --epsilon "
        "and --tol.",
    )
    keep_tiles: Literal["auto", "never"] = option(
        Settings.keep_tiles, help="auto keeps the distance matrix between passes when it fits."
    )
    approximate: bool = option(
        False, help="Skip most pairs with an IVF index, for very large vocabularies."
    )
    effort: float = option(
        Settings.effort,
        within=POSITIVE,
        help="With --approximate: a multiplier of nprobe, so 2 probes twice as many pairs.",
    )

    def __post_init__(self) -> None:
        if self.approximate and self.solver == "primal":
            raise InputError("--solver primal needs every pair; leave it or --approximate out")

    def resolve(
        self,
        *,
        epsilon: float = Settings.epsilon,
        balance: float = Settings.balance,
        csls_k: int = Settings.csls_k,
    ) -> Settings:
        """Return the settings, with the given values wherever the user said ``auto``."""
        values: dict[str, Any] = {f.name: getattr(self, f.name) for f in fields(Settings)}
        chosen: dict[str, Any] = {"epsilon": epsilon, "balance": balance, "csls_k": csls_k}
        chosen["tol"] = APPROXIMATE_TOL if self.approximate else Settings.tol
        return Settings(**values | {k: v for k, v in chosen.items() if values[k] == "auto"})
