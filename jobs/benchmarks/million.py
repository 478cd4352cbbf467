"""``hnn-dist bench million``: how approximate retrieval grows, on synthetic languages."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from hnn_dist.bench.results import Row, publish, require_writable, run_translate, timed
from hnn_dist.bench.synthetic import generate
from hnn_dist.cluster.connect import connect
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.errors import InputError
from hnn_dist.io.stored.model_file import read_model
from hnn_dist.io.tables.dictionary import match_dictionary
from hnn_dist.io.text import decoding
from hnn_dist.options import POSITIVE, option
from hnn_dist.retrieval.exact.matrix import DistanceMatrix
from hnn_dist.retrieval.matches import joined
from hnn_dist.settings import Settings
from jobs.benchmarks import driver

SLICE_ROWS = 4096


@dataclass(frozen=True, kw_only=True)
class Options:
    """Run whole approximate jobs on synthetic languages, beside the cost of one exact pass.

    With a real pair, also compare the generator's hubs and convergence with the pair's.

    Example:
      hnn-dist bench million --out bench/million
    """

    out: Path = option(metavar="DIR", help="The folder for the data, the runs and the results.")
    words: tuple[int, ...] = option(
        (100_000, 1_000_000), within=POSITIVE, help="Words a side; may be repeated."
    )
    measure: Literal["approximate", "driver-time", "driver-memory"] = option(
        "approximate",
        help="Or measure the driver: its time in the default job, with a stand-in for the sweeps; "
        "or its memory in a fit of Dask arrays.",
    )
    source: Path | None = option(None, help="Real source vectors.")
    target: Path | None = option(None, help="Real target vectors.")
    train: Path | None = option(None, metavar="DICT", help="Their seed dictionary.")

    def __post_init__(self) -> None:
        if [self.source, self.target, self.train].count(None) not in (0, 3):
            raise InputError("give --source, --target and --train together")


def run(options: Options) -> None:
    require_writable(options, "million" if options.measure == "approximate" else options.measure)
    out, tables = options.out, {}
    if options.measure != "approximate":
        publish(out, options.measure, _of_the_driver(options))
        return
    real = options.source and _hardness(out / "real", options.source, options.target, options.train)
    with decoding("utf-8"):  # --encoding is for the user's files, not the generated ones
        if real:
            tables["Difficulty"] = [real, _hardness(out / "synthetic", *_files(out, real["words"]))]
        rows = [_approximate(out, words) for words in options.words]
    tables["Approximate HNN"] = [row | {"growth": row["job s"] / rows[0]["job s"]} for row in rows]
    publish(out, "million", tables)


def _of_the_driver(options: Options) -> dict[str, list[Row]]:
    out = options.out
    if options.measure == "driver-memory":
        rows = [driver.memory_when_lazy(out, words) for words in options.words]
        return {f"Dask arrays of {driver.LAZY_DIMENSION} dimensions": rows}
    with decoding("utf-8"):
        return {
            f"{words:,} words a side": driver.time_alone(out / f"run-{words}", _files(out, words))
            for words in options.words
        }


def _files(out: Path, words: int) -> list[Path]:
    folder = out / f"data-{words}"
    if not (folder / "report.json").exists():
        generate.generate(generate.Options(words=words, out=folder))
    return [folder / name for name in generate.FILES]


def _hardness(out: Path, *files: Path | None) -> Row:
    """Measure hubs and convergence. ``files`` begin with both vectors and their seed."""
    inputs = *files[:2], "--train", files[2]
    hubs = run_translate(out / "nn", *inputs, "--method", "nn")["hubness"]
    row = {"data": out.name, "words": hubs["sources"]}
    row[f"NN's N_{hubs['k']} skewness"] = hubs["skewness"]
    for solver in ("sinkhorn", "anderson", "sketch"):
        row[f"{solver} passes"] = run_translate(out / solver, *inputs, "--solver", solver)["passes"]
    return row


def _approximate(out: Path, words: int) -> Row:
    (*vectors, train, test), folder = _files(out, words), out / f"run-{words}"
    report = run_translate(folder, *vectors, "--train", train, "--test", test, "--approximate")
    exact_pass, exact_nn = _exact_on_a_slice(folder, test)
    return {
        "words": words,
        "job s": report["seconds"]["total"],
        "exact pass s": exact_pass,
        "job / pass": report["seconds"]["total"] / exact_pass,
        "peak GB": report["peak_bytes"] / 1e9,
        "P@1": report["precision"]["1"],
        "exact NN P@1": exact_nn,
        "agreement %": 100 * report["approximation"]["agreement"],
    }


def _exact_on_a_slice(folder: Path, test: Path) -> tuple[float, float]:
    """Return the seconds of an exact pass, scaled up from some test words, and NN's P@1 on them."""
    model = read_model(folder)
    pairs = match_dictionary(test, model.source.words, model.target.words).pairs
    pairs = pairs[:: max(len(pairs) // SLICE_ROWS, 1)]
    sources, targets, settings = model.source.rows, model.target.rows, Settings(keep_tiles="never")
    with connect(ClusterOptions()) as runtime:
        exact = DistanceMatrix(runtime, sources[pairs[:, 0]], targets, settings)
        exact.compile()
        exact.place()
        seconds, _ = timed(partial(exact.log_preference, model.bias, settings.epsilon), repeats=2)
        nearest = joined(exact.search(np.zeros(len(targets)), 1)).indices[:, 0]
    return seconds * len(sources) / len(pairs), 100 * float(np.mean(nearest == pairs[:, 1]))
