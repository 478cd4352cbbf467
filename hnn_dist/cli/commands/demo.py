"""``hnn-dist demo``: the four methods on bundled English and German words."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from hnn_dist.cluster.context import CallContext
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.io.vectors.load import ReadOptions
from hnn_dist.metrics.precision import Gold
from hnn_dist.report.elements import table
from hnn_dist.retrieval.fit import fit_each_method
from hnn_dist.retrieval.inputs import FitOptions, Inputs, load_inputs
from hnn_dist.settings import METHODS

DATA = Path(__file__).parents[2] / "data"
SHOWN = 8
SETTINGS: dict[str, Any] = {
    "mapping": "procrustes",
    "epsilon": 1 / 20,
    "balance": 0.9,
    "csls_k": 10,
}


@dataclass(frozen=True, kw_only=True)
class Options:
    """Translate 6,000 English words into German with all four methods. Needs no files or network.

    Example:
      hnn-dist demo
    """

    cluster: ClusterOptions = field(default_factory=ClusterOptions)


def run(options: Options) -> None:
    inputs, found = _retrieve(options.cluster)
    gold, sources, targets = inputs.gold, inputs.source.words, inputs.target.words
    assert gold is not None
    print(f"English to German, {len(sources):,} words a side (vectors: Explosion's spaCy, CC0)")
    print(f"\nPrecision on {len(gold.rows)} model-labelled test words\n")
    print(table([_precision(method, gold, found[method]) for method in METHODS]))
    print("\nSome test words\n")
    print(table(_translations(gold, sources, targets, found)))
    print("\nNN's worst hubs: how many English words have each among their top 10\n")
    print(table(_hubs(targets, found)))
    print(f"\nThe demo's files are in {DATA}; `hnn-dist translate --help` shows how to use yours.")


def _retrieve(cluster: ClusterOptions) -> tuple[Inputs, dict[str, np.ndarray]]:
    """Return each method's top 10 of every source word, under one mapping."""
    with CallContext("demo", cluster) as context:
        options = FitOptions(reading=ReadOptions(cache=context.work), cluster=cluster)
        vectors = DATA / "en.vec.xz", DATA / "de.vec.xz"
        train, test = DATA / "en-de.train.txt", DATA / "en-de.test.txt"
        inputs = load_inputs(context, options, *vectors, pairs=train, test=test)
        context.connect(cluster)
        models = fit_each_method(
            inputs.source, inputs.target, pairs=inputs.seed, context=context, **SETTINGS
        )
        found = {each.settings["method"]: each.search(context=context).indices for each in models}
    return inputs, found


def _precision(method: str, gold: Gold, found: np.ndarray) -> dict[str, str]:
    precision = gold.precision(found[gold.rows])
    return {"method": method.upper()} | {f"P@{k}": f"{p:.1f}" for k, p in precision.items()}


def _translations(
    gold: Gold, sources: Sequence[str], targets: Sequence[str], found: dict[str, np.ndarray]
) -> list[dict[str, str]]:
    return [
        {
            "English": sources[row],
            "NN": targets[found["nn"][row, 0]],
            "HNN's top 3": ", ".join(targets[j] for j in found["hnn"][row, :3]),
        }
        for row in gold.rows[np.linspace(0, len(gold.rows) - 1, SHOWN).astype(int)]
    ]


def _hubs(targets: Sequence[str], found: dict[str, np.ndarray]) -> list[dict[str, object]]:
    nn, hnn = (
        np.bincount(found[method].ravel(), minlength=len(targets)) for method in ("nn", "hnn")
    )
    rows = [{"German": targets[j], "NN": nn[j], "HNN": hnn[j]} for j in np.argsort(-nn)[:SHOWN]]
    return [*rows, {"German": "(words never retrieved)", "NN": sum(nn == 0), "HNN": sum(hnn == 0)}]
