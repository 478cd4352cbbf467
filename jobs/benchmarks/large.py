"""Run each method exactly and with --approximate, at the paper's settings with Procrustes.

Approximate NN is also set beside FAISS's fast-scan IVF and ScaNN, where they are installed.

    python -m jobs.benchmarks.large en.vec de.vec --train train.txt --test test.txt --out runs/large
"""

import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import hnn_dist
from jobs.common import (
    PAPER_FLAGS,
    Arguments,
    Output,
    Row,
    command,
    mapped_vectors,
    positive,
    read_lines,
    run_script,
    timed,
)

METHODS = ("nn", "isf", "csls", "hnn")
QUERIES = 4000
K = 10

Search = Callable[[np.ndarray], np.ndarray]


def main(argv: Sequence[str] | None = None) -> None:
    parser = Arguments(__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--train", type=Path, required=True, help="the seed dictionary")
    parser.add_argument("--test", type=Path, required=True, help="the test dictionary")
    parser.add_argument("--method", action="append", choices=METHODS, help="default: all")
    parser.add_argument("--max-words", type=positive, default=200_000, help="of each side")
    args = parser.parse_args(argv)
    out = Output(args, [args.source, args.target, args.train, args.test])
    inputs = [args.source, args.target, "--train", args.train, "--test", args.test, *PAPER_FLAGS]
    inputs += "--max-words", args.max_words
    rows: list[Row] = []
    tables = {"Exact and approximate retrieval": rows}
    for method in args.method or METHODS:
        with out.scratch() as scratch:
            folders = Path(scratch, "exact"), Path(scratch, "approximate")
            translate = partial(command, "translate", *inputs, "--method", method)
            reports = translate(out=folders[0]), translate("--approximate", out=folders[1])
            exact, approximate = map(describe, reports, folders)
            same = 100 * np.mean(first_choices(folders[0]) == first_choices(folders[1]))
            approximate["speed-up"] = exact["solve + search s"] / approximate["solve + search s"]
            approximate["self-check %"] = 100 * reports[1]["approximation"]["agreement"]
            rows += [exact, approximate | {"same as exact run %": same}]
            if method == "nn":
                ours = {"search": "--approximate", "seconds": approximate["solve + search s"]}
                others = peers(*mapped_vectors(hnn_dist.load(folders[1])))
                tables["Approximate NN beside its peers"] = [ours | {"exact %": same}, *others]
    out.finish(tables)


def describe(report: Row, folder: Path) -> Row:
    return {
        "method": report["settings"]["method"],
        "mode": folder.name,
        "P@1": report["precision"]["1"],
        "passes": report["passes"],
        "solve + search s": report["seconds"]["solve"] + report["seconds"]["search"],
        "total s": report["seconds"]["total"],
        "peak GB": report["peak GB"],
    }


def first_choices(folder: Path) -> np.ndarray:
    rows = (line.split("\t") for line in read_lines(folder / "lexicon.tsv"))
    return np.array([target for _, rank, target, *_ in rows if rank == "1"], dtype=object)


def peers(sources: np.ndarray, targets: np.ndarray) -> Iterator[Row]:
    """Time building each peer's index, and scale its search time up from a sample of sources."""
    if odd := targets.shape[1] % 2:  # both quantise pairs of coordinates
        sources, targets = (np.pad(side, ((0, 0), (0, odd))) for side in (sources, targets))
    count = min(QUERIES, len(sources))
    queries = sources[np.arange(count) * len(sources) // count]
    bands = np.split(queries, range(256, count, 256))
    best = np.concatenate([(band @ targets.T).max(axis=1) for band in bands])
    builders = ("faiss", "faiss-cpu", faiss_index), ("scann", "scann", scann_index)
    for module, package, build in builders:
        if not find_spec(module):
            print(f"{module} is left out: to include it, pip install {package}", file=sys.stderr)
            continue
        building, (name, search) = timed(partial(build, targets))
        searching, found = timed(partial(search, queries))
        reached = np.einsum("ij,ij->i", queries, targets[found[:, 0]])
        seconds = building + searching * len(sources) / count
        yield {"search": name, "seconds": seconds, "exact %": 100 * np.mean(reached >= best - 1e-6)}


def scaled_lists(at_200_000: int, count: int) -> int:
    """Scale with a square root the number of lists that gives our recall at 200,000 words."""
    return max(1, min(round(at_200_000 * math.sqrt(count / 200_000)), count // 40))


def faiss_index(targets: np.ndarray) -> tuple[str, Search]:
    import faiss

    lists, dimension = scaled_lists(1024, len(targets)), targets.shape[1]
    recipe, nprobe = f"IVF{lists},PQ{dimension // 2}x4fs,RFlat", min(lists, 128)
    index: Any = faiss.index_factory(dimension, recipe, faiss.METRIC_INNER_PRODUCT)
    index.train(targets)
    index.add(targets)
    index.k_factor = 10
    faiss.extract_index_ivf(index).nprobe = nprobe
    return f"FAISS {recipe}, {nprobe} probes", lambda queries: index.search(queries, K)[1]


def scann_index(targets: np.ndarray) -> tuple[str, Search]:
    import scann

    leaves = scaled_lists(1000, len(targets))
    searched = min(leaves, 256)
    builder = scann.scann_ops_pybind.builder(targets, K, "dot_product")
    builder = builder.tree(leaves, searched, training_sample_size=min(len(targets), 100_000))
    builder = builder.score_ah(2, anisotropic_quantization_threshold=0.2).reorder(10 * K)
    index = builder.set_n_training_threads(os.cpu_count()).build()
    index.set_num_threads(os.cpu_count())
    name = f"ScaNN, {leaves} leaves, {searched} searched"
    return name, lambda queries: index.search_batched_parallel(queries, K)[0]


if __name__ == "__main__":
    run_script(main)
