"""Cost models of an HNN pass and of a Lanczos step, fitted to the trials.

The costs of communication come from trials with no arithmetic, and the rates of arithmetic from
the trials' compute time alone. So a model's error on a total is a test of it, not just a residual.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import nnls

from hnn_dist.bench.scaling.trials import DIMENSION, PASS, Size, Trial
from hnn_dist.cluster.executor import FAN_IN
from hnn_dist.cluster.resources import expected_resources
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.cluster.sharing import FAN_OUT
from hnn_dist.cluster.timings import TimeSplit
from hnn_dist.embedding.svd.cost import RATES, Work, step_work
from hnn_dist.kernels.geometry import Geometry
from hnn_dist.retrieval.exact.strategy import Strategy

# Assumptions where no GPU was measured.
GPU_MULTIPLY_ADDS = 5e13
"""Pairs times dimensions a second: two sweeps a pass, at 200 TFLOP/s in half precision."""
GPUS_A_HOST = 8
NETWORK_BYTES = 2.5e10
"""Bytes a second between GPUs on different hosts: half of a 400 Gbit/s link."""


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
class PassModel:
    """The costs of an HNN pass. ``rate`` is the seconds of a multiply-add."""

    overheads: Overheads
    rate: float
    driver: tuple[float, ...]
    rounds: float
    tasks_a_part: float

    @classmethod
    def fit(cls, rounds: Sequence[Trial], trials: Sequence[Trial]) -> Self:
        splits = [trial.split for trial in trials]
        widest = max(trials, key=lambda trial: trial.parts)
        return cls(
            Overheads.fit(rounds),
            rate=_fit([[_work(t.size) / t.slots] for t in trials], [s.compute for s in splits])[0],
            driver=_fit([(1, t.size.columns) for t in trials], [s.driver for s in splits]),
            rounds=widest.split.rounds,
            tasks_a_part=widest.split.tasks / widest.parts,
        )

    def project(self, size: Size, gpus: int, measured_on: str) -> TimeSplit:
        cluster = expected_resources(ClusterOptions(workers=gpus, device="cuda"))
        blocks = Strategy(cluster, (size.rows, size.rows, DIMENSION), Geometry(), PASS).blocks
        model = replace(self, rate=1 / GPU_MULTIPLY_ADDS) if measured_on == "cpu" else self
        return model.predict(size, gpus, gpus, blocks)

    def predict(self, size: Size, workers: int, slots: int, parts: int) -> TimeSplit:
        costs, tasks = self.overheads, self.tasks_a_part * parts
        return TimeSplit(
            compute=_work(size) * self.rate / slots,
            transfer=costs.per_byte * _link_bytes(size, workers, parts),
            driver=float(np.dot(self.driver, (1, size.columns))),
            scheduling=costs.per_round * self.rounds + costs.per_task * tasks,
            tasks=tasks,
            rounds=self.rounds,
        )


@dataclass(frozen=True)
class StepModel:
    """The product's own model of a Lanczos step, with the rates of this cluster."""

    rank: int
    rates: Work = RATES["cpu"]

    @classmethod
    def fit(
        cls, rank: int, serial: float, exchanges: Sequence[Trial], trials: Sequence[Trial]
    ) -> Self:
        """``serial`` is the seconds of a step that every member repeats."""
        work = [cls(rank).work(t.size, t.workers, t.slots) for t in trials]
        shared = [max(t.split.compute - serial, t.split.compute / 2) for t in trials]
        computing = *_fit([each[:2] for each in work], shared), serial / work[0].projected
        sending = _fit([t.traffic[:2] for t in exchanges], [t.split.total for t in exchanges])
        return cls(rank, Work(*computing, *sending))

    def work(self, size: Size, workers: int, slots: int) -> Work:
        shape = size.rows, size.columns
        return step_work(shape, size.nonzeros, self.rank, workers, slots // workers, languages=2)

    def project(self, size: Size, gpus: int, measured_on: str) -> TimeSplit:
        """Assume the rates that were not measured on GPUs. The projected matrix stays on a core."""
        rates = RATES["cuda"]._replace(projected=self.rates.projected)
        if measured_on == "cuda":  # one card shows nothing of messages
            rates = self.rates if any(self.rates[3:]) else Work(*self.rates[:3], *rates[3:])
        if gpus > GPUS_A_HOST:
            rates = rates._replace(bytes=max(rates.bytes, 1 / NETWORK_BYTES))
        return replace(self, rates=rates).predict(size, gpus, gpus, gpus)

    def predict(self, size: Size, workers: int, slots: int, parts: int) -> TimeSplit:
        seconds = np.multiply(self.work(size, workers, slots), self.rates).tolist()
        return TimeSplit(sum(seconds[:3]), sum(seconds[3:]), 0.0, 0.0, tasks=0, rounds=0)


Model = PassModel | StepModel


def error(model: Model, trial: Trial) -> float:
    """Return by what share a model overestimates a trial."""
    predicted = model.predict(trial.size, trial.workers, trial.slots, trial.parts)
    return predicted.total / trial.split.total - 1


def _work(size: Size) -> float:
    return size.rows * size.columns * DIMENSION


def _link_bytes(size: Size, workers: int, parts: int) -> float:
    """Count the bytes that pass one after another through a single process."""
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
