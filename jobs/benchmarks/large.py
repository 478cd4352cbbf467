"""``hnn-dist bench large``: exact beside approximate retrieval on a large real pair."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hnn_dist.bench.results import Row, publish, require_writable, run_translate
from hnn_dist.io.stored.model_file import read_model
from hnn_dist.io.tables.lexicon import read_lexicon
from hnn_dist.io.text import decoding
from hnn_dist.kernels.geometry import unit
from hnn_dist.options import option
from hnn_dist.settings import METHODS, Method
from jobs.benchmarks.large_peers import race


@dataclass(frozen=True, kw_only=True)
class Options:
    """Run each method exactly and approximately, at the paper's settings with Procrustes.

    NN is also set beside FAISS and ScaNN, where they are installed.

    Example:
      hnn-dist bench large en.vec de.vec --train train.txt --test test.txt --out bench/large
    """

    source: Path = option(positional=True, help="Source vectors.")
    target: Path = option(positional=True, help="Target vectors.")
    train: Path = option(metavar="DICT", help="The seed dictionary.")
    test: Path = option(metavar="DICT", help="The test dictionary.")
    out: Path = option(metavar="DIR", help="The folder for the runs and the results.")
    method: tuple[Method, ...] = option(METHODS, help="A method to run; may be repeated.")


def run(options: Options) -> None:
    require_writable(options, "large")
    rows: list[Row] = []
    tables = {"Exact and approximate retrieval": rows}
    for method in options.method:
        exact, right, _ = _measure(options, method, "exact")
        rough, found, check = _measure(options, method, "approximate", "--approximate")
        comparison = {
            "speed-up": exact["solve + search s"] / rough["solve + search s"],
            "self-check %": 100 * check["agreement"],
            "same as exact run %": 100 * np.mean(found == right),
        }
        rows += [exact, rough | comparison]
        if method == "nn":
            tables["Approximate NN beside its peers"] = _beside_peers(options, rows[-1])
    publish(options.out, "large", tables)


def _beside_peers(options: Options, ours: Row) -> list[Row]:
    """The peers get the mapped vectors of our run."""
    model = read_model(options.out / "nn-approximate")
    own = {
        "search": "--approximate",
        "build + search s": ours["solve + search s"],
        "same as exact run %": ours["same as exact run %"],
    }
    return [own, *race(unit(model.source.rows[:]), unit(model.target.rows[:]))]


def _measure(options: Options, method: str, mode: str, *flags: str) -> tuple[Row, np.ndarray, Row]:
    """Return a job's row of the table, each source's first choice, and any self-check."""
    out = options.out / f"{method}-{mode}"
    files = options.source, options.target, "--train", options.train, "--test", options.test
    report = run_translate(out, *files, "--method", method, *flags)
    row = {
        "method": method,
        "mode": mode,
        "P@1": report["precision"]["1"],
        "passes": report["passes"],
        "solve + search s": report["seconds"]["solve"] + report["seconds"]["search"],
        "total s": report["seconds"]["total"],
        "peak GB": report["peak_bytes"] / 1e9,
    }
    with decoding("utf-8"):
        first = [entry.target for entry in read_lexicon(out / "lexicon.tsv") if entry.rank == 1]
    return row, np.array(first, dtype=object), report["approximation"]
