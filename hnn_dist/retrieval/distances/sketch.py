"""The importance-sparsified plan on the workers, where the sketch solver iterates between passes.

An iteration on it takes less time than a round of Dask tasks. So each worker runs one task, which
keeps the samples of its own blocks, and an iteration is one all-reduce among those tasks.
"""

import logging
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from hnn_dist.cluster.communicator import Communicator, CommunicatorError
from hnn_dist.cluster.runtime import Remote, Runtime
from hnn_dist.kernels import sampled
from hnn_dist.kernels.arrays import Array, module_of, to_host
from hnn_dist.kernels.tiles import SampleSpec
from hnn_dist.retrieval.distances.blocks import BlockResult, log_of_marginal
from hnn_dist.retrieval.solvers.acceleration import SketchStep

log = logging.getLogger("hnn_dist")

_SMOOTHING = 0.003
"""The share of each column that a sketch treats as spread evenly over all rows."""

_LARGEST_EXPONENT = 300.0
_MOST_ATTEMPTS = 4


class StepResult(NamedTuple):
    """The result of a :class:`SketchStep`.

    Attributes
    ----------
    error : float
        The pass's marginal error.
    bias : (n,) array or None
        The next bias, or None if the solve has ended.
    log_normalizers : (m,) array or None
        A prediction of the rows' log-normalisers under that bias, if one was asked for.
    sweeps : float
        How many times the pass evaluated a pair, on average.
    """

    error: float
    bias: np.ndarray | None
    log_normalizers: np.ndarray | None
    sweeps: float


def sample_spec(shape: tuple[int, int], entries: int, seed: int) -> SampleSpec:
    """Return the threshold and the random keys by which a pass samples its plan."""
    rng = np.random.default_rng(seed)
    keys = [rng.integers(2**31, size=count, dtype=np.int32) for count in shape]
    return SampleSpec(1 / entries, *keys)


def step_on_workers(
    runtime: Runtime,
    results: Sequence[Remote],
    step: SketchStep,
    bias: Remote,
    m: int,
    *,
    predict: bool = False,
) -> StepResult:
    """Take ``step`` on the sketch in the :class:`BlockResult` of each block of ``m`` sources.

    If a worker is lost, Dask computes its blocks again and the others repeat the step.
    """
    runtime.wait(results, "pass")
    common = runtime.share(step), bias, m, predict

    def arguments(rank: int, size: int) -> tuple:
        return (list(results[rank::size]), *common)

    for attempt in range(1, _MOST_ATTEMPTS + 1):
        try:
            size = min(runtime.workers, len(results))
            ranks = runtime.run_collective(_step_on_rank, size, arguments, brief=True)
            break
        except CommunicatorError as error:
            if attempt == _MOST_ATTEMPTS:
                raise
            log.warning("%s; the others take the step again", error)
    errors, biases, predictions, rows_swept = zip(*ranks, strict=True)
    log_normalizers, size = None, len(ranks)
    if predictions[0]:  # the blocks were dealt out to the ranks in turn
        blocks = [predictions[i % size][i // size] for i in range(len(results))]
        log_normalizers = np.concatenate(blocks)
    return StepResult(errors[0], biases[0], log_normalizers, sum(rows_swept) / m)


def _step_on_rank(
    comm: Communicator,
    results: Sequence[BlockResult],
    step: SketchStep,
    bias: np.ndarray,
    m: int,
    predict: bool,
) -> tuple[float, np.ndarray | None, list[np.ndarray], int]:
    """Return the error, on rank 0 the next bias, and this rank's predictions and rows swept."""
    with ThreadPoolExecutor(comm.threads) as pool:
        sketch = DistributedSketch(comm, pool, results, bias, step.constraint.epsilon, m)
        error, after = step(sketch)
    predictions = sketch.log_normalizers(after) if predict and after is not None else []
    rows_swept = sum(result.sweeps * len(result.weights) for result in results)
    return error, None if comm.rank or after is None else to_host(after), predictions, rows_swept


class DistributedSketch:
    """One rank's rows of the solver's ``Sketch``. All ranks must make the same calls.

    The sample holds the plan's large entries and an unbiased draw of the small ones, so it responds
    to a change of bias much as the plan does. Only that relative change is taken from it. It
    multiplies the column sums that the pass measured, so the model has the true fixed point.
    """

    def __init__(
        self,
        comm: Communicator,
        pool: Executor,
        results: Sequence[BlockResult],
        bias: np.ndarray,
        epsilon: float,
        m: int,
    ) -> None:
        self._comm, self._pool, self._results, self._epsilon = comm, pool, results, epsilon
        self._xp = xp = module_of(results[0].weights)
        self.bias = xp.asarray(bias)
        self._samples = []
        for result in results:
            assert result.sample is not None
            self._samples.append(sampled.for_rounds(result.sample, len(bias)))

        marginal = comm.sum(xp.asarray(sum(result.column_sums for result in results)))
        total = float(marginal.sum())  # cancels an error common to all predictions
        marginal /= total
        self.measured = log_of_marginal(marginal, m)
        row_sums = [result.weights * result.row_totals / total for result in results]
        misses = [abs(sums - each.weights) for sums, each in zip(row_sums, results, strict=True)]
        self.slack = np.inf if results[0].is_rough else self._total(misses)
        # A dense rank-one term, so that a column with no sampled entry still follows its own bias.
        self._smooth = _SMOOTHING * xp.exp(self.measured)
        self._baseline = self._column_sums(xp.ones(len(bias)), row_sums) + self._smooth

    def log_marginal(self, bias: Array) -> Array:
        factors = self._factors(bias)
        sums = self._column_sums(factors, [result.weights for result in self._results])
        sums += self._smooth * (_SMOOTHING / (self._smooth * factors).sum())
        return self.measured + self._xp.log(sums * factors / self._baseline)

    def log_normalizers(self, bias: Array) -> list[np.ndarray]:
        """Predict the log-normalisers of this rank's rows under another bias, block by block."""
        xp, factors, predictions = self._xp, self._factors(bias), []
        for result, sample in zip(self._results, self._samples, strict=True):
            after, before = (sample.row_sums(f) + 1e-200 for f in (factors, xp.ones(len(bias))))
            predictions.append(to_host(result.log_normalizers + xp.log(after / before)))
        return predictions

    def _factors(self, bias: Array) -> Array:
        """Return the scaling of each column that turns the pass's bias into this one."""
        change = (bias - self.bias) / self._epsilon
        return self._xp.exp(change.clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT))

    def _total(self, arrays: Sequence[Array]) -> float:
        """Sum all entries of some arrays over all ranks."""
        return float(self._comm.sum(np.array([sum(float(each.sum()) for each in arrays)]))[0])

    def _column_sums(self, factors: Array, weights: Sequence[Array]) -> Array:
        """Return ``sample.T @ (weights / (sample @ factors))``, over all ranks."""
        threads = min(self._comm.threads, len(weights)) if self._xp is np else 1

        def some(first: int) -> Array:
            sums = self._xp.zeros(len(factors))
            for block in range(first, len(weights), threads):
                self._samples[block].add_columns(sums, factors, weights[block])
            return sums

        return self._comm.sum(sum(self._pool.map(some, range(threads))) if threads > 1 else some(0))
