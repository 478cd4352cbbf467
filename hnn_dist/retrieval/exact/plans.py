"""The whole plan, with its entries on the workers."""

import operator
from collections.abc import Callable

import numpy as np

from hnn_dist.cluster.executor import Remote, Runtime
from hnn_dist.kernels.arrays import Array, module_of, to_host
from hnn_dist.retrieval.exact.passes import Arithmetic, log_of_mass
from hnn_dist.retrieval.exact.placed import Block


class DensePlan:
    """The paper's Algorithm 1: every entry of the plan in float64, rescaled at each step.

    ``over_blocks(task, *args)`` starts ``task(block, targets, arithmetic, *args)`` for each block.
    """

    def __init__(
        self,
        runtime: Runtime,
        over_blocks: Callable[..., list[Remote]],
        rows: int,
        dustbin_cost: float | None,
    ) -> None:
        self._has_way_out = dustbin_cost is not None
        self._runtime, self._over_blocks, self._rows = runtime, over_blocks, rows
        self._plan: list[Remote] = []
        self._bias = self._built_at = np.empty(0)
        self._epsilon = 0.0

    def log_preference(self, bias: np.ndarray, epsilon: float) -> np.ndarray:
        runtime, n = self._runtime, len(bias)
        if self._has_way_out:  # one more column, whose bias stays
            bias = np.append(bias, 0.0)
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
        return log_of_mass(runtime.reduce(operator.add, parts)[:n], self._rows)


def _build_plan(
    block: Block, targets: Block, how: Arithmetic, bias: np.ndarray, epsilon: float
) -> tuple[Array, Array]:
    xp = module_of(block.costs)
    plan = (block.packed.vectors @ targets.packed.vectors.T).astype(np.float64, copy=False)
    plan *= how.gain / epsilon
    plan += how.offset(bias, targets) / epsilon
    if (dustbin_logits := how.dustbin_logits(block, epsilon)) is not None:
        plan = xp.hstack([plan, dustbin_logits[:, None]])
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
