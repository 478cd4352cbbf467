"""Time counting and the decomposition of `embed` on one core, on two workers and on two threads.

Any flag that is not listed here goes to `hnn-dist embed`. Run it once on a small corpus first, so
that the kernels are compiled, and leave the machine otherwise idle.

    python -m jobs.benchmarks.cores --corpus en=en.txt --corpus es=es.txt \\
        --dictionary en-es=pairs.txt --out runs/cores
"""

from collections.abc import Sequence
from pathlib import Path
from statistics import median

from jobs.common import Arguments, Output, Row, command, positive, run_script

STAGES = "count", "svd"


def main(argv: Sequence[str] | None = None) -> None:
    parser = Arguments(__doc__)
    parser.add_argument("--cores", type=positive, default=2, help="to compare with one")
    parser.add_argument("--code", type=Path, help="another checkout of hnn_dist to time")
    parser.add_argument("--repeats", type=positive, default=3, help="the median counts")
    args, flags = parser.parse_known_args(argv)
    args.flags = flags
    out, rows = Output(args), list[Row]()
    runs = {shape: list[Row]() for shape in [(1, 1), (args.cores, 1), (1, args.cores)]}
    for workers, threads in [*runs] * args.repeats:  # in turns, since the machine's speed drifts
        with out.scratch() as folder:
            shape = f"--workers={workers}", f"--threads={threads}"
            report = command("embed", *flags, *shape, out=Path(folder, "run"), code=args.code)
        runs[workers, threads].append(report)
    for (workers, threads), reports in runs.items():
        row: Row = {"workers": workers, "threads": threads}
        for stage in STAGES:
            row[stage] = median(report["seconds"][stage] for report in reports)
            row[f"{stage} speed-up"] = (rows[0] if rows else row)[stage] / row[stage]
        facts = "products", "max_residual", "peak GB"
        rows.append(row | {name: reports[0][name] for name in facts})
    out.finish({"Seconds": rows})


if __name__ == "__main__":
    run_script(main)
