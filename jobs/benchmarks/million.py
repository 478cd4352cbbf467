"""Run whole jobs of approximate HNN on synthetic languages, beside the time of one exact pass.

python -m jobs.benchmarks.million --out runs/million
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

import hnn_dist
from jobs.common import (
    PAPER_FLAGS,
    Arguments,
    Output,
    Row,
    command,
    dictionary_rows,
    mapped_vectors,
    positive,
    run_script,
)

SAMPLE = 4096


def main(argv: Sequence[str] | None = None) -> None:
    parser = Arguments(__doc__)
    parser.add_argument("--words", type=positive, action="append", help="default: 10^5 and 10^6")
    args = parser.parse_args(argv)
    out, rows = Output(args), []
    for words in args.words or (100_000, 1_000_000):
        with out.scratch() as scratch:
            rows.append(measure(Path(scratch), words))
    out.finish({"Approximate HNN": [r | {"growth": r["job s"] / rows[0]["job s"]} for r in rows]})


def measure(folder: Path, words: int) -> Row:
    data, cache = folder / "data", f"--cache={folder / 'cache'}"
    command("generate", "--words", words, out=data)
    inputs = data / "source.h5", data / "target.h5", "--train", data / "train.txt"
    flags = "--test", data / "test.txt", "--approximate", *PAPER_FLAGS, cache
    report = command("translate", *inputs, *flags, out=folder / "run")

    # An exact pass is timed on a sample of the test words against all targets, and scaled up.
    model = hnn_dist.load(folder / "run")
    pairs = dictionary_rows(data / "test.txt", model.source_words, model.target_words)
    pairs = pairs[:: max(len(pairs) // SAMPLE, 1)]
    x, y = mapped_vectors(model)
    x, files = x[pairs[:, 0]], (folder / "x.npy", folder / "y.npy")
    np.save(files[0], x)
    np.save(files[1], y)
    plain = "--solver=gradient", "--max-passes=2", "--keep-tiles=never"
    paper = "--aligned", "--epsilon=1/30", "--balance=1", "--marginals=uniform"
    exact = command("translate", *files, *paper, *plain, cache, out=folder / "exact")
    exact_pass = exact["seconds"]["solve"] / exact["passes"] * words / len(pairs)
    nearest = hnn_dist.fit(x, y, method="nn").search(k=1).indices
    return {
        "words": words,
        "job s": report["seconds"]["total"],
        "exact pass s": exact_pass,
        "peak GB": report["peak GB"],
        "P@1": report["precision"]["1"],
        "exact NN P@1": hnn_dist.precision_at_k(nearest, pairs[:, 1]),
        "agreement %": 100 * report["approximation"]["agreement"],
        "search agreement %": 100 * report["approximation"]["search_agreement"],
    }


if __name__ == "__main__":
    run_script(main)
