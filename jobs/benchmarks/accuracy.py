"""Measure P@1 of the defaults beside VecMap's recipe and CSLS, and what each part adds.

A pair S-T needs S.vec and T.vec, the seed S-T.0-5000.txt and the full dictionary S-T.txt, whose
other words are the test. Any may end in .gz or .xz. The same command resumes an interrupted run.
hard_pairs.py builds such files for distant languages.

    python -m jobs.benchmarks.accuracy --vectors data/vectors --dictionaries data/muse --out runs/p1
"""

import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import permutations, product
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

import hnn_dist
from jobs.common import Arguments, Output, Row, dictionary_rows, known, positive, run_script, unit

DEVELOPMENT = ["en-es", "es-fr", "pt-en", "en-de", "de-en", "es-de"]
EVERY_PAIR = ["-".join(pair) for pair in permutations(("de", "en", "es", "fr", "pt"), 2)]

# The keywords of hnn_dist.fit for each run, and those of Pair.run.
ABLATION: dict[str, dict[str, Any]] = {
    "The paper's settings": {"preset": "paper"},
    "+ unit, center, unit": {"preset": "paper", "normalize": "unit,center,unit"},
    "+ auto epsilon and balance": {"mapping": "procrustes", "marginals": "uniform"},
    "+ marginals by rank": {"mapping": "procrustes", "marginals": "rank"},
    "+ the seed's prior (auto marginals)": {"mapping": "procrustes"},
    "CCA for Procrustes": {"mapping": "cca"},
    "+ re-weighting": {"mapping": "reweighted"},
    "+ self-learning": {"mapping": "reweighted", "self_learning": 2, "spellings": False},
    "+ contrastive training": {"spellings": False},
    "+ identical spellings (the defaults)": {},
    "Tuned CSLS under Procrustes": {"mapping": "procrustes", "method": "csls"},
}
COMPARED: dict[str, dict[str, Any]] = {
    "Procrustes + CSLS": {"mapping": "procrustes", "method": "csls", "csls_k": 10},
    "VecMap": {"vecmap": True, "aligned": True, "method": "csls", "csls_k": 10},
    "NN": {"method": "nn"},
    "ISF": {"method": "isf"},
    "CSLS": {"method": "csls"},
    "HNN": {},
    "--unsupervised": {"unsupervised": True, "seed_words": 0},
    "--rerank": {"rerank": True},
}
SEEDS: dict[str, dict[str, Any]] = {
    "Whole": {},
    "100 words": {"seed_words": 100},
    "None": {"seed_words": 0},
}


class Pair:
    """Two languages, with their seed and test dictionaries as pairs of rows."""

    def __init__(self, source: Path, target: Path, seed: Path, full: Path) -> None:
        (sources, self.x), (targets, self.y) = map(hnn_dist.read_vectors, (source, target))
        self.words = {"source_words": sources, "target_words": targets}
        seeds, tests = (dictionary_rows(path, sources, targets) for path in (seed, full))
        self.seed_file, self.seed = seed, known(seeds)
        self.test = known(tests[~np.isin(tests[:, 0], self.seed[:, 0])])
        alike = [i for i, j in self.test if sources[i] == targets[j]]
        self.unlike = self.test[~np.isin(self.test[:, 0], alike)]
        # Calibration also counts the test words none of whose translations has a vector.
        self.asked = np.union1d(self.test[:, 0], np.setdiff1d(tests[:, 0], [-1, *seeds[:, 0]]))

    def run(
        self,
        spellings: bool = True,
        seed_words: int | None = None,
        vecmap: bool = False,
        **options: Any,
    ) -> Row:
        """Return P@1 on all test words, and on those with no translation spelt like them.

        Without ``spellings`` the model is not given the words. ``seed_words`` cuts the seed to its
        most frequent source words. Finding no mapping scores 0.
        """
        x, y = vecmap_spaces(self.x, self.y, self.seed) if vecmap else (self.x, self.y)
        seed: Any = self.seed_file if spellings else self.seed
        if seed_words is not None:
            first = np.unique(self.seed[:, 0])[:seed_words]
            seed = self.seed[np.isin(self.seed[:, 0], first)] if seed_words else None
        options = {"aligned": False, "keep_tiles": "never"} | options
        try:
            model = hnn_dist.fit(x, y, pairs=seed, **(self.words if spellings else {}), **options)
        except hnn_dist.InputError as error:
            if not options.get("unsupervised"):
                raise
            return {"all": 0.0, "unlike": 0.0, "failure": str(error)}
        found = model.search(k=1)
        scores = {
            "all": hnn_dist.precision_at_k(found.indices, self.test),
            "unlike": hnn_dist.precision_at_k(found.indices, self.unlike),
            "words": len(np.unique(self.test[:, 0])),
        }
        if found.confidences is None:
            return scores
        hits = self.test[found.indices[self.test[:, 0], 0] == self.test[:, 1], 0]
        right, confidences = np.isin(self.asked, hits), found.confidences[self.asked, 0]
        gaps = np.bincount(np.minimum(confidences * 10, 9).astype(int), confidences - right)
        listed = []
        with suppress(hnn_dist.InputError):  # a small seed cannot promise any precision
            listed = [model.source_row(line.source) for line in model.dictionary(min_precision=0.9)]
        kept = np.isin(self.asked, listed)
        return scores | {
            "Calibration error, points": 100 * np.abs(gaps).sum() / len(right),
            "Kept at 0.9": 100 * kept.mean(),
            "Of those, right": 100 * right[kept].sum() / max(kept.sum(), 1),
        }


