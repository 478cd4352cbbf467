"""Time whole jobs, and one unit of each engine's work: an HNN pass or a Lanczos step."""

import logging
import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from dask.utils import key_split
from scipy import sparse

import hnn_dist
from hnn_dist.bench.results import Row, run_command, timed
from hnn_dist.cluster.runtime import Runtime
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.errors import InputError
from hnn_dist.io.stored.config import read_config, write_config
from hnn_dist.options import flatten
from hnn_dist.retrieval.exact.tasks import column_sums

log = logging.getLogger("hnn_dist")

Table = list[Row]

COMMANDS = ("translate", "embed")

DIMENSION = 300

# Every pass of the gradient solver does the same work. A large job recomputes its tiles.
_PASS: dict[str, Any] = {
    "solver": "gradient",
    "epsilon": 1 / 30,
    "balance": 1,
    "precision": "half",
    "keep_tiles": "never",
}
_CLOCK_SLACK = 2.0
"""Seconds by which a worker's clock, which Dask corrects, may still differ from the scheduler's."""

Task = Mapping[str, Any]
"""An entry of Dask's task stream: its ``key``, its ``worker`` and its ``startstops``."""
Span = tuple[float, float]


@dataclass(frozen=True)
class Size:
    """A problem of ``rows`` by ``columns`` words. Only a sparse matrix has ``nonzeros``."""

    rows: int
    columns: int
    nonzeros: int = 0


def by_name(configs: Sequence[Path]) -> dict[str, Path]:
    """Check each config's command, and name it by its file, or by its path if names repeat."""
    for path in configs:
        entry = read_config(path).get("command")
        if entry is None or entry.value not in COMMANDS:
            raise InputError(f"{path}: --job takes a config of `command: translate` or `embed`")
    names = {path.stem: path for path in configs}
    return names if len(names) == len(configs) else {str(path): path for path in configs}


def translate_config(folder: Path, words: int) -> Path:
    """Generate two languages in ``folder``, and return a config that translates between them."""
    run_command(folder, "generate", "--words", words)
    files = {"source": "source.h5", "target": "target.h5", "train": "train.txt"}
    write_config(folder / "job.yaml", "translate", files)
    return folder / "job.yaml"


def measure(
    name: str, config: Path, clusters: Mapping[int, ClusterOptions], repeats: int, folder: Path
) -> Table:
    """Return a row for each run. Cluster sizes alternate, so that drift affects all equally."""
    run_config(config, clusters[max(clusters)], folder)  # fills the vector and kernel caches
    runs = []
    for repeat in range(1, repeats + 1):
        for workers, cluster in clusters.items():
            found = run_config(config, cluster, folder)
            runs.append({"job": name, "workers": workers, "repeat": repeat, **found})
            log.info("%s, workers = %d: %.3g s", name, workers, found["seconds"])
    return runs


def on_workers(cluster: ClusterOptions, count: int) -> ClusterOptions:
    """Return the options under which a job uses exactly ``count`` workers."""
    if cluster.joins:
        return replace(cluster, min_workers=count, max_workers=count)
    return replace(cluster, workers=count)


def summarise(runs: Table) -> Table:
    """Give the median and range of one job's runs on each size of cluster, the smallest first."""
    rows: Table = []
    for workers in sorted({run["workers"] for run in runs}):
        some = [run for run in runs if run["workers"] == workers]
        seconds = [run["seconds"] for run in some]
        row = {"job": some[0]["job"], "workers": workers, "runs": len(some)}
        row |= {"seconds": median(seconds), "fastest": min(seconds), "slowest": max(seconds)}
        row["solver seconds"] = median(run["solver seconds"] for run in some)
        first = rows[0] if rows else row
        for part in ("", "solver "):
            row[f"{part}speed-up"] = first[f"{part}seconds"] / row[f"{part}seconds"]
            row[f"{part}efficiency %"] = 100 * row[f"{part}speed-up"] * first["workers"] / workers
        rows.append(row)
    return rows


def run_config(config: Path, cluster: ClusterOptions, folder: Path) -> Row:
    """Run a config in a new folder under ``folder``, and return its times and counts of work."""
    defaults = flatten(ClusterOptions())
    flags = [
        f"--{name.replace('_', '-')}={value}"
        for name, value in flatten(cluster).items()
        if value != defaults[name]
    ]
    with TemporaryDirectory(dir=folder) as out:
        seconds, report = timed(lambda: run_command(Path(out), "run", config, *flags))
    stages = {f"{stage} seconds": spent for stage, spent in report["seconds"].items()}
    work = {key: report[key] for key in report if key in ("passes", "products", "converged")}
    lanczos = {f"team {key}": value for key, value in report.get("team", {}).items()}
    solver = sum(report["seconds"].get(stage, 0) for stage in ("solve", "search", "svd"))
    solver = max(solver, lanczos.get("team seconds", 0))  # the driver may miss a very short stage
    return {"seconds": seconds, "solver seconds": solver, **stages, **work, **lanczos}


