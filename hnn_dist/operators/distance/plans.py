"""Plans whose entries stay on the workers: a sparse sketch, and the whole matrix."""

import operator
from collections.abc import Callable, Sequence

import numpy as np

from hnn_dist.kernels.arrays import Array, module_of, to_host
from hnn_dist.operators.distance.passes import Arithmetic, Share
from hnn_dist.operators.distance.placed import Block
from hnn_dist.runtime.executor import Remote, Runtime

SMALLEST_MASS = 1e-15
"""Column sums below this share of a row are not resolved, and are raised to it."""

UNSEEN = 0.003
"""The share of each column that a sketch treats as spread evenly over all rows."""

_LARGEST_EXPONENT = 300.0


def log_of_mass(mass: np.ndarray, rows: int) -> np.ndarray:
    """Return the logarithm of column sums, finite even for a target that no source wants."""
    return np.log(np.maximum(mass, SMALLEST_MASS / rows))


def _true_and_sampled_mass(share: Share) -> np.ndarray:
    return np.stack([share.mass, share.sampled_mass(np.ones(len(share.mass)))])


class Sketch:
    """A model of the preference near one bias, from a sample of the plan at that bias.

    The sample holds the large entries and an unbiased draw of the small ones, so it responds to
    a change of bias much as the plan does. Only that response is taken from it: it multiplies
    the true preference, so the model is exact at its own bias and has the true fixed point.
    """

    def __init__(
        self, runtime: Runtime, shares: Sequence[Remote], bias: np.ndarray, rows: int
    ) -> None:
        self._runtime, self._shares, self._bias = runtime, shares, bias
        parts = runtime.map(_true_and_sampled_mass, shares)
        true, self._sampled = runtime.reduce(operator.add, parts, "pass")
        self.anchor = log_of_mass(true, rows)
        # Stands for the entries not drawn, so that a column with none follows its own bias.
        self._unseen = UNSEEN * np.exp(self.anchor)

    def log_preference(self, bias: np.ndarray, epsilon: float) -> np.ndarray:
        change = (bias - self._bias) / epsilon
        factors = np.exp(np.clip(change, -_LARGEST_EXPONENT, _LARGEST_EXPONENT))
        parts = self._runtime.map(Share.sampled_mass, self._shares, self._runtime.share(factors))
        mass = self._runtime.reduce(operator.add, parts)
        unseen = self._unseen * factors * (self._unseen.sum() / (self._unseen @ factors))
        return self.anchor + np.log((mass + unseen) / (self._sampled + self._unseen))


class DensePlan:
    """The paper's Algorithm 1: every entry of the plan in float64, rescaled at each step.

    ``over_blocks(task, *args)`` starts ``task(block, targets, arithmetic, *args)`` for each block.
    """

    def __init__(
        self, runtime: Runtime, over_blocks: Callable[..., list[Remote]], rows: int
    ) -> None:
        self._runtime, self._over_blocks, self._rows = runtime, over_blocks, rows
        self._plan: list[Remote] = []
        self._bias = self._built_at = np.empty(0)
        self._epsilon = 0.0

    def log_preference(self, bias: np.ndarray, epsilon: float) -> np.ndarray:
        runtime = self._runtime
        # Rescaling cannot bring back an entry that underflowed, so after a long way start afresh.
        if epsilon != self._epsilon or np.ptp(bias - self._built_at) > 100 * epsilon:
            self._plan = []
            self._plan = self._over_blocks(_build_plan, runtime.share(bias), epsilon)
            self._built_at, self._epsilon = bias, epsilon
        else:
            change = (bias - self._bias) / epsilon
            self._plan = runtime.map(
                _rescale, self._plan, runtime.share(np.exp(change - change.max()))
            )
        self._bias = bias
        parts = runtime.map(_column_sums, self._plan)
        return log_of_mass(runtime.reduce(operator.add, parts), self._rows)


def _build_plan(
    block: Block, targets: Block, how: Arithmetic, bias: np.ndarray, epsilon: float
) -> tuple[Array, Array]:
    xp = module_of(block.costs)
    plan = (block.packed.vectors @ targets.packed.vectors.T).astype(np.float64, copy=False)
    plan *= how.gain / epsilon
    plan += how.offset(bias, targets) / epsilon
    plan -= plan.max(axis=1, keepdims=True)
    xp.exp(plan, out=plan)
    plan /= plan.sum(axis=1, keepdims=True)
    return plan, block.weights


def _rescale(held: tuple[Array, Array], factors: np.ndarray) -> tuple[Array, Array]:
    plan, weights = held
    plan = plan * module_of(plan).asarray(factors)
    plan *= 1 / plan.sum(axis=1, keepdims=True)
    return plan, weights


def _column_sums(held: tuple[Array, Array]) -> np.ndarray:
    plan, weights = held
    return to_host(weights @ plan)
