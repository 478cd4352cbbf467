"""``hnn-dist bench accuracy``: the defaults beside their rivals, and what each part adds."""

import hashlib
import json
import logging
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations, product
from pathlib import Path
from statistics import fmean
from typing import Any

from hnn_dist import __version__
from hnn_dist.bench.results import Row, publish, require_writable
from hnn_dist.cluster.context import Context
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.errors import InputError
from hnn_dist.io.stored.report import write_report
from hnn_dist.io.vectors.load import ReadOptions
from hnn_dist.options import POSITIVE, option
from hnn_dist.retrieval.inputs import FitOptions, Inputs, load_inputs
from hnn_dist.retrieval.postprocess.listing import ListingOptions
from jobs.benchmarks.accuracy_runs import Variant, run_variant, run_vecmap

log = logging.getLogger("hnn_dist")

DEVELOPMENT = ("en-es", "es-fr", "pt-en", "en-de", "de-en", "es-de")
_PAIRS = map("-".join, permutations(("de", "en", "es", "fr", "pt"), 2))
OTHERS = tuple(pair for pair in _PAIRS if pair not in DEVELOPMENT)

_PROCRUSTES = {"mapping": "procrustes"}
ABLATION = {
    "The paper's settings": Variant({"preset": "paper"}),
    "+ unit, center, unit": Variant({"preset": "paper", "normalize": "unit,center,unit"}),
    "+ auto epsilon and balance": Variant(_PROCRUSTES | {"marginals": "uniform"}),
    "+ auto marginals": Variant(_PROCRUSTES, rivals=("csls",)),
    "CCA for Procrustes": Variant({"mapping": "cca"}),
    "+ re-weighting": Variant({"mapping": "reweighted"}),
    "+ self-learning": Variant({"mapping": "reweighted", "self_learning": 3}, spellings=False),
    "+ contrastive training": Variant(spellings=False),
    "+ identical spellings (the defaults)": Variant(rivals=("nn", "isf", "csls")),
}
DEFAULTS, TUNED_PROCRUSTES = "+ identical spellings (the defaults)", "+ auto marginals"
SEEDS = {"100 words": Variant(seed_words=100), "None": Variant(seed_words=0)}
BASELINE, VECMAP = "Procrustes + CSLS", "VecMap"
VARIANTS = ABLATION | SEEDS | {BASELINE: Variant(_PROCRUSTES | {"method": "csls", "csls_k": 10})}
RERANKED, UNSUPERVISED = "--rerank", "--unsupervised"
VARIANTS[RERANKED] = Variant(rules=ListingOptions(rerank=True))
VARIANTS[UNSUPERVISED] = Variant({"unsupervised": True}, seed_words=0)
_COMPARED = DEFAULTS, BASELINE, VECMAP, RERANKED, UNSUPERVISED

Results = Mapping[tuple[str, str], Any]


def _pair(text: Any) -> str:
    if not re.fullmatch(r"\w+-\w+", text):
        raise ValueError("give two languages, such as en-es")
    return text


@dataclass(frozen=True, kw_only=True)
class Options:
    """Measure P@1 of the defaults beside VecMap's recipe and CSLS, and what each part adds.

    A pair S-T needs S.vec and T.vec, the seed S-T.0-5000.txt and the full dictionary S-T.txt,
    whose other words are the test. Any may end in .gz or .xz. Each finished run is kept in
    DIR/runs, and the same command carries on from there.

    Example:
      hnn-dist bench accuracy --vectors data/vectors --dictionaries data/muse --out results
    """

    vectors: Path = option(metavar="DIR", help="The folder of vectors.")
    dictionaries: Path = option(metavar="DIR", help="The folder of MUSE dictionaries.")
    out: Path = option(metavar="DIR", help="Where accuracy.json is written.")
    pair: tuple[str, ...] = option(
        DEVELOPMENT,
        parse=_pair,
        metavar="S-T",
        help="A pair for every table. The first is also run from small seeds.",
    )
    other_pair: tuple[str, ...] = option(
        (),
        parse=_pair,
        metavar="S-T",
        help="A pair to run without the ablation. With the default --pair, these are the other "
        "14 pairs of de, en, es, fr and pt.",
    )
    stop_after: float | None = option(
        None, within=POSITIVE, metavar="SECONDS", help="Start no further run after this long."
    )
    reading: ReadOptions = field(default_factory=ReadOptions)
    cluster: ClusterOptions = field(default_factory=ClusterOptions)


