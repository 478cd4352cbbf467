"""Run whole jobs of `hnn-dist translate` at growing vocabularies, and plot time against size.

Any flag that is not listed here goes to `translate`; without any, the jobs take the defaults. The
smallest real size is also run by VecMap's recipe: its supervised mapping, and CSLS in NumPy.

    python -m jobs.benchmarks.scale en.vec de.vec --train train.txt --test test.txt \\
        --words 20000 --words 200000 --generated 1000000 --out runs/scale
"""

import time
from collections.abc import Iterator, Sequence
from itertools import groupby, product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import hnn_dist
from jobs.benchmarks.accuracy import vecmap_spaces
from jobs.common import (
    Arguments,
    Output,
    Row,
    command,
    dictionary_rows,
    known,
    positive,
    run_script,
    unit,
)

METHODS = "hnn", "csls", "nn"
BAND, CSLS_K = 2000, 10


def main(argv: Sequence[str] | None = None) -> None:
    parser = Arguments(__doc__)
    add = parser.add_argument
    add("vectors", type=Path, nargs=2, help="the sources and the targets")
    add("--train", type=Path, required=True, help="the seed dictionary")
    add("--test", type=Path, required=True, help="the test dictionary")
    add("--words", type=positive, action="append", default=[], help="a size of the real vectors")
    add("--generated", type=positive, action="append", default=[], help="a synthetic size, for HNN")
    add("--method", action="append", choices=METHODS, help="default: all")
    add("--exact-up-to", type=int, default=50_000, help="larger jobs get --approximate")
    add("--beside", type=Path, help="another checkout of hnn_dist, which runs each job of HNN too")
    args, flags = parser.parse_known_args(argv)
    args.flags = flags
    out, rows = Output(args, [*args.vectors, args.train, args.test]), list[Row]()

    def run(data: str, words: int, methods: Sequence[str], *inputs: object) -> Iterator[Row]:
        mode = ["--approximate"] if words > args.exact_up_to else []
        codes = [None, args.beside] if args.beside else [None]
        for method, code in product(methods, codes):
            if code is None or method == "hnn":
                with out.scratch() as folder:
                    line = *inputs, f"--method={method}", *mode, *flags
                    report = command("translate", *line, out=Path(folder, "run"), code=code)
                name = f"{method}, {'approximate' if mode else 'exact'}{', beside' * bool(code)}"
                yield {"data": data, "run": name, **describe(report)}

    for words in sorted(args.words):
        inputs = *args.vectors, "--train", args.train, "--test", args.test, "--max-words", words
        rows += run("real", words, args.method or METHODS, *inputs)
    for words in sorted(args.generated):
        with out.scratch() as scratch:
            command("generate", "--words", words, out=(data := Path(scratch, "data")))
            pairs = "--train", data / "train.txt", "--test", data / "test.txt"
            rows += run("generated", words, ["hnn"], data / "source.h5", data / "target.h5", *pairs)
    tables = {"Whole jobs": rows}
    if args.words and min(args.words) <= args.exact_up_to and not flags:
        tables["VecMap's recipe"] = [vecmap(args.vectors, args.train, args.test, min(args.words))]
    out.save_figure("scale", plot(rows))
    out.finish(tables)


def describe(report: Row) -> Row:
    seconds = report["seconds"]
    return {
        "words": report["source"]["words"],
        "P@1": report["precision"]["1"],
        "wall s": report["wall s"],
        "align s": seconds["align"],
        "solve + search s": seconds["solve"] + seconds["search"],
        "passes": report["passes"],
        "peak GB": report["peak GB"],
    }


def vecmap(vectors: Sequence[Path], train: Path, test: Path, words: int) -> Row:
    """Time the recipe up to every source's first choice. It reads with our reader."""
    started = time.perf_counter()
    (sources, x), (targets, y) = (hnn_dist.read_vectors(each, max_words=words) for each in vectors)
    seed, tests = (known(dictionary_rows(path, sources, targets)) for path in (train, test))
    x, y = map(unit, vecmap_spaces(x, y, seed))
    bands = (np.split(side, range(BAND, len(side), BAND)) for side in (y, x))
    density = [np.partition(band @ x.T, -CSLS_K)[:, -CSLS_K:].mean(axis=1) for band in next(bands)]
    first = [(band @ y.T - np.concatenate(density) / 2).argmax(axis=1) for band in next(bands)]
    seconds, tests = time.perf_counter() - started, tests[~np.isin(tests[:, 0], seed[:, 0])]
    precision = hnn_dist.precision_at_k(np.concatenate(first)[:, None], tests)
    return {"words": len(x), "P@1": precision, "wall s": seconds}


def plot(rows: Sequence[Row]) -> Figure:
    """Draw the wall time of each method on real words, with a star for generated ones."""
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()

    def label(row: Row) -> str:
        return row["run"].partition(",")[0].upper() + ", generated" * (row["data"] != "real")

    ours = sorted((row for row in rows if "beside" not in row["run"]), key=label)
    for name, some in groupby(ours, label):
        sizes, seconds = zip(*((row["words"], row["wall s"]) for row in some), strict=True)
        axes.loglog(sizes, seconds, marker="*" if "generated" in name else "o", label=name)
    axes.set(xlabel="Words a side", ylabel="Seconds, the whole job")
    axes.grid(which="both", alpha=0.2)
    axes.legend()
    return figure


if __name__ == "__main__":
    run_script(main)
