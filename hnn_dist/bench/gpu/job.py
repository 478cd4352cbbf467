"""The whole default job, from files to lexicon, as a user would run it."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from hnn_dist.bench.gpu.stages import Row, Setup, attempt, failure
from hnn_dist.bench.results import run_job, timed
from hnn_dist.bench.synthetic import generate
from hnn_dist.report import log

RUNS = ("first", "again")
"""The first may compile. By the second, the compilers' caches are full."""


def whole(setup: Setup) -> Iterator[Row]:
    """``translate`` at the largest size, with every default, on all of this host's GPUs."""
    words, folder = setup.sizes[-1], Path(setup.scratch) / "languages"
    generate.generate(generate.Options(words=words, dimension=setup.dimension, out=folder))
    for run in RUNS:
        yield attempt({"run": run, "words": words}, _translate, folder, setup.device)


def _translate(folder: Path, device: str) -> Row:
    out, vectors = folder / "out", (folder / "source.h5", folder / "target.h5")
    options = "--train", folder / "train.txt", "--test", folder / "test.txt", "--device", device
    shutil.rmtree(out, ignore_errors=True)
    seconds, report = timed(lambda: run_job(out, *vectors, *options))
    row = {
        "workers": report["hardware"]["cluster"]["workers"],
        **report["seconds"],
        "with Python": seconds,
    }
    row |= {"sweeps": report["sweeps"], "P@1, %": report["precision"]["1"]}
    lines = (out / log.FILE_NAME).read_text(encoding="utf-8").splitlines()
    if fallbacks := [line for line in lines if "plain CuPy" in line]:
        return row | failure(fallbacks[0])
    return row if report["converged"] else row | failure("not converged")
