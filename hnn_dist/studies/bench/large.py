"""``hnn-dist bench large``: exact beside approximate retrieval on a large real pair."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hnn_dist.formats.tables.lexicon import read_lexicon
from hnn_dist.options import option
from hnn_dist.settings import METHODS, Method
from hnn_dist.studies.bench.results import publish
from hnn_dist.studies.bench.runs import PAPER_SETTINGS, run_translate


@dataclass(frozen=True, kw_only=True)
class Options:
    """Run each method exactly and approximately, at the paper's settings with Procrustes.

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
    rows = []
    for method in options.method:
        exact, rough = (_measure(options, method, mode) for mode in ("exact", "approximate"))
        first = [
            _first_choices(options.out / f"{method}-{mode}") for mode in ("exact", "approximate")
        ]
        comparison = {
            "speed-up": _work(exact) / _work(rough),
            "self-check %": 100 * rough["approximation"]["agreement"],
            "same as exact run %": 100 * float(np.mean(first[0] == first[1])),
        }
        rows += [_row(method, "exact", exact), _row(method, "approximate", rough) | comparison]
    publish(options.out, "large", {"Exact and approximate retrieval": rows})


def _measure(options: Options, method: str, mode: str) -> dict[str, Any]:
    return run_translate(
        options.out / f"{method}-{mode}",
        *(options.source, options.target, "--train", options.train, "--test", options.test),
        *("--method", method, "--mapping", "procrustes", *PAPER_SETTINGS),
        *(["--approximate"] if mode == "approximate" else []),
    )


def _work(report: dict[str, Any]) -> float:
    return report["seconds"]["solve"] + report["seconds"]["search"]


def _row(method: str, mode: str, report: dict[str, Any]) -> dict[str, Any]:
    return {
        "method": method,
        "mode": mode,
        "P@1": report["precision"]["1"],
        "passes": report["passes"],
        "solve + search s": _work(report),
        "total s": report["seconds"]["total"],
        "peak GB": report["peak_bytes"] / 1e9,
    }


def _first_choices(folder: Path) -> np.ndarray:
    entries = read_lexicon(folder / "lexicon.tsv")
    return np.array([entry.target for entry in entries if entry.rank == 1], dtype=object)
