"""The settings of one retrieval, as every layer reads them and a model file stores them."""

from dataclasses import dataclass, replace
from typing import Literal

Method = Literal["nn", "isf", "csls", "hnn"]
Metric = Literal["cosine", "sqeuclidean"]
Solver = Literal["auto", "sketch", "anderson", "sinkhorn", "gradient", "primal"]

METHODS: tuple[Method, ...] = ("nn", "isf", "csls", "hnn")

FORMER_LIMITS = {"max_passes": 500, "max_restarts": 100}
"""The defaults up to 1.2.0, which the configs recorded by those releases spell out."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of retrieval, with a value for every number. The defaults are the paper's.

    ``RetrievalOptions`` describes the fields. Their names are part of the model file's format.
    """

    method: Method = "hnn"
    metric: Metric = "cosine"
    epsilon: float = 1 / 30
    balance: float = 1.0
    csls_k: int = 10
    tol: float = 1e-3
    solver: Solver = "auto"
    max_passes: int | None = None
    precision: Literal["auto", "half", "single", "double"] = "auto"
    keep_tiles: Literal["auto", "never"] = "auto"
    approximate: bool = False
    effort: float = 1.0

    @property
    def has_plan(self) -> bool:
        """Whether the method has a transport plan, and so probabilities."""
        return self.method in ("isf", "hnn")

    @property
    def temperature(self) -> float | None:
        """``epsilon`` if the method has a transport plan, else None."""
        return self.epsilon if self.has_plan else None

    def for_search(self) -> "Settings":
        """Return the settings of an exact search alone, which reserves no memory for a solver."""
        return replace(self, solver="auto", keep_tiles="never", approximate=False)
