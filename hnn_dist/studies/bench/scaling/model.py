"""A cost model of one pass or step, fitted to the trials.

    seconds = compute + transfer + scheduling + driver

    compute    = rates . work / slots      work: multiply-adds (HNN); non-zeros and words (Lanczos)
    transfer   = per_byte * bytes on the busiest link
    scheduling = per_round * rounds + per_task * tasks
    driver     = constant + per_word * words

The three constants of the cluster come from empty rounds alone, and the rest from the split of
each engine's trials. So the model's error on a trial's total is a test of it, not just a residual.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import nnls

from hnn_dist.runtime.executor import FAN_IN
from hnn_dist.runtime.sharing import FAN_OUT
from hnn_dist.runtime.timings import TimeSplit
from hnn_dist.studies.bench.scaling.trials import DIMENSION, Size, Trial
from hnn_dist.tilsa.lanczos import BLOCK_WIDTH

PANEL_ROW_BYTES = 4 * BLOCK_WIDTH

# Assumptions for a GPU where none was measured: shares of an H100's published peaks.
GPU_MULTIPLY_ADDS = 5e13
"""Pairs times dimensions a second: two sweeps a pass, at 200 TFLOP/s in half precision."""
GPU_BYTES = 1.5e12
"""Bytes a second from its memory."""


@dataclass(frozen=True)
class Overheads:
    """Seconds that the cluster takes for a round, a task, and a byte between two processes."""

    per_round: float
    per_task: float
    per_byte: float

    @classmethod
    def fit(cls, rounds: Sequence[Trial]) -> Self:
        terms = [(1, t.split.tasks, _link_bytes(t.size, t.workers, t.parts)) for t in rounds]
        return cls(*_fit(terms, [trial.split.total for trial in rounds]))


@dataclass(frozen=True)
class Model:
    """The costs of one engine. ``rates`` are seconds for each unit of its kinds of work."""

    overheads: Overheads
    rates: tuple[float, ...]
    driver: tuple[float, ...]
    rounds: float
    tasks_a_part: float

    @classmethod
    def fit(cls, overheads: Overheads, trials: Sequence[Trial]) -> Self:
        splits = [trial.split for trial in trials]
        widest = max(trials, key=lambda trial: trial.parts)
        return cls(
            overheads,
            rates=_fit([_work(t.size) / t.slots for t in trials], [s.compute for s in splits]),
            driver=_fit([(1, t.size.columns) for t in trials], [s.driver for s in splits]),
            rounds=widest.split.rounds,
            tasks_a_part=widest.split.tasks / widest.parts,
        )

    def on_assumed_gpu(self, basis: int) -> Self:
        """Replace the measured rates by a GPU's. Lanczos's basis has ``basis`` columns."""
        if len(self.rates) == 1:
            return replace(self, rates=(1 / GPU_MULTIPLY_ADDS,))
        # A step reads each entry and its row of the panel twice, and the basis twice.
        moved = 2 * (8 + PANEL_ROW_BYTES), 2 * 4 * basis
        return replace(self, rates=tuple(count / GPU_BYTES for count in moved))

    def predict(self, size: Size, workers: int, slots: int, parts: int) -> TimeSplit:
        costs, tasks = self.overheads, self.tasks_a_part * parts
        return TimeSplit(
            compute=float(_work(size) @ self.rates) / slots,
            transfer=costs.per_byte * _link_bytes(size, workers, parts),
            driver=float(np.dot(self.driver, (1, size.columns))),
            scheduling=costs.per_round * self.rounds + costs.per_task * tasks,
            tasks=tasks,
            rounds=self.rounds,
        )

    def error(self, trial: Trial) -> float:
        """Return by what share the model overestimates a trial."""
        predicted = self.predict(trial.size, trial.workers, trial.slots, trial.parts)
        return predicted.total / trial.split.total - 1


def _work(size: Size) -> np.ndarray:
    pairs = size.rows * size.columns
    return np.array([size.nonzeros, size.rows] if size.nonzeros else [pairs * DIMENSION], float)


def _link_bytes(size: Size, workers: int, parts: int) -> float:
    """Count the bytes that pass one after another through a single process."""
    if size.nonzeros:
        # In each product a shard reads both languages' panels, and a piece its translations' rows.
        return 2 * PANEL_ROW_BYTES * size.rows * (1 - 1 / workers) * (1 + 1 / workers)
    vectors = 1 + min(workers, FAN_OUT) - 1 + math.ceil(workers / FAN_OUT) - 1
    while parts > FAN_IN:
        parts = math.ceil(parts / FAN_IN)
        vectors += math.ceil(parts / workers) * round(FAN_IN * (1 - 1 / workers))
    return 8 * size.columns * (vectors + parts)


def _fit(terms: Sequence, seconds: Sequence[float]) -> tuple[float, ...]:
    """Find non-negative costs of the terms that minimise the relative error."""
    relative = np.array(terms, float) / np.maximum(seconds, 1e-9)[:, None]
    scales = np.maximum(np.linalg.norm(relative, axis=0), 1e-300)
    return tuple((nnls(relative / scales, np.ones(len(seconds)))[0] / scales).tolist())
