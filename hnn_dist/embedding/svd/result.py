"""The result of a truncated SVD. It needs only NumPy, so that a stored one opens quickly."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from html import escape
from typing import Any

import numpy as np


@dataclass(frozen=True, repr=False)
class Decomposition:
    """``A ~ U diag(S) V^T``. It unpacks as SciPy's result does: ``U, s, Vt = result``.

    Attributes
    ----------
    U, S, V : arrays of shapes (m, k), (k,) and (n, k)
        ``S`` descends. ``U`` and ``V`` are float32 where that met the tolerance, else float64. In
        each column of ``U``, the entry of largest magnitude is positive.
    residuals : array of shape (k,)
        The larger of ``|A v - s u|`` and ``|A^T u - s v|``, over ``max(s, S[0] / 1000)``. They are
        measured by products at the end, not estimated.
    converged : bool
        Whether every residual is within the tolerance.
    products : int
        The number of matrix-vector products with ``A`` or its transpose.
    restarts : int
    report : dict
        From :func:`hnn_dist.decompose`, what ``report.json`` says of the matrix and the solver.
    """

    U: np.ndarray
    S: np.ndarray
    V: np.ndarray
    residuals: np.ndarray
    converged: bool
    products: int
    restarts: int
    report: dict[str, Any] = field(default_factory=dict)

    @property
    def Vt(self) -> np.ndarray:
        """The right singular vectors as rows, (k, n)."""
        return self.V.T

    @property
    def max_residual(self) -> float:
        return float(self.residuals.max())

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.U, self.S, self.Vt))

    def __repr__(self) -> str:
        state = "converged" if self.converged else "not converged"
        return (
            f"<hnn_dist.Decomposition: rank {len(self.S)} of {len(self.U):,} x {len(self.V):,}, "
            f"{state}, largest residual {self.max_residual:.1e}>"
        )

    def _repr_html_(self) -> str:
        facts = {
            "Matrix": f"{len(self.U):,} x {len(self.V):,}",
            "Rank": f"{len(self.S):,}",
            "Singular values": f"{self.S[0]:.4g} to {self.S[-1]:.4g}",
            "Converged": "yes" if self.converged else "no",
            "Largest residual": f"{self.max_residual:.1e}",
            "Products": f"{self.products:,}",
        }
        return html_table("hnn_dist.Decomposition", facts)


def html_table(caption: str, facts: Mapping[str, str]) -> str:
    """Return a two-column table for a notebook, with all text escaped."""
    rows = (f"<tr><th>{escape(k)}</th><td>{escape(v)}</td></tr>" for k, v in facts.items())
    return f"<table><caption>{escape(caption)}</caption>{''.join(rows)}</table>"
