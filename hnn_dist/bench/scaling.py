"""``hnn-dist bench scaling``: how both engines scale with workers, as tables and figures."""

import csv
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from dask.system import CPU_COUNT
from matplotlib.figure import Figure

from hnn_dist.bench import timing
from hnn_dist.bench.results import Row, publish, require_writable
from hnn_dist.bench.timing import Size, Table
from hnn_dist.cluster.connect import connect
from hnn_dist.cluster.resources import expected_resources
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.errors import InputError
from hnn_dist.options import POSITIVE, Range, flatten, option

log = logging.getLogger("hnn_dist")

_FILES = "speed-up.png", "jobs.csv", "runs.csv"
_UNIT_FILES = "scaling.png", "units.csv"
_WORDS = Range("at least 1,000", lambda words: words >= 1000)

COLOURS = {
    "compute": "#0072b2",
    "transfer": "#e69f00",
    "scheduling": "#009e73",
    "driver": "#999999",
}


@dataclass(frozen=True, kw_only=True)
class ScalingCommand:
    """Measure how whole jobs of both engines, an HNN pass and a Lanczos step scale with workers.

    Runs on 1, 2, 4... of the cluster's workers; by default that has a one-thread worker for each
    core, or one for each GPU. Splits the time of a pass and of a step into its parts. Writes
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
    repeats: int = option(3, within=POSITIVE, help="Runs of each job, and passes to time.")
    cluster: ClusterOptions = field(default_factory=ClusterOptions)

    def __post_init__(self) -> None:
        if not 4 * self.vocabulary <= self.nonzeros <= self.vocabulary**2 // 2:
            raise InputError("--nonzeros must give each word from 4 to --vocabulary / 2 entries")
        if self.rank > self.matrix.rows:
            raise InputError(f"--rank must be at most {self.matrix.rows:,}, the --vocabulary")

    @property
    def matrix(self) -> Size:
        """The largest matrix: two equal languages, with equally many entries in each row."""
        words = self.vocabulary // 2 * 2
        return Size(words, words, self.nonzeros // words * words)

    def run(self) -> None:
        require_writable(self, "scaling", *_FILES, *(() if self.job else _UNIT_FILES))
        configs, cluster = timing.by_name(self.job), _with_workers(self.cluster)
        unit_tables: dict[str, Table] = {}
        with connect(cluster) as runtime:
            most, described = runtime.workers, runtime.describe()
            counts = sorted({min(2**i, most) for i in range(most.bit_length() + 1)})

            def hnn_pass(workers: int, size: Size) -> Row:
                return timing.hnn_pass(runtime, cluster, workers, size, self.repeats)

            if not self.job:
                words = self.words // 2 * 2
                unit_tables |= _study("HNN pass", hnn_pass, Size(words, words), counts)

        # The rest are commands, which start their own workers or join the cluster.
        clusters = {count: timing.on_workers(cluster, count) for count in counts}
        self.out.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=self.out.absolute()) as name:
            folder = Path(name)

            def lanczos_step(workers: int, size: Size) -> Row:
                rank = min(self.rank, size.rows)
                return timing.lanczos_step(clusters[workers], size, rank, folder)

            if not self.job:
                unit_tables |= _study("Lanczos step", lanczos_step, self.matrix, counts)
                configs = {
                    "translate": timing.translate_config(folder / "vectors", self.words),
                    "embed": timing.embed_config(folder, self.matrix, self.rank, restarts=2),
                }
            runs = [timing.measure(*job, clusters, self.repeats, folder) for job in configs.items()]

        summaries = [timing.summarise(some) for some in runs]
        publish(
            self.out,
            "scaling",
            unit_tables | {"Whole jobs": list(chain(*summaries))},
            lambda staged: _write_files(staged, runs, summaries, unit_tables),
            settings=flatten(self),
            cluster=described,
        )


def _with_workers(cluster: ClusterOptions) -> ClusterOptions:
    """Give a local CPU cluster a one-thread worker for each core, unless the options say else."""
    if cluster.joins or expected_resources(cluster).device != "cpu":
        return cluster
    threads = cluster.threads or 1
    workers = cluster.workers or max(CPU_COUNT // threads, 1)
    return replace(cluster, workers=workers, threads=threads)


def _study(
    unit: str, measure: Callable[[int, Size], Row], size: Size, counts: Sequence[int]
) -> dict[str, Table]:
    """Return the tables of strong scaling, of weak scaling and of growth with the problem.

    ``measure(workers, size)`` times the unit. ``size`` is the largest problem.
    """

    @cache  # the three tables share some measurements
    def row(workers: int, size: Size) -> Row:
        times = measure(workers, size)
        log.info("%s, %d words, workers = %d: %.3g s", unit, size.rows, workers, times["seconds"])
        entries = {"non-zeros": size.nonzeros} if size.nonzeros else {"targets": size.columns}
        return {"workers": workers, "words": size.rows, **entries, **times}

    most = counts[-1]
    strong = [row(count, size) for count in counts]
    weak = [row(count, _with_rows(size, count / most)) for count in counts]
    shorter = [_with_rows(size, share) for share in (1 / 4, 1 / 2)]
    smaller = [replace(each, columns=each.rows) for each in shorter]
    if size.nonzeros:
        smaller += [replace(size, nonzeros=size.nonzeros // divisor) for divisor in (4, 2)]
    return {
        f"{unit}: strong scaling": [
            each | {"efficiency %": 100 * strong[0]["seconds"] / each["workers"] / each["seconds"]}
            for each in strong
        ],
        f"{unit}: weak scaling": [
            each | {"efficiency %": 100 * weak[0]["seconds"] / each["seconds"]} for each in weak
        ],
        f"{unit}: growth": [row(most, each) for each in (*smaller, size)],
    }


def _with_rows(size: Size, share: float) -> Size:
    """Return a share of the work: fewer sources for HNN, or a smaller vocabulary for Lanczos."""
    rows = 2 * max(round(size.rows * share / 2), 1)
    if size.nonzeros:
        return Size(rows, rows, size.nonzeros // size.rows * rows)
    return replace(size, rows=rows)


def _write_files(
    folder: Path, runs: list[Table], summaries: list[Table], unit_tables: Mapping[str, Table]
) -> None:
    _draw_curves(folder / "speed-up.png", summaries)
    tables = {"jobs": list(chain(*summaries)), "runs": list(chain(*runs))}
    if unit_tables:
        _draw_bars(folder / "scaling.png", unit_tables)
        tables["units"] = [
            {"table": title, **row} for title, rows in unit_tables.items() for row in rows
        ]
    for name, rows in tables.items():
        with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(chain(*rows))))
            writer.writeheader()
            writer.writerows(rows)


def _draw_curves(path: Path, jobs: Sequence[Table]) -> None:
    """Draw each job's speed-up and efficiency, with the range of its runs, and its solver's."""
    figure = Figure(figsize=(8.4, 3.8), layout="constrained")
    workers = np.array([row["workers"] for row in jobs[0]])
    ideals = {"speed-up": workers, "efficiency %": np.full(len(workers), 100)}
    for axes, (measure, ideal) in zip(figure.subplots(1, 2), ideals.items(), strict=True):
        axes.plot(workers, ideal, ":", color="grey", label="ideal")
        for rows in jobs:
            column = {name: np.array([row[name] for row in rows]) for name in rows[0]}
            name, middle = rows[0]["job"], column[measure]
            (line,) = axes.plot(workers, middle, "o-", label=name)
            ends = (middle * column["seconds"] / column[end] for end in ("slowest", "fastest"))
            axes.vlines(workers, *ends, color=line.get_color())
            style = {"color": line.get_color(), "label": f"{name}, solver alone"}
            axes.plot(workers, column[f"solver {measure}"], ".--", **style)
        axes.set(xlabel="workers", ylabel=measure, xticks=workers, ylim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=150)


def _draw_bars(path: Path, panels: Mapping[str, Table]) -> None:
    """Draw a panel for each table, and for each row a stacked bar of the parts of its time."""
    lines = len(panels) // 3  # each unit of work has three tables
    figure = Figure(figsize=(4.2 * 3, 3.2 * lines), layout="constrained")
    for number, (title, rows) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(lines, 3, number)
        names, bottom = _varying(rows), [0.0] * len(rows)
        labels = ["\n".join(_short(row[name]) for name in names) for row in rows]
        for part, colour in COLOURS.items():
            heights = [row[part] for row in rows]
            bars = axes.bar(
                range(len(rows)), heights, bottom=bottom, label=part, color=colour, ec="white"
            )
            bottom = [below + height for below, height in zip(bottom, heights, strict=True)]
        axes.bar_label(bars, [f"{total:.3g}" for total in bottom], fontsize=8)
        axes.set_xticks(range(len(rows)), labels, fontsize=8)
        axes.set_title(title, fontsize=10)
        axes.set(xlabel=" / ".join(names), ylabel="seconds", ylim=(0, 1.12 * max(bottom)))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(COLOURS))
    figure.savefig(path, dpi=110)


def _varying(rows: Table) -> list[str]:
    """Return the size columns whose values differ between the rows."""
    names = ("workers", "words", "non-zeros")
    return [name for name in names if len({row.get(name) for row in rows}) > 1] or ["workers"]


def _short(count: int) -> str:
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= size:
            return f"{count / size:.3g}{unit}"
    return str(count)