def hnn_pass(
    runtime: Runtime, cluster: ClusterOptions, workers: int, size: Size, passes: int
) -> Row:
    """Return the mean seconds of a pass over all pairs of random vectors, and their parts."""
    client, rng = runtime.client, np.random.default_rng(0)
    x, y = (rng.standard_normal((n, DIMENSION), np.float32) for n in (size.rows, size.columns))
    options: dict[str, Any] = _PASS | {
        "max_workers": workers,
        "device": cluster.device,
        "memory": cluster.memory,
    }
    with warnings.catch_warnings(action="ignore", category=hnn_dist.ConvergenceWarning):
        hnn_dist.fit(x, y, client=client, max_passes=1, **options)  # compiles the kernels
        # The first call also makes the scheduler start recording.
        earlier = {task["key"] for task in client.get_task_stream(start=f"{2 * _CLOCK_SLACK}s")}
        started = time.perf_counter()
        model = hnn_dist.fit(x, y, client=client, max_passes=passes + 1, **options)
    stream = client.get_task_stream(start=f"{time.perf_counter() - started + _CLOCK_SLACK:.3f}s")
    tasks = [task for task in stream if task["key"] not in earlier]
    return split_passes(tasks, model.passes, workers, runtime.threads)


def split_passes(tasks: Sequence[Task], passes: int, workers: int, threads: int) -> Row:
    """Split the mean wall time of a pass into four parts that add up to it.

    The time counted runs from the end of the first pass to the end of the last, so loading and
    compiling are left out.

    Returns
    -------
    dict
        ``seconds``, and its parts. ``compute`` is the time in tasks, per thread. ``transfer`` is
        the time that a worker spends fetching from others. ``driver`` is the time in which no
        worker does either. ``scheduling`` is the rest, in which only some threads have work.
    """
    sweeps = (task for task in tasks if key_split(task["key"]) == column_sums.__name__)
    ends = sorted(stop for _, stop in _spans(sweeps, "compute"))
    first, last = ends[max(len(ends) // passes, 1) - 1], ends[-1]

    def within(some: Iterable[Task], action: str) -> list[Span]:
        spans = ((max(start, first), min(stop, last)) for start, stop in _spans(some, action))
        return [(start, stop) for start, stop in spans if start < stop]

    wall, computing = last - first, within(tasks, "compute")
    fetching = [
        within((task for task in tasks if task["worker"] == worker), "transfer")
        for worker in {task["worker"] for task in tasks}
    ]
    busy = _union(computing + within(tasks, "transfer"))
    compute = min(_total(computing) / (workers * threads), busy)
    transfer = min(sum(map(_union, fetching)) / workers, busy - compute)
    parts = {
        "seconds": wall,
        "compute": compute,
        "transfer": transfer,
        "scheduling": busy - compute - transfer,
        "driver": wall - busy,
    }
    return {name: seconds / max(passes - 1, 1) for name, seconds in parts.items()}


def lanczos_step(cluster: ClusterOptions, size: Size, rank: int, folder: Path) -> Row:
    """Return the mean seconds of a step of ``embed --matrix``, their parts, and its traffic.

    Each worker runs one task for the whole decomposition, so the figures come from the command's
    report and not from the task stream. ``transfer`` is the longest that any worker waited.
    """
    with TemporaryDirectory(dir=folder) as name:
        run = run_config(embed_config(Path(name), size, rank, restarts=1), cluster, folder)
    seconds, waited = (run[f"team {key}"] / run["team steps"] for key in ("seconds", "waited"))
    waited = min(waited, seconds)  # it includes any wait while the matrix was loaded
    parts = {"compute": seconds - waited, "transfer": waited, "scheduling": 0.0, "driver": 0.0}
    traffic = {key: run[f"team {key}_a_step"] for key in ("messages", "bytes")}
    return {"seconds": seconds, **parts, **traffic}


def embed_config(folder: Path, size: Size, rank: int, restarts: int) -> Path:
    """Write a random two-language matrix and its dictionary, and return a config to embed them.

    A random matrix has no leading singular values to converge to, hence the limit on restarts.
    """
    half = Size(size.rows // 2, size.columns // 2, size.nonzeros // 2)
    empty = sparse.csr_array((half.rows, half.columns), dtype=np.float32)  # faster than None
    matrix = sparse.block_array([[_contexts(half, 0), empty], [empty, _contexts(half, 1)]])
    order = np.random.default_rng(2).permutation(half.rows)
    links = sparse.eye_array(half.rows, dtype=np.float32, format="csr")[order]
    dictionary = sparse.block_array([[None, links], [links.T, None]], format="csr")
    sparse.save_npz(folder / "X.npz", matrix, compressed=False)
    sparse.save_npz(folder / "D.npz", dictionary, compressed=False)
    files = {"matrix": "X.npz", "word_map": "D.npz", "context_map": "D.npz"}
    write_config(folder / "job.yaml", "embed", files | {"rank": rank, "max_restarts": restarts})
    return folder / "job.yaml"


def _contexts(size: Size, seed: int) -> sparse.csr_array:
    """Return a random matrix whose first columns are the densest, as frequent contexts are."""
    rng, each = np.random.default_rng(seed), max(size.nonzeros // size.rows, 1)
    columns = size.columns * rng.random((size.rows, each), np.float32) ** 2
    columns = np.sort(np.minimum(columns.astype(np.int32), size.columns - 1), axis=1)
    values = rng.standard_normal(columns.size, np.float32)
    starts = np.arange(0, columns.size + 1, each)
    return sparse.csr_array((values, columns.ravel(), starts), (size.rows, size.columns))


def _spans(tasks: Iterable[Task], action: str) -> list[Span]:
    entries = (entry for task in tasks for entry in task["startstops"])
    return [(entry["start"], entry["stop"]) for entry in entries if entry["action"] == action]


def _total(spans: Iterable[Span]) -> float:
    return sum(stop - start for start, stop in spans)


def _union(spans: Iterable[Span]) -> float:
    """Return the length of the union of some intervals."""
    total, reached = 0.0, float("-inf")
    for start, stop in sorted(spans):
        total += max(0.0, stop - max(start, reached))
        reached = max(reached, stop)
    return total
