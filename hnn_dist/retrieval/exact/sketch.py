"""A sparse model of the plan, on which the workers take the solver's step between two passes.

A round on it takes less time than a round of tasks, so the workers form a team for the step. Each
member keeps the samples of its own blocks, and a round is one sum among them.
"""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from hnn_dist.cluster.communicator import Communicator, CommunicatorError
from hnn_dist.cluster.executor import Remote, Runtime
from hnn_dist.kernels import sampled
from hnn_dist.kernels.arrays import Array, module_of, to_host
from hnn_dist.retrieval.exact.passes import Share, log_of_mass

log = logging.getLogger("hnn_dist")

UNSEEN = 0.003
"""The share of each column that a sketch treats as spread evenly over all rows."""

_LARGEST_EXPONENT = 300.0
_MOST_TEAMS = 4


class Sketch:
    """One member's view of the preference near the ``bias`` of a pass. Arrays are on its device.

    The sample holds the large entries and an unbiased draw of the small ones, so it responds to
    a change of bias much as the plan does. Only that response is taken from it: it multiplies
    the pass's true column sums, so the model has the true fixed point.

    Attributes
    ----------
    anchor : (n,) array
        The logarithm of those sums.
    slack : float
        How far they can be from the preference, in all. It is 0 unless the rows were divided by a
        guess at their sums, and unbounded after a pass in too low a precision.
    """

    def __init__(
        self,
        comm: Communicator,
        pool: Executor,
        shares: Sequence[Share],
        bias: np.ndarray,
        rows: int,
    ) -> None:
        self._comm, self._pool, self._shares = comm, pool, shares
        self._xp = xp = module_of(shares[0].weights)
        self.bias = xp.asarray(bias)
        self._samples = [sampled.for_rounds(share.sample, len(bias)) for share in shares]
        mass = comm.sum(xp.asarray(sum(share.mass for share in shares)))
        lost = sum(float((share.weights * share.unmatched).sum()) for share in shares)
        lost = float(comm.sum(np.array([lost]))[0])
        total = float(mass.sum()) + lost  # an error common to all guesses does no harm
        mass /= total
        totals = [share.totals / total for share in shares]
        slack = sum(float(abs(t - s.weights).sum()) for t, s in zip(totals, shares, strict=True))
        self.slack = np.inf if shares[0].is_rough else float(comm.sum(np.array([slack]))[0])
        self.anchor = log_of_mass(mass, rows)
        # Stands for the entries not drawn, so that a column with none follows its own bias.
        self._unseen, self._unseen_lost = UNSEEN * xp.exp(self.anchor), UNSEEN * lost / total
        self._sampled = self._column_sums(xp.ones(len(bias)), totals) + self._unseen

    def log_preference(self, bias: Array, epsilon: float) -> Array:
        """Estimate ``log pf``. Every member must ask the same."""
        factors = self._factors(bias, epsilon)
        mass = self._column_sums(factors, [share.weights for share in self._shares])
        mass += self._unseen * (UNSEEN / ((self._unseen * factors).sum() + self._unseen_lost))
        return self.anchor + self._xp.log(mass * factors / self._sampled)

    def log_normalizers(self, bias: Array, epsilon: float) -> list[np.ndarray]:
        """Predict the log-sums of this member's rows under another bias, block by block."""
        xp, factors, found = self._xp, self._factors(bias, epsilon), []
        for share, sample in zip(self._shares, self._samples, strict=True):
            rest = share.unmatched + 1e-200
            after, before = (sample.row_sums(f) + rest for f in (factors, xp.ones(len(bias))))
            found.append(to_host(share.log_sums + xp.log(after / before)))
        return found

    def _factors(self, bias: Array, epsilon: float) -> Array:
        change = (bias - self.bias) / epsilon
        return self._xp.exp(change.clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT))

    def _column_sums(self, factors: Array, weights: Sequence[Array]) -> Array:
        threads = min(self._comm.threads, len(weights)) if self._xp is np else 1

        def some(first: int) -> Array:
            sums = self._xp.zeros(len(factors))
            for block in range(first, len(weights), threads):
                rest = self._shares[block].unmatched
                self._samples[block].add_columns(sums, factors, weights[block], rest)
            return sums

        return self._comm.sum(sum(self._pool.map(some, range(threads))) if threads > 1 else some(0))


class Stepped(NamedTuple):
    """A pass's marginal error, and the bias to try next, or None if this one will do.

    ``log_normalizers`` predicts the rows' log-sums under that bias, for kernels that need a guess.
    """

    error: float
    bias: Array | None
    log_normalizers: np.ndarray | None = None


Step = Callable[[Sketch, float], Stepped]
"""``step(sketch, epsilon)``, which every member takes alike."""


def take_step(
    runtime: Runtime,
    shares: Sequence[Remote],
    step: Step,
    bias: Remote,
    epsilon: float,
    *,
    rows: int,
    predict: bool,
) -> tuple[Stepped, float]:
    """Take a step on the ``shares`` of a pass. Also return the sweeps that the pass took."""
    runtime.wait(shares, "pass")
    common = runtime.share(step), bias, epsilon, rows, predict

    def arguments(rank: int, size: int) -> tuple:
        return (list(shares[rank::size]), *common)

    for attempt in range(1, _MOST_TEAMS + 1):
        try:
            size = min(runtime.workers, len(shares))
            results = runtime.run_collective(_member, size, arguments, brief=True)
            break
        except CommunicatorError as error:
            if attempt == _MOST_TEAMS:
                raise
            log.warning("%s; the others take the step again", error)
    stepped, swept, log_normalizers = zip(*results, strict=True)
    blocks = [
        log_normalizers[i % len(log_normalizers)][i // len(log_normalizers)]
        for i in range(sum(map(len, log_normalizers)))
    ]
    return stepped[0]._replace(log_normalizers=np.concatenate(blocks) if blocks else None), sum(
        swept
    ) / rows


def _member(
    comm: Communicator,
    shares: Sequence[Share],
    step: Step,
    bias: np.ndarray,
    epsilon: float,
    rows: int,
    predict: bool,
) -> tuple[Stepped | None, int, list[np.ndarray]]:
    with ThreadPoolExecutor(comm.threads) as pool:
        sketch = Sketch(comm, pool, shares, bias, rows)
        error, after, _ = step(sketch, epsilon)
    log_normalizers = (
        sketch.log_normalizers(after, epsilon) if predict and after is not None else []
    )
    stepped = None if comm.rank else Stepped(error, None if after is None else to_host(after))
    return stepped, sum(share.sweeps * len(share.weights) for share in shares), log_normalizers
