"""Table 1 and Figures 1 to 3 of the HNN paper: retrieval in a Gaussian mixture.

The defaults are the paper's. The primal solver holds the whole plan, about 2 GB.

    python -m jobs.papers.mixture --out runs/table1
"""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import hnn_dist
from jobs.common import Arguments, Output, Row, positive, run_script
from jobs.papers.published import TABLE_1

PAPER = {"classes": 10_000, "dimension": 300, "noise": 0.1, "epsilon": 0.1}
PAPER |= {"iterations": 100, "seed": 7}
NAMES = {"nn": "NN", "isf": "ISF", "primal": "HNN, primal", "dual": "HNN, dual"}
LEAST_TOL = 1e-4  # about the smallest marginal error that single precision resolves
PLOTTED_ITERATIONS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100, 200, 500, 1000)


def draw_mixture(classes: int, dimension: int, noise: float, seed: int) -> np.ndarray:
    """Return (2, classes, dimension): a source and a target a class, in the authors' order."""
    rng = np.random.RandomState(seed)
    samples = np.empty((2, classes, dimension), np.float32)
    for pair in samples.swapaxes(0, 1):
        mean = rng.uniform(-1, 1, dimension)
        pair[:] = mean / np.linalg.norm(mean) + noise * rng.standard_normal(pair.shape)
    return samples


def main(argv: Sequence[str] | None = None) -> None:
    parser = Arguments(__doc__)
    parser.add_argument("--classes", type=positive, help="each has a source and a target")
    parser.add_argument("--dimension", type=positive)
    parser.add_argument("--noise", type=float, help="standard deviation around a class's mean")
    parser.add_argument("--epsilon", type=float, help="temperature of ISF and HNN")
    parser.add_argument("--iterations", type=positive, help="of the primal solver")
    parser.add_argument("--seed", type=int)
    parser.set_defaults(**PAPER)
    args = parser.parse_args(argv)
    out = Output(args)
    x, y = draw_mixture(args.classes, args.dimension, args.noise, args.seed)

    def fit(**options: Any) -> hnn_dist.Model:
        with warnings.catch_warnings(action="ignore", category=hnn_dist.ConvergenceWarning):
            return hnn_dist.fit(
                x, y, metric="sqeuclidean", epsilon=args.epsilon, balance=1, **options
            )

    def iterate(solver: str, iterations: int) -> hnn_dist.Model:
        # One more pass measures the error that the last iteration left.
        return fit(solver=solver, max_passes=iterations + 1, tol=LEAST_TOL, precision="single")

    primal = iterate("primal", args.iterations)  # Algorithm 1
    tol = max(primal.marginal_error or 0, LEAST_TOL)  # Algorithm 2 runs to the same error
    dual = fit(solver="gradient", tol=tol, max_passes=5 * args.iterations, precision="single")
    models = {"nn": fit(method="nn"), "isf": fit(method="isf", precision="single")}
    models |= {"primal": primal, "dual": dual}
    found = {name: model.search(k=10).indices for name, model in models.items()}

    classes, table = np.arange(args.classes), []
    for name, model in models.items():
        row: Row = {"Method": NAMES[name]}
        for k in (1, 5, 10):
            row[f"P@{k}"] = hnn_dist.precision_at_k(found[name], classes, min(k, args.classes))
        if all(getattr(args, key) == value for key, value in PAPER.items()):
            row["Published"] = " / ".join(f"{p:.2f}" for p in TABLE_1[name])
        row["Largest N1"] = hnn_dist.hubness(found[name], args.classes, k=1)["largest"]
        table.append(row | {"Passes": model.passes, "Marginal error": model.marginal_error})

    # Sinkhorn's solver takes the steps of Algorithm 1 without holding the plan.
    curve = {}
    for step in (step for step in PLOTTED_ITERATIONS if step < args.iterations):
        curve[step] = hnn_dist.precision_at_k(iterate("sinkhorn", step).search().indices, classes)
    curve[args.iterations] = table[2]["P@1"]
    centred = {name: model.bias - model.bias.mean() for name, model in models.items()}
    normalizers = {name: -centred[name] / args.epsilon for name in ("isf", "primal")}
    same = found["primal"][:, 0] == found["dual"][:, 0]
    checks = {
        "Sources on which primal and dual agree, %": 100 * same.mean(),
        "Median difference of their biases": np.median(abs(centred["primal"] - centred["dual"])),
    } | {f"Deviation of log normalisers: {NAMES[n]}": v.std() for n, v in normalizers.items()}

    for number, figure in enumerate(draw_figures(found, curve, table, normalizers), 1):
        out.save_figure(f"figure{number}", figure)
    tables = {
        "Table 1": table,
        "Figure 2": [{"Iteration": step, "P@1": value} for step, value in curve.items()],
        "Checks": [{"Check": name, "Result": value} for name, value in checks.items()],
    }
    out.finish(tables, log_normalizers={name: v[:100] for name, v in normalizers.items()})


def draw_figures(
    found: dict[str, np.ndarray],
    curve: dict[int, float],
    table: list[Row],
    normalizers: dict[str, np.ndarray],
) -> list[Figure]:
    figures = [Figure(figsize=(5, 3.5), layout="constrained") for _ in range(3)]
    first, second, third = (figure.subplots() for figure in figures)
    for name in ("nn", "isf", "primal"):
        counts = hnn_dist.hubness(found[name], len(found[name]), k=1)["distribution"]
        first.semilogy(*np.transpose(counts), "o", label=NAMES[name])
    first.set(title="Figure 1", xlabel="N₁: sources that choose the target", ylabel="Targets")
    for row in table[:2]:
        second.semilogx([1, max(curve)], [row["P@1"]] * 2, "--", label=row["Method"])
    second.semilogx(list(curve), list(curve.values()), label="HNN")
    second.set(title="Figure 2", xlabel="Iteration of Algorithm 1", ylabel="P@1, percent")
    for name, values in normalizers.items():
        third.plot(values[:100], label=NAMES[name])
    third.set(title="Figure 3", xlabel="Target", ylabel="Log normaliser, less its mean")
    for axes in first, second, third:
        axes.legend()
    return figures


if __name__ == "__main__":
    run_script(main)
