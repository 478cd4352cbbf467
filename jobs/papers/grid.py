"""Tables 2 to 4 and Figure 4 of the HNN paper: NN, ISF, CSLS and HNN on many language pairs.

It runs `hnn-dist compare` on each pair, and passes it any flag that is not listed here, such as
--preset paper or --scheduler. OUT/PAIR has that pair's page, and hubness.svg, which is Figure 4.
An interrupted run keeps the pairs that it has finished.

    python -m jobs.papers.grid @configs/papers/hnn-grid.args
"""

from collections.abc import Sequence
from functools import partial
from itertools import permutations
from pathlib import Path
from statistics import fmean

from jobs.common import Arguments, Output, Row, command, labelled, run_script
from jobs.papers import published

METHODS = ("nn", "isf", "csls", "hnn")


def main(argv: Sequence[str] | None = None) -> None:
    parser = Arguments(__doc__)
    add = parser.add_argument
    add("--vectors", type=labelled, action="append", required=True, metavar="LANG=FILE")
    add("--train", required=True, help="the seed dictionaries; {pair} stands for en-de and so on")
    add("--test", required=True, help="the test dictionaries, likewise")
    add("--pair", action="append", metavar="LANG-LANG", help="run only these pairs")
    add("--published", choices=list(published.GRIDS), help="show this table of the paper too")
    add("--max-words", help="read only the first N words of each language")
    args, flags = parser.parse_known_args(argv)
    args.flags = flags  # so that a run with other flags does not resume this one
    vectors = dict(args.vectors)
    if len(vectors) != len(args.vectors) or len(vectors) < 2:
        parser.error("give --vectors LANG=FILE once for each of two or more languages")
    every = {f"{a}-{b}": (vectors[a], vectors[b]) for a, b in permutations(vectors, 2)}
    if unknown := set(args.pair or ()) - set(every):
        parser.error(f"--pair {min(unknown)} must join two of {', '.join(vectors)} with a hyphen")
    files = {
        pair: (*every[pair], *(Path(p.replace("{pair}", pair)) for p in (args.train, args.test)))
        for pair in args.pair or every
    }
    if len(files) > 1 and not ("{pair}" in args.train and "{pair}" in args.test):
        parser.error("--train and --test must hold {pair}, to name a file for each pair")
    out = Output(args, (path for paths in files.values() for path in paths))
    reading = ["--max-words", args.max_words] if args.max_words else []

    def compare(pair: str) -> Row:
        source, target, train, test = files[pair]
        inputs = source, target, "--train", train, "--test", test, *reading, *flags
        report = command("compare", *inputs, out=out.folder / pair)
        with out.scratch() as scratch:
            inputs = test, "--source", source, "--target", target, *reading
            preference = command("evaluate", "preference", *inputs, out=Path(scratch))
        return report | {"preference": preference}

    reports = {pair: out.resumed(pair, partial(compare, pair)) for pair in files}
    tables = {"P@1, with McNemar's p of HNN against the best other": precision_table(reports)}
    if args.published:
        figures = published.GRIDS[args.published]
        tables[f"P@1 as published, on {published.DATA[args.published]}"] = [
            {"Pair": pair, **dict(zip(map(str.upper, METHODS), figures[pair], strict=True))}
            for pair in figures
        ]
    tables["Variance of the preference (Eq. 3), and skewness of N5"] = [
        {"Pair": pair}
        | {key: report["preference"][key] for key in ("variance", "relative_variance")}
        | {m.upper(): report["methods"][m]["hubness"]["skewness"] for m in METHODS}
        for pair, report in reports.items()
    ]
    # Like the paper's Table 4, show the hubs of one target language.
    inward = [pair for pair in reports if pair.endswith(f"-{next(iter(vectors))}")]
    for pair in inward or list(reports)[:1]:
        tables[f"{pair}: N5 of NN's worst hubs"] = [
            {"Hub": hub["word"], "Frequency rank": hub["rank"]}
            | {m.upper(): hub["occurrences"][m] for m in METHODS}
            for hub in reports[pair]["hubs"][:10]
        ]
    out.finish(tables)


def precision_table(reports: dict[str, Row]) -> list[Row]:
    rows = []
    for pair, report in reports.items():
        scores = {m: report["methods"][m]["precision"]["1"] for m in METHODS}
        rival = max(METHODS[:-1], key=scores.__getitem__)
        (test,) = (t for t in report["tests"] if {t["method"], t["against"]} == {"hnn", rival})
        row = {"Pair": pair, "Words": report["words_scored"]}
        rows.append(row | {m.upper(): score for m, score in scores.items()} | {"p": test["p"]})
    means = {m.upper(): fmean(row[m.upper()] for row in rows) for m in METHODS}
    return [*rows, {"Pair": "Mean", **means}]


if __name__ == "__main__":
    run_script(main)
