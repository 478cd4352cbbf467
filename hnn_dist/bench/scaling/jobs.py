"""Whole jobs, each run as a command of its own, as a user runs it."""

import logging
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from scipy import sparse

from hnn_dist.bench.scaling.trials import Size, two_languages
from hnn_dist.bench.synthetic import generate
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.errors import InputError
from hnn_dist.io.stored.config import read_config, write_config
from hnn_dist.io.stored.report import read_report
from hnn_dist.options import flatten

log = logging.getLogger("hnn_dist")

Table = list[dict[str, Any]]

COMMANDS = ("translate", "embed")
MOST_RESTARTS = 2
"""A random matrix has no leading values to converge to, so its job stops after these."""


def named(configs: Sequence[Path]) -> dict[str, Path]:
    """Check that each config is of an engine, and name it by its file, or else by its path."""
    for path in configs:
        entry = read_config(path).get("command")
        if entry is None or entry.value not in COMMANDS:
            raise InputError(f"{path}: --job takes a config of `command: translate` or `embed`")
    names = {path.stem: path for path in configs}
    return names if len(names) == len(configs) else {str(path): path for path in configs}


def generated(folder: Path, words: int, size: Size, rank: int) -> dict[str, Path]:
    """Write the inputs and the config of a job for each engine."""
    generate.generate(generate.Options(words=words, out=folder / "vectors"))
    for name, matrix in zip("XD", two_languages(size), strict=True):
        sparse.save_npz(folder / f"{name}.npz", matrix, compressed=False)
    vectors = {"source": "source.h5", "target": "target.h5", "train": "train.txt"}
    matrices = {"matrix": "X.npz", "word_map": "D.npz", "context_map": "D.npz"}
    configs = {"translate": folder / "vectors" / "job.yaml", "embed": folder / "job.yaml"}
    write_config(configs["translate"], "translate", vectors)
    write_config(
        configs["embed"], "embed", matrices | {"rank": rank, "max_restarts": MOST_RESTARTS}
    )
    return configs


def measure(
    name: str, config: Path, clusters: Mapping[int, ClusterOptions], repeats: int, folder: Path
) -> Table:
    """Return a row for each run. The sizes take turns, so that drift falls on all alike."""
    _run(config, clusters[max(clusters)], folder)  # fills the caches of parsed and compiled files
    runs = []
    for repeat in range(1, repeats + 1):
        for workers, cluster in clusters.items():
            found = _run(config, cluster, folder)
            runs.append({"job": name, "workers": workers, "repeat": repeat, **found})
            log.info("%s, workers = %d: %.3g s", name, workers, found["seconds"])
    return runs


def on_workers(cluster: ClusterOptions, count: int) -> ClusterOptions:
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


def _run(config: Path, cluster: ClusterOptions, folder: Path) -> dict[str, Any]:
    """Every run has a new folder, and so nothing to resume from."""
    usual = flatten(ClusterOptions())
    stated = [f"{key}={value}" for key, value in flatten(cluster).items() if value != usual[key]]
    with TemporaryDirectory(dir=folder) as out:
        command = [sys.executable, "-m", "hnn_dist", "run", str(config), *stated, f"out={out}"]
        started = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - started
        if done.returncode:
            raise InputError(f"{config} exited with {done.returncode}:\n{done.stderr.strip()}")
        report = read_report(Path(out))
    stages = {f"{stage} seconds": spent for stage, spent in report["seconds"].items()}
    work = {key: report[key] for key in report if key in ("passes", "products", "converged")}
    comm = {f"team {key}": value for key, value in report.get("team", {}).items()}
    solver = sum(report["seconds"].get(stage, 0) for stage in ("solve", "search", "svd"))
    solver = max(solver, comm.get("team seconds", 0))  # the driver may miss a very short stage
    return {"seconds": seconds, "solver seconds": solver, **stages, **work, **comm}
