"""Time exact retrieval beside NumPy, POT and FAISS on the same cores: a pass, a solve, a search.

It uses Procrustes, epsilon 1/30 and balance 1. Our times are stages of `hnn-dist translate`.

    python -m jobs.benchmarks.retrieval en.vec de.vec --train train.txt --out runs/retrieval
"""

from collections.abc import Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import hnn_dist
from jobs.common import Arguments, Output, Row, command, mapped_vectors, positive, run_script, timed

EPSILON = 1 / 30
FLAGS = ("--aligned", f"--epsilon={EPSILON}", "--balance=1", "--marginals=uniform", "--device=cpu")


class Race:
    """One mapped pair: as the unit rows ``x`` and ``y`` for the peers, and as files for us."""

    def __init__(self, model: hnn_dist.Model, folder: Path, repeats: int) -> None:
        self.x, self.y = mapped_vectors(model)
        self.folder, self.repeats = folder, repeats
        self.files = folder / "x.npy", folder / "y.npy"
        np.save(self.files[0], self.x)
        np.save(self.files[1], self.y)

    def ours(self, stage: str, *flags: str) -> tuple[float, Row]:
        """Return the shortest time of a stage of ``translate``, and the last report."""
        reports = []
        for _ in range(self.repeats):
            with TemporaryDirectory(dir=self.folder) as out:
                inputs = *self.files, "--cache", self.folder / "cache"
                reports.append(command("translate", *inputs, *FLAGS, *flags, out=Path(out)))
        return min(report["seconds"][stage] for report in reports), reports[-1]

    def passes(self) -> Iterator[Row]:
        def multiply(height: int) -> None:
            tile = np.empty((height, len(self.y)), np.float32)
            for rows in np.split(self.x, range(height, len(self.x), height)):
                np.matmul(rows, self.y.T, out=tile[: len(rows)])

        seconds = min(timed(partial(multiply, height), self.repeats)[0] for height in (512, 2048))
        yield {"work": "bare float32 product (NumPy)", "seconds": seconds}
        # Only the last of these passes needs a wider precision than auto takes for the others.
        plain = "--solver=gradient", "--max-passes=10", "--keep-tiles=never"
        for precision in ("auto", "half", "single"):
            seconds, report = self.ours("solve", *plain, f"--precision={precision}")
            yield {"work": f"--precision {precision}", "seconds": seconds / report["passes"]}

    def solves(self) -> Iterator[Row]:
        import ot

        # POT gets plain Sinkhorn's number of iterations, and so spends nothing on a stopping test.
        passes = hnn_dist.fit(self.x, self.y, solver="sinkhorn", epsilon=EPSILON, balance=1).passes

        def sinkhorn() -> np.ndarray:
            cost = self.x @ self.y.T
            np.subtract(1, cost, out=cost)
            a, b = (np.full(count, 1 / count, np.float32) for count in cost.shape)
            return ot.sinkhorn(a, b, cost, EPSILON, numItermax=passes - 1, stopThr=0, warn=False)

        seconds, plan = timed(sinkhorn, self.repeats)
        error = np.abs(plan.sum(axis=0, dtype=np.float64) - 1 / len(self.y)).sum()
        del plan
        yield {"work": "POT sinkhorn", "seconds": seconds, "passes": passes - 1, "error": error}
        for solver, keep in product(("auto", "anderson"), ("auto", "never")):
            flags = f"--solver={solver}", f"--keep-tiles={keep}"
            seconds, report = self.ours("solve", *flags)
            facts = {"passes": report["passes"], "error": report["marginal_error"]}
            yield {"work": " ".join(flags), "seconds": seconds, **facts}

    def searches(self) -> Iterator[Row]:
        import faiss

        index = faiss.IndexFlatIP(self.y.shape[1])
        index.add(self.y)
        seconds, (_, theirs) = timed(partial(index.search, self.x, 10), self.repeats)
        yield {"work": "FAISS IndexFlatIP", "seconds": seconds}
        found = hnn_dist.fit(self.x, self.y, method="nn").search().indices
        same = 100 * np.mean(found[:, 0] == theirs[:, 0])
        seconds, _ = self.ours("search", "--method=nn", "--top-k=10")
        yield {"work": "--method nn", "seconds": seconds, "same top 1 %": same}


def main(argv: Sequence[str] | None = None) -> None:
    parser = Arguments(__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--train", type=Path, required=True, help="the seed dictionary")
    parser.add_argument("--max-words", type=positive, default=20_000, help="POT holds all pairs")
    parser.add_argument("--repeats", type=positive, default=3, help="the fastest run counts")
    args = parser.parse_args(argv)
    if not (find_spec("ot") and find_spec("faiss")):
        parser.error("this benchmark needs POT and FAISS: pip install pot faiss-cpu")
    out = Output(args, [args.source, args.target, args.train])
    options = {"method": "nn", "mapping": "procrustes", "max_words": args.max_words}
    model = hnn_dist.fit(args.source, args.target, pairs=args.train, **options)
    with out.scratch() as scratch:
        race = Race(model, Path(scratch), args.repeats)
        tables = {
            "One pass, tiles recomputed": list(race.passes()),
            "Solving to marginal error 1e-3": list(race.solves()),
            "Top 10 of every source": list(race.searches()),
        }
    for rows in tables.values():
        for row in rows:
            row["speed-up"] = rows[0]["seconds"] / row["seconds"]
    out.finish(tables, shape=[len(race.x), len(race.y)])


if __name__ == "__main__":
    run_script(main)
