"""The command: which trials run, and the tables that they make."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np
from dask.system import CPU_COUNT

from hnn_dist.errors import InputError
from hnn_dist.operators.distance.matrix import DistanceMatrix
from hnn_dist.options import POSITIVE, Range, flatten, option
from hnn_dist.runtime.cluster import connect
from hnn_dist.runtime.executor import Runtime
from hnn_dist.runtime.resources import expected_resources
from hnn_dist.runtime.settings import ClusterOptions
from hnn_dist.runtime.timings import TimeSplit
from hnn_dist.studies.bench.results import publish
from hnn_dist.studies.bench.scaling import model, plots, trials
from hnn_dist.studies.bench.scaling.model import Model, Overheads
from hnn_dist.studies.bench.scaling.trials import Size, Trial
from hnn_dist.tilsa.lanczos import choose_sizes

log = logging.getLogger("hnn_dist")

PROJECTED_GPUS = (8, 64)
PROJECTED_WORDS = (10**6, 10**7)

_WORDS = Range("at least 1,000", lambda words: words >= 1000)

Table = list[dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Options:
    """Measure how an HNN pass and a Lanczos step scale with workers and with the problem.

    Runs on 1, 2, 4... of the cluster's workers; by default that has a one-thread worker for each
    core, or one for each GPU. Fits a cost model, and projects it to 8 and 64 GPUs. Writes
    scaling.json, scaling.png and projection.png.

    Example:
      hnn-dist bench scaling --workers 2 --out runs/scaling
    """

    out: Path = option(metavar="DIR", help="The folder for the results.")
    words: int = option(30_000, within=_WORDS, help="HNN's words a side, at the largest.")
    vocabulary: int = option(80_000, within=_WORDS, help="Lanczos's words, at the largest.")
    nonzeros: int = option(20_000_000, within=POSITIVE, help="Non-zeros of its matrix.")
    rank: int = option(100, within=POSITIVE, help="Singular triplets that it seeks.")
    repeats: int = option(3, within=POSITIVE, help="Runs of each pass. The median counts.")
    cluster: ClusterOptions = field(default_factory=ClusterOptions)

    def __post_init__(self) -> None:
        if not 4 * self.vocabulary <= self.nonzeros <= self.vocabulary**2 // 2:
            raise InputError("--nonzeros must give each word from 4 to --vocabulary / 2 entries")


@dataclass(frozen=True)
class _Engine:
    """``measure(workers, size)`` remembers its results, since the studies share some."""

    name: str
    size: Size
    measure: Callable[[int, Size], Trial]

    def with_rows(self, share: float) -> Size:
        """Return so much of the work: fewer sources, or a smaller vocabulary."""
        rows = 2 * max(round(self.size.rows * share / 2), 1)
        if not self.size.nonzeros:
            return replace(self.size, rows=rows)
        return Size(rows, rows, self.size.nonzeros // self.size.rows * rows)

    def smaller(self) -> list[Size]:
        """Return the sizes of the study of growth."""
        by_words = [self.with_rows(share) for share in (1 / 4, 1 / 2)]
        by_entries = [replace(self.size, nonzeros=self.size.nonzeros // each) for each in (4, 2)]
        squares = [replace(size, columns=size.rows) for size in by_words]
        return squares + by_entries * bool(self.size.nonzeros)


def run(options: Options) -> None:
    options.out.mkdir(parents=True, exist_ok=True)
    cluster = options.cluster
    if not cluster.joins and expected_resources(cluster).device == "cpu":
        threads = cluster.threads or 1
        workers = cluster.workers or max(CPU_COUNT // threads, 1)
        cluster = replace(cluster, workers=workers, threads=threads)
    measured: dict[str, Table] = {}
    projected: dict[str, Table] = {}
    models = {}
    with connect(cluster) as runtime:
        counts = sorted(
            {min(2**i, runtime.workers) for i in range(runtime.workers.bit_length() + 1)}
        )
        runtimes = {count: runtime.narrowed(count) for count in counts}
        overheads = Overheads.fit(_empty_rounds(runtime, options))
        for engine in _engines(runtimes, options):
            fitted, tables = _study(engine, runtimes, overheads, options.repeats)
            measured |= tables
            models[engine.name] = asdict(fitted)
            projected[f"PROJECTION, not measured: {engine.name} on GPUs"] = _project(
                engine, fitted, runtime.device, options.rank
            )
        facts = {"settings": flatten(options), "cluster": runtime.describe(), "models": models}
    if runtime.device == "cpu":
        facts["assumed_gpu"] = {"multiply_adds": model.GPU_MULTIPLY_ADDS, "bytes": model.GPU_BYTES}
    publish(options.out, "scaling", measured | projected, **facts)
    plots.draw(options.out / "scaling.png", measured, 3)
    plots.draw(options.out / "projection.png", projected, 2, projected=True)


def _engines(runtimes: dict[int, Runtime], options: Options) -> list[_Engine]:
    @cache
    def hnn(workers: int, size: Size) -> Trial:
        return _told("HNN pass", trials.hnn_pass(runtimes[workers], size, options.repeats))

    @cache
    def lanczos(workers: int, size: Size) -> Trial:
        rank = min(options.rank, size.rows)
        return _told("Lanczos step", trials.lanczos_step(runtimes[workers], size, rank))

    words, vocabulary = (count // 2 * 2 for count in (options.words, options.vocabulary))
    nonzeros = options.nonzeros // vocabulary * vocabulary
    return [
        _Engine("HNN pass", Size(words, words), hnn),
        _Engine("Lanczos step", Size(vocabulary, vocabulary, nonzeros), lanczos),
    ]


def _told(name: str, trial: Trial) -> Trial:
    size = f"{trial.size.rows:,} x {trial.size.nonzeros // trial.size.rows or trial.size.columns:,}"
    log.info("%s, %s entries, workers = %d: %.3g s", name, size, trial.workers, trial.split.total)
    return trial


def _empty_rounds(runtime: Runtime, options: Options) -> list[Trial]:
    workers, long = runtime.workers, 32 * options.words
    shapes = [
        (workers, 1),
        (4 * workers, 1),
        (32 * workers, 1),
        (workers, long),
        (workers, 3 * long),
    ]
    return [trials.empty_round(runtime, *shape, 2 * options.repeats - 1) for shape in shapes]


def _study(
    engine: _Engine, runtimes: dict[int, Runtime], overheads: Overheads, repeats: int
) -> tuple[Model, dict[str, Table]]:
    most = max(runtimes)
    strong = [engine.measure(count, engine.size) for count in runtimes]
    weak = [engine.measure(count, engine.with_rows(count / most)) for count in runtimes]
    growth = [engine.measure(most, size) for size in (*engine.smaller(), engine.size)]
    fitted = Model.fit(overheads, list(dict.fromkeys(strong + weak + growth)))
    share = engine.with_rows(1 / runtimes[most].slots)
    bare = [trials.bare_seconds(runtime, share, 3 * repeats) for runtime in runtimes.values()]

    def table(found: Sequence[Trial], ideals: Sequence[float] = ()) -> Table:
        rows = [
            _row(t.size, t.workers, t.split) | {"model error %": 100 * fitted.error(t)}
            for t in found
        ]
        for row, ideal, seconds in zip(rows, ideals, bare, strict=False):
            row["efficiency %"] = 100 * ideal / row["seconds"]
            row["bare efficiency %"] = 100 * bare[0] / seconds
        return rows

    return fitted, {
        f"{engine.name}: strong scaling": table(
            strong, [strong[0].split.total / n for n in runtimes]
        ),
        f"{engine.name}: weak scaling": table(weak, [weak[0].split.total] * len(weak)),
        f"{engine.name}: growth": table(growth),
    }


def _project(engine: _Engine, fitted: Model, measured_on: str, rank: int) -> Table:
    if measured_on == "cpu":
        sizes = choose_sizes((PROJECTED_WORDS[0],) * 2, rank, np.dtype(np.float32), np.inf)
        fitted = fitted.on_assumed_gpu((sizes.keep + sizes.capacity) // 2)
    rows = []
    for words in PROJECTED_WORDS:
        size = Size(words, words, engine.size.nonzeros // engine.size.rows * words)
        for gpus in PROJECTED_GPUS:
            parts = gpus if size.nonzeros else _blocks_on_gpus(words, gpus)
            rows.append(_row(size, gpus, fitted.predict(size, gpus, gpus, parts)))
    return rows


def _blocks_on_gpus(words: int, gpus: int) -> int:
    cluster = expected_resources(ClusterOptions(workers=gpus, device="cuda"))
    side = np.broadcast_to(np.float32(1), (words, trials.DIMENSION))
    return DistanceMatrix(cast(Runtime, cluster), side, side, trials.PASS).describe()["blocks"]


def _row(size: Size, workers: int, split: TimeSplit) -> dict[str, Any]:
    entries = {"non-zeros": size.nonzeros} if size.nonzeros else {"targets": size.columns}
    parts = {part: getattr(split, part) for part in plots.COLOURS}
    return {"workers": workers, "words": size.rows, **entries, "seconds": split.total, **parts}
