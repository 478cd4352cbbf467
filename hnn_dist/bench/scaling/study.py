"""The command: which trials run, and the tables that they make."""

import csv
import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dask.system import CPU_COUNT

from hnn_dist.bench.results import publish, require_writable
from hnn_dist.bench.scaling import jobs, plots, trials
from hnn_dist.bench.scaling.jobs import Table
from hnn_dist.bench.scaling.model import GPU_MULTIPLY_ADDS, Model, PassModel, StepModel, error
from hnn_dist.bench.scaling.trials import Size, Trial
from hnn_dist.cluster.connect import connect
from hnn_dist.cluster.executor import Runtime
from hnn_dist.cluster.resources import expected_resources
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.cluster.timings import TimeSplit
from hnn_dist.embedding.svd.cost import GPU_BYTES
from hnn_dist.embedding.svd.lanczos import check_rank
from hnn_dist.errors import InputError
from hnn_dist.options import POSITIVE, Range, flatten, option

log = logging.getLogger("hnn_dist")

PROJECTED_GPUS = (8, 64)
PROJECTED_WORDS = (10**6, 10**7)

_FILES = "speed-up.png", "jobs.csv", "runs.csv"
_UNIT_FILES = "scaling.png", "projection.png", "units.csv"
_WORDS = Range("at least 1,000", lambda words: words >= 1000)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Measure how whole jobs of both engines, an HNN pass and a Lanczos step scale with workers.

    Runs on 1, 2, 4... of the cluster's workers; by default that has a one-thread worker for each
    core, or one for each GPU. Fits a cost model, and projects it to 8 and 64 GPUs. Writes
    scaling.json, CSV tables and figures.

    Example:
      hnn-dist bench scaling --workers 2 --out runs/scaling
      hnn-dist bench scaling --job configs/embed.yaml --repeats 5 --out runs/scaling
    """

    out: Path = option(metavar="DIR", help="The folder for the results.")
    job: tuple[Path, ...] = option(
        (),
        metavar="CONFIG",
        help="Time only this config of translate or embed, in place of generated data. Repeatable.",
    )
    words: int = option(30_000, within=_WORDS, help="HNN's words a side, at the largest.")
    vocabulary: int = option(80_000, within=_WORDS, help="Lanczos's words, at the largest.")
    nonzeros: int = option(20_000_000, within=POSITIVE, help="Non-zeros of its matrix.")
    rank: int = option(100, within=POSITIVE, help="Singular triplets that it seeks.")
    repeats: int = option(3, within=POSITIVE, help="Runs of each job and pass. The median counts.")
    cluster: ClusterOptions = field(default_factory=ClusterOptions)

    def __post_init__(self) -> None:
        if not 4 * self.vocabulary <= self.nonzeros <= self.vocabulary**2 // 2:
            raise InputError("--nonzeros must give each word from 4 to --vocabulary / 2 entries")
        check_rank(self.rank, (self.matrix.rows,) * 2)

    @property
    def matrix(self) -> Size:
        words = self.vocabulary // 2 * 2
        return Size(words, words, self.nonzeros // words * words)


@dataclass(frozen=True)
class _Engine:
    """``measure(workers, size)`` remembers its results, since the studies share some."""

    name: str
    size: Size
    measure: Callable[[int, Size], Trial]
    fit: Callable[[Sequence[Trial]], Model]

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
    require_writable(options, "scaling", *_FILES, *(() if options.job else _UNIT_FILES))
    out, cluster, configs = options.out, options.cluster, jobs.named(options.job)
    out.mkdir(parents=True, exist_ok=True)
    if not cluster.joins and expected_resources(cluster).device == "cpu":
        threads = cluster.threads or 1
        workers = cluster.workers or max(CPU_COUNT // threads, 1)
        cluster = replace(cluster, workers=workers, threads=threads)
    with connect(cluster) as runtime:
        counts = sorted(
            {min(2**i, runtime.workers) for i in range(runtime.workers.bit_length() + 1)}
        )
        facts = {"settings": flatten(options), "cluster": runtime.describe()}
        units, projected = ({}, {}) if configs else _units(runtime, counts, options, facts)
    clusters = {count: jobs.on_workers(cluster, count) for count in counts}
    with TemporaryDirectory(dir=out.absolute()) as name:
        folder = Path(name)
        configs = configs or jobs.generated(folder, options.words, options.matrix, options.rank)
        runs = [jobs.measure(*job, clusters, options.repeats, folder) for job in configs.items()]
    whole = [jobs.summarise(some) for some in runs]
    tables = {"jobs": list(chain(*whole)), "runs": list(chain(*runs))}

    if units:
        tables["units"] = [
            {"table": t, **r} for t, rows in (units | projected).items() for r in rows
        ]

    def draw(staged: Path) -> None:
        plots.draw_curves(staged / "speed-up.png", whole)
        if units:
            plots.draw(staged / "scaling.png", units, 3)
            plots.draw(staged / "projection.png", projected, 2, projected=True)
        for name, rows in tables.items():
            with (staged / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
                writer = csv.DictWriter(file, list(dict.fromkeys(chain(*rows))))
                writer.writeheader()
                writer.writerows(rows)

    publish(out, "scaling", units | projected | {"Whole jobs": tables["jobs"]}, draw, **facts)


def _units(
    runtime: Runtime, counts: Sequence[int], options: Options, facts: dict[str, Any]
) -> tuple[dict[str, Table], dict[str, Table]]:
    """Return the measured and the projected tables, and add the models to ``facts``."""
    runtimes = {count: runtime.narrowed(count) for count in counts}
    measured: dict[str, Table] = {}
    projected, facts["models"] = {}, {}
    for engine in _engines(runtimes, options):
        fitted, tables = _study(engine, runtimes, options.repeats)
        measured |= tables
        facts["models"][engine.name] = asdict(fitted)
        title = f"PROJECTION, not measured: {engine.name} on GPUs"
        projected[title] = _project(engine, fitted, runtime.device)
    if runtime.device == "cpu":
        facts["assumed_gpu"] = {"multiply_adds": GPU_MULTIPLY_ADDS, "bytes": GPU_BYTES}
    return measured, projected


def _engines(runtimes: dict[int, Runtime], options: Options) -> list[_Engine]:
    every, repeats, rank = runtimes[max(runtimes)], 2 * options.repeats - 1, options.rank
    words, matrix = options.words // 2 * 2, options.matrix

    @cache
    def hnn(workers: int, size: Size) -> Trial:
        return _told("HNN pass", trials.hnn_pass(runtimes[workers], size, options.repeats))

    def fit_pass(found: Sequence[Trial]) -> Model:
        shapes = [(1, 1), (4, 1), (32, 1), (1, 32 * words), (1, 96 * words)]
        rounds = [trials.empty_round(every, each * every.workers, n, repeats) for each, n in shapes]
        return PassModel.fit(rounds, found)

    @cache
    def lanczos(workers: int, size: Size) -> Trial:
        return _told("Lanczos step", trials.lanczos_step(runtimes[workers], size, rank))

    def fit_step(found: Sequence[Trial]) -> Model:
        heights = (1, matrix.rows // (4 * every.workers), matrix.rows // every.workers)
        exchanges = [trials.empty_exchange(every, rows, 5 * repeats) for rows in heights]
        # So few words leave only the work that no team shares. Its tests of convergence are most
        # of that, and come more often near the end, so this trial runs to the end.
        few = 4 * rank + 512
        serial = trials.lanczos_step(runtimes[1], Size(few, few, 8 * few), rank, more=20)
        return StepModel.fit(rank, _told("Lanczos step", serial).split.total, exchanges, found)

    return [
        _Engine("HNN pass", Size(words, words), hnn, fit_pass),
        _Engine("Lanczos step", matrix, lanczos, fit_step),
    ]


def _told(name: str, trial: Trial) -> Trial:
    size = f"{trial.size.rows:,} x {trial.size.nonzeros // trial.size.rows or trial.size.columns:,}"
    log.info("%s, %s entries, workers = %d: %.3g s", name, size, trial.workers, trial.split.total)
    return trial


def _study(
    engine: _Engine, runtimes: dict[int, Runtime], repeats: int
) -> tuple[Model, dict[str, Table]]:
    most = max(runtimes)
    strong = [engine.measure(count, engine.size) for count in runtimes]
    weak = [engine.measure(count, engine.with_rows(count / most)) for count in runtimes]
    growth = [engine.measure(most, size) for size in (*engine.smaller(), engine.size)]
    fitted = engine.fit(list(dict.fromkeys(strong + weak + growth)))
    share = engine.with_rows(1 / runtimes[most].slots)
    bare = [trials.bare_seconds(runtime, share, 3 * repeats) for runtime in runtimes.values()]

    def table(found: Sequence[Trial], ideals: Sequence[float] = ()) -> Table:
        rows = [_row(t.size, t.workers, t.split) | _tested(fitted, t) for t in found]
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


def _tested(fitted: Model, trial: Trial) -> dict[str, float]:
    row = {"model error %": 100 * error(fitted, trial)}
    if isinstance(fitted, StepModel):
        work = fitted.work(trial.size, trial.workers, trial.slots)
        row |= {name.replace("_", " "): value for name, value in trial.traffic._asdict().items()}
        row |= {"model messages": work.messages, "model bytes": work.bytes}
    return row


def _project(engine: _Engine, fitted: Model, measured_on: str) -> Table:
    rows = []
    for words in PROJECTED_WORDS:
        size = Size(words, words, engine.size.nonzeros // engine.size.rows * words)
        alone = fitted.project(size, 1, measured_on).total
        for gpus in PROJECTED_GPUS:
            split = fitted.project(size, gpus, measured_on)
            rows.append(_row(size, gpus, split) | {"speed-up": alone / split.total})
    return rows


def _row(size: Size, workers: int, split: TimeSplit) -> dict[str, Any]:
    entries = {"non-zeros": size.nonzeros} if size.nonzeros else {"targets": size.columns}
    parts = {part: getattr(split, part) for part in plots.COLOURS}
    return {"workers": workers, "words": size.rows, **entries, "seconds": split.total, **parts}
