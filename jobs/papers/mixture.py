"""``hnn-dist paper mixture``: section 5.1 of the HNN paper."""

import logging
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hnn_dist.cli.commands.job import PAGE, Job, print_results
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.locations import Location
from hnn_dist.metrics.hubness import Occurrences
from hnn_dist.metrics.precision import CUTOFFS, Gold
from hnn_dist.options import POSITIVE, Range, option
from hnn_dist.report import html
from hnn_dist.report.elements import Chart, Listing, Page, Report, Section, Series
from hnn_dist.report.hubness import hubness_table
from hnn_dist.retrieval.criteria import find_bias
from hnn_dist.retrieval.exact.matrix import DistanceMatrix
from hnn_dist.retrieval.matches import joined
from hnn_dist.retrieval.solvers import hnn
from hnn_dist.settings import Settings
from jobs.papers.published import TABLE_1

log = logging.getLogger("hnn_dist")

NORMALIZERS_SHOWN = 100
DUAL_STEPS = 5
"""Gradient steps that the dual solver may take for each of the primal's iterations."""

_NAMES = {"nn": "NN", "isf": "ISF", "primal": "HNN, primal", "dual": "HNN, dual"}
_SEED = Range("from 0 to 2^32 - 1", lambda value: 0 <= value < 2**32)
_SMALLEST_TOL = 1e-5
_SCORED_ITERATIONS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100, 200, 500, 1000)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Rerun the HNN paper's Table 1 and Figures 1 to 3, on a Gaussian mixture.

    The defaults are the paper's. Its primal solver holds the whole plan, about 2 GB.

    Example:
      hnn-dist paper mixture --out table1
    """

    classes: int = option(10_000, within=POSITIVE, help="Classes, each a source and a target.")
    dimension: int = option(300, within=POSITIVE, help="Dimensions of a sample.")
    noise: float = option(0.1, within=POSITIVE, help="Standard deviation around a class's mean.")
    epsilon: float = option(0.1, within=POSITIVE, help="Temperature of ISF and HNN.")
    iterations: int = option(100, within=POSITIVE, help="Iterations of the primal solver.")
    seed: int = option(7, within=_SEED, help="Seed of the samples.")
    out: Location | None = option(
        None, metavar="DIR", help="Also write the report and the figures."
    )
    cluster: ClusterOptions = field(default_factory=ClusterOptions)


@dataclass(frozen=True)
class _Progress:
    state: hnn.State
    steps: tuple[int, ...]
    biases: np.ndarray


def run(options: Options) -> None:
    with Job("paper mixture", options, PAGE, *(f"figure{n}.svg" for n in (1, 2, 3))) as job:
        report = _experiment(job, options)
        for name, chart in mixture_figures(report).items():
            html.write_chart(job.output(f"{name}.svg"), chart)
        report = job.finish(report, mixture_page)
    print_results(report, mixture_page(report))


def draw_mixture(options: Options) -> tuple[np.ndarray, np.ndarray]:
    """Return a source and a target around each of some unit means, drawn in the authors' order."""
    rng = np.random.RandomState(options.seed)
    samples = np.empty((2, options.classes, options.dimension), np.float32)
    for pair in samples.swapaxes(0, 1):
        mean = rng.uniform(-1, 1, options.dimension)
        pair[:] = mean / np.linalg.norm(mean) + options.noise * rng.standard_normal(pair.shape)
    return samples[0], samples[1]


def _experiment(job: Job, options: Options) -> dict[str, Any]:
    runtime = job.connect(options.cluster)
    settings = Settings(metric="sqeuclidean", epsilon=options.epsilon)
    with job.stage("load"):
        primal = replace(settings, solver="primal")
        distances = DistanceMatrix(runtime, *draw_mixture(options), primal)
    with job.stage("solve"):
        biases = {m: find_bias(distances, replace(settings, method=m)).bias for m in ("nn", "isf")}
        log.info("running Algorithm 1, the primal solver")
        # One more pass measures the error that the last iteration left.
        exactly = replace(primal, tol=0.0, max_passes=options.iterations + 1)
        last, path = _solve(job, options, distances, exactly)
        log.info("running Algorithm 2, the dual solver, to the same marginal error")
        tol, passes = max(last.errors[-1], _SMALLEST_TOL), DUAL_STEPS * options.iterations
        gradient = replace(settings, solver="gradient", tol=tol, max_passes=passes)
        dual, _ = _solve(job, options, distances.under(gradient), gradient)
    biases |= {"primal": last.bias, "dual": dual.bias}
    with job.stage("search"):
        search = distances.under(replace(settings, method="nn")).search
        depth = min(max(CUTOFFS), options.classes)
        found = {key: joined(search(bias, depth)).indices for key, bias in (biases | path).items()}
    normalizers = {name: -_centred(biases[name]) / options.epsilon for name in ("isf", "primal")}
    return {
        "methods": {name: _measure(found[name]) for name in biases},
        "iterations": {step: _measure(found[step])["precision"] for step in path},
        "solvers": {
            name: {"passes": state.passes, "marginal_error": state.errors[-1]}
            for name, state in (("primal", last), ("dual", dual))
        },
        "agreement": {
            "first_step_bias": np.abs(_centred(path[1] - biases["isf"])).max(),
            "solvers_bias": np.median(np.abs(_centred(last.bias - dual.bias))),
            "solvers_choice": 100 * np.mean(found["primal"][:, 0] == found["dual"][:, 0]),
        },
        "normalizers": {
            name: {"deviation": values.std(), "first": values[:NORMALIZERS_SHOWN]}
            for name, values in normalizers.items()
        },
        "as_published": _without_places(options) == Options(),
    }