def vecmap_spaces(x: np.ndarray, y: np.ndarray, seed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Map both sides by VecMap's supervised recipe (Artetxe et al. 2018).

    Whiten each side over the seed, rotate, weigh by the root of the correlations, and de-whiten.
    """

    def square_root(rows: np.ndarray) -> np.ndarray:
        variances, axes = np.linalg.eigh(rows.T @ rows)
        return axes * np.sqrt(np.maximum(variances, 0)) @ axes.T

    x, y = (unit(side - side.mean(axis=0, dtype=np.float64)) for side in (unit(x), unit(y)))
    a, b = x[seed[:, 0]], y[seed[:, 1]]
    roots = square_root(a), square_root(b)
    left, right = (np.linalg.pinv(root, hermitian=True) for root in roots)
    u, correlations, vt = np.linalg.svd(left @ (a.T @ b) @ right)
    x = x @ (left @ u * correlations**0.5 @ u.T @ roots[0] @ u)
    y = y @ (right @ vt.T * correlations**0.5 @ vt @ roots[1] @ vt.T)
    return x.astype(np.float32), y.astype(np.float32)


def files_of(pair: str, vectors: Path, dictionaries: Path) -> list[Path]:
    """Return the two vector files, the seed and the full dictionary of a pair such as en-es."""
    source, _, target = pair.partition("-")
    plain = [vectors / f"{source}.vec", vectors / f"{target}.vec"]
    plain += [dictionaries / f"{pair}{part}.txt" for part in (".0-5000", "")]
    files = []
    for path in plain:
        forms = [Path(f"{path}{suffix}") for suffix in ("", ".gz", ".xz")]
        if not any(map(Path.exists, forms)):
            raise hnn_dist.InputError(f"{path} does not exist, plain or compressed: check --pair")
        files.append(next(filter(Path.exists, forms)))
    return files


def main(argv: Sequence[str] | None = None) -> None:
    parser = Arguments(__doc__)
    add = parser.add_argument
    add("--vectors", type=Path, required=True, help="the folder of vectors")
    add("--dictionaries", type=Path, required=True, help="the folder of MUSE dictionaries")
    add("--pair", action="append", metavar="S-T", help="for every table; default: six pairs")
    add("--other-pair", action="append", metavar="S-T", help="no ablation; default: the other 14")
    add("--only", action="append", choices=COMPARED, help="these columns alone, and no ablation")
    add("--stop-after", type=positive, metavar="SECONDS", help="start no run after this long")
    args = parser.parse_args(argv)
    pairs = args.pair or DEVELOPMENT
    others = args.other_pair or [p for p in EVERY_PAIR if not args.pair and p not in DEVELOPMENT]
    files = {pair: files_of(pair, args.vectors, args.dictionaries) for pair in pairs + others}
    out = Output(args, (path for paths in files.values() for path in paths))
    deadline = time.monotonic() + (args.stop_after or np.inf)
    load = lru_cache(maxsize=1)(lambda pair: Pair(*files[pair]))

    def run(pair: str, options: dict[str, Any]) -> Row:
        if time.monotonic() > deadline:
            sys.exit("stopped at --stop-after: run this again to go on")
        print(pair, options, file=sys.stderr)
        return load(pair).run(**options)

    def scores(pair: str, options: dict[str, Any]) -> Row:
        name = ",".join([pair, *(f"{key}={value}" for key, value in options.items())])
        return out.resumed(name, partial(run, pair, options))

    tables: dict[str, list[Row]] = {}
    for group, some in {"development": pairs, "other": others}.items():
        rows = []
        for pair in some:
            found = {name: scores(pair, COMPARED[name]) for name in args.only or COMPARED}
            row = {"Pair": pair, "Words": max(each.get("words", 0) for each in found.values())}
            row |= {name: each["all"] for name, each in found.items()}
            row |= {
                f"{name}, unlike": found[name]["unlike"]
                for name in ("VecMap", "HNN")
                if name in found
            }
            rated = found.get("--rerank", {}).items()
            rows.append(row | {k: v for k, v in rated if k not in ("all", "unlike", "words")})
        if rows:
            means = {key: fmean(row[key] for row in rows) for key in list(rows[0])[2:]}
            tables[f"P@1 on the {group} pairs"] = [*rows, {"Pair": "Mean", **means}]
    if args.only:
        out.finish(tables)
        return
    ablation = {(p, step): scores(p, ABLATION[step]) for p, step in product(pairs, ABLATION)}
    tables["What each part adds to HNN"] = [
        {"Step": step}
        | {pair: ablation[pair, step]["all"] for pair in pairs}
        | {f"Mean, {k}": fmean(ablation[p, step][k] for p in pairs) for k in ("all", "unlike")}
        for step in ABLATION
    ]
    tables[f"Small seeds, {pairs[0]}"] = [
        {"Seed": name, "P@1": scores(pairs[0], options)["all"]} for name, options in SEEDS.items()
    ]
    out.finish(tables)


if __name__ == "__main__":
    run_script(main)