def run(options: Options) -> None:
    require_writable(options, "accuracy")
    main = options.pair
    others = options.other_pair or (OTHERS if main == DEVELOPMENT else ())
    files = {pair: _files(options, pair) for pair in (*main, *others)}
    runs = [*product(main, _COMPARED), *product(main[:1], SEEDS), *product(others, _COMPARED)]
    runs += product(main, (name for name in ABLATION if name != DEFAULTS))
    (options.out / "runs").mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + (options.stop_after or float("inf"))
    results: dict[tuple[str, str], Any] = {}
    with Context("bench accuracy", options) as context:
        context.connect(options.cluster)
        for pair, name in runs:
            source, target, seed, test = files[pair]
            reading = FitOptions(reading=options.reading)
            data = load_inputs(context, reading, source, target, pairs=seed, test=test)
            path = options.out / "runs" / f"{pair}-{_identity(data, name)}.json"
            if not path.exists():
                if time.monotonic() > deadline:
                    print(f"stopped at run {len(results) + 1} of {len(runs)}: run this again")
                    return
                log.info("%s: %s", pair, name)
                if name == VECMAP:
                    write_report(path, run_vecmap(context, data))
                else:
                    write_report(path, run_variant(context, data, VARIANTS[name]))
            results[pair, name] = json.loads(path.read_bytes())

    tables = {"P@1 on the development pairs": _comparison(results, main)}
    if others:
        tables["P@1 on the other pairs"] = _comparison(results, others)
    for title, pairs in ("development", main), ("other", others):
        if pairs:
            tables[f"Reranked and unsupervised, {title} pairs"] = _further(results, pairs)
    tables["What each part adds to HNN"] = _ablation(results, main)
    tables[f"Small seeds, {main[0]}"] = [
        {"Seed": "Whole" if name == DEFAULTS else name, "P@1": results[main[0], name]["hnn"]["all"]}
        for name in (DEFAULTS, *SEEDS)
    ]
    reports = {pair: results[pair, DEFAULTS]["report"] for pair in files}
    publish(options.out, "accuracy", tables, default_reports=reports)


def _files(options: Options, pair: str) -> list[Path]:
    """Return the two vector files, the seed and the full dictionary of a pair such as en-es."""
    plain = [options.vectors / f"{language}.vec" for language in pair.split("-")]
    plain += [options.dictionaries / f"{pair}{part}.txt" for part in (".0-5000", "")]
    files = []
    for path in plain:
        forms = [Path(f"{path}{suffix}") for suffix in ("", ".gz", ".xz")]
        if not any(map(Path.exists, forms)):
            raise InputError(f"{path} does not exist, plain or compressed: check --pair")
        files.append(next(filter(Path.exists, forms)))
    return files


def _identity(data: Inputs, name: str) -> str:
    """Return a name that changes with anything that a run's result depends on."""
    recipe = __version__, data.source.fingerprint, data.target.fingerprint, VARIANTS.get(name, name)
    assert data.gold and data.pairs is not None
    pairs = data.pairs.tobytes() + data.gold.pairs.tobytes()
    return hashlib.sha256(repr(recipe).encode() + pairs).hexdigest()[:16]


def _comparison(results: Results, pairs: Sequence[str]) -> list[Row]:
    rows = []
    for pair in pairs:
        ours = results[pair, DEFAULTS]
        row = {"Pair": pair, "Words": ours["words"]}
        row |= {name: results[pair, name]["csls"]["all"] for name in (BASELINE, VECMAP)}
        row |= {method.upper(): ours[method]["all"] for method in ("nn", "isf", "csls", "hnn")}
        row["VecMap, unlike"] = results[pair, VECMAP]["csls"]["unlike"]
        rows.append(row | {"HNN, unlike": ours["hnn"]["unlike"]})
    return _with_mean(rows)


def _further(results: Results, pairs: Sequence[str]) -> list[Row]:
    rows = []
    for pair in pairs:
        row = {"Pair": pair, "HNN": results[pair, DEFAULTS]["hnn"]["all"]}
        row |= {name: results[pair, name]["hnn"]["all"] for name in (UNSUPERVISED, RERANKED)}
        rated = results[pair, RERANKED]["hnn"]
        row["Calibration error, points"] = 100 * rated["calibration"]
        rows.append(row | {"Kept at 0.9": rated["kept"], "Of those, right": rated["kept right"]})
    return _with_mean(rows)


def _with_mean(rows: list[Row]) -> list[Row]:
    names = [name for name in rows[0] if name not in ("Pair", "Words")]
    return [*rows, {"Pair": "Mean"} | {name: fmean(row[name] for row in rows) for name in names}]


def _ablation(results: Results, pairs: Sequence[str]) -> list[Row]:
    lines = [(name, name, "hnn") for name in ABLATION]
    lines.append(("Tuned CSLS under Procrustes", TUNED_PROCRUSTES, "csls"))
    rows = []
    for title, name, method in lines:
        scores = {pair: results[pair, name][method] for pair in pairs}
        row = {"Step": title} | {pair: score["all"] for pair, score in scores.items()}
        row["Mean"] = fmean(score["all"] for score in scores.values())
        rows.append(row | {"Mean, unlike": fmean(score["unlike"] for score in scores.values())})
    return rows
