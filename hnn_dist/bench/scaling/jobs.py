"""Time whole ``translate`` and ``embed`` jobs, each in a process of its own."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from hnn_dist.bench.results import Row, run_command, timed
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.errors import InputError
from hnn_dist.io.stored.config import read_config, write_config
from hnn_dist.options import flatten

log = logging.getLogger("hnn_dist")

Table = list[Row]

COMMANDS = ("translate", "embed")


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