def _solve(
    job: Job, options: Options, distances: DistanceMatrix, settings: Settings
) -> tuple[hnn.State, dict[int, np.ndarray]]:
    """Return a solver's last state, and its bias after the iterations that Figure 2 shows."""
    checkpoint = job.checkpoint(settings.solver, _without_places(options))
    saved = checkpoint.load(_Progress)
    path = dict(zip(saved.steps, saved.biases, strict=True)) if saved else {}

    def keep(state: hnn.State) -> None:
        if not state.finished and state.passes in (*_SCORED_ITERATIONS, options.iterations):
            path[state.passes] = state.bias
        if state.finished or checkpoint.due:
            checkpoint.save(_Progress(state, tuple(path), np.array(list(path.values()))))

    state, _ = hnn.solve(distances, settings, start=saved.state if saved else None, on_step=keep)
    return state, path


def _without_places(options: Options) -> Options:
    """Return the options less those that only say where the run happens."""
    return replace(options, out=None, cluster=ClusterOptions())


def _measure(indices: np.ndarray) -> dict[str, Any]:
    classes = np.arange(len(indices))
    occurrences = Occurrences(len(classes), k=1)
    occurrences.add(indices)
    gold = Gold(np.column_stack([classes, classes]), len(classes))
    return {"precision": gold.precision(indices), "hubness": occurrences.summary()}


def _centred(bias: np.ndarray) -> np.ndarray:
    """A constant added to every bias changes nothing."""
    return bias - bias.mean()


def mixture_page(report: Report) -> Page:
    settings = report["settings"]
    summaries = {_NAMES[name]: each["hubness"] for name, each in report["methods"].items()}
    sections = [
        Section("Table 1", [_precision_table(report), _agreement_table(report)]),
        Section("Figures 1 to 3", [*mixture_figures(report).values(), hubness_table(summaries)]),
    ]
    subtitle = (
        f"{settings['classes']:,} classes in {settings['dimension']} dimensions, squared Euclidean "
        f"distance, epsilon {settings['epsilon']:g}."
    )
    return Page("NN, ISF and HNN on a Gaussian mixture", subtitle, sections)


def mixture_figures(report: Report) -> dict[str, Chart]:
    methods, curve = report["methods"], report["iterations"]
    names = {"nn": "NN", "isf": "ISF", "primal": "HNN"}
    counts = []
    for name, heading in names.items():
        values, targets = zip(*methods[name]["hubness"]["distribution"], strict=True)
        counts.append(Series(heading, values, targets, "points"))
    steps = list(map(int, curve))
    log_normalizers = [
        Series(names[name], [1, steps[-1]], [methods[name]["precision"]["1"]] * 2, "dashed")
        for name in ("nn", "isf")
    ]
    path = Series("HNN", steps, [precision["1"] for precision in curve.values()])
    normalizers = [
        Series(names[name], range(1, len(each["first"]) + 1), each["first"])
        for name, each in report["normalizers"].items()
    ]
    first = "Figure 1: distribution of N₁"
    second = "Figure 2: P@1 over the iterations of Algorithm 1"
    third = "Figure 3: the targets' normalisers"
    return {
        "figure1": Chart(first, "N₁: sources that choose the target", "Targets", counts, log="y"),
        "figure2": Chart(second, "Iteration", "P@1, percent", [*log_normalizers, path], log="x"),
        "figure3": Chart(third, "Target", "Logarithm, less its mean", normalizers),
    }


def _precision_table(report: Report) -> Listing:
    rows = []
    for name, each in report["methods"].items():
        row = {"Method": _NAMES[name]}
        row |= {f"P@{k}": f"{p:.2f}" for k, p in each["precision"].items()}
        if report["as_published"]:
            row["Published"] = " / ".join(f"{p:.2f}" for p in TABLE_1[name])
        rows.append(row)
    return Listing("Precision, percent", rows)


def _agreement_table(report: Report) -> Listing:
    agreement, first_step = report["agreement"], next(iter(report["iterations"].values()))
    isf = report["methods"]["isf"]["precision"]
    facts = {
        "P@1 after one iteration, and of ISF": f"{first_step['1']:.2f}, {isf['1']:.2f}",
        "Largest difference of those two biases": f"{agreement['first_step_bias']:.1e}",
        "Sources whose choice primal and dual share": f"{agreement['solvers_choice']:.2f}%",
        "Median difference of their biases": f"{agreement['solvers_bias']:.1e}",
    }
    for name, each in report["solvers"].items():
        check = f"Marginal error of the {name}, {each['passes']} passes"
        facts[check] = f"{each['marginal_error']:.1e}"
    deviations = (each["deviation"] for each in report["normalizers"].values())
    facts["Deviation of log normalisers: ISF, HNN"] = "{:.3f}, {:.3f}".format(*deviations)
    return Listing("Checks", [{"Check": name, "Result": value} for name, value in facts.items()])
