"""``hnn-dist bench mining``: finding the few pairs among rows that mostly have no partner."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from hnn_dist.bench.results import Row, publish, require_writable
from hnn_dist.cluster.connect import connect
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.errors import InputError
from hnn_dist.io.vectors.load import ReadOptions, load_vectors
from hnn_dist.kernels.geometry import unit
from hnn_dist.locations import Location
from hnn_dist.options import FRACTION, POSITIVE, option
from hnn_dist.retrieval.fit import fit
from hnn_dist.retrieval.model import saved_of
from hnn_dist.retrieval.search import Searcher

_MARGIN_NEIGHBOURS = 4


@dataclass(frozen=True, kw_only=True)
class Options:
    """Measure F1 of --no-match beside the ratio margin of Artetxe and Schwenk (2019).

    Row i of SOURCE is the partner of row i of TARGET, and both are in one space. They are cut at
    random so that only a share of each side keeps its partner. The peer holds all distances.

    Example:
      hnn-dist bench mining en.npy de.npy --out bench/mining
    """

    source: Location = option(positional=True, help="Vectors.")
    target: Location = option(positional=True, help="Their partners, in the same order.")
    out: Path = option(metavar="DIR", help="The folder for the results.")
    share: tuple[float, ...] = option(
        (0.5, 0.1, 0.03), within=FRACTION, help="Of rows with a partner. May be repeated."
    )
    draws: int = option(10, within=POSITIVE, help="Random cuts to average over.")
    cluster: ClusterOptions = field(default_factory=ClusterOptions)


def run(options: Options) -> None:
    require_writable(options, "mining")
    x, y = (load_vectors(each, ReadOptions()).rows[:] for each in (options.source, options.target))
    if x.shape != y.shape:
        raise InputError(f"the two files must pair their rows, but are {x.shape} and {y.shape}")
    rows = []
    with connect(options.cluster) as runtime:
        for share in options.share:
            draws = [_scores(*cut, runtime.client) for cut in _cuts(x, y, share, options.draws)]
            means = {name: fmean(draw[name] for draw in draws) for name in draws[0]}
            worst = min(draw["no labels"] for draw in draws)
            rows.append({"partnered": f"{share:.0%}", **means, "its worst draw": worst})
    publish(options.out, "mining", {f"F1, mean of {options.draws} draws": rows})


def _cuts(
    x: np.ndarray, y: np.ndarray, share: float, draws: int
) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
    """Yield the largest two sides whose first rows alone are partners, and the number of those."""
    size = int(len(x) / (2 - share))
    paired = max(int(share * size), 1)
    for seed in range(draws):
        order = np.random.default_rng(seed).permutation(len(x))
        yield x[order[:size]], y[np.r_[order[:paired], order[size : 2 * size - paired]]], paired


def _scores(x: np.ndarray, y: np.ndarray, paired: int, client: Any) -> Row:
    rows = np.arange(len(x))

    def curve(first: np.ndarray, merits: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """Return F1 as more and more of the ``kept`` first choices are taken, best first."""
        right = ((first == rows) & (rows < paired))[kept][np.argsort(-merits[kept])]
        return np.append(0, 200 * np.cumsum(right) / (np.arange(1, len(right) + 1) + paired))

    def mutual(merits: np.ndarray) -> np.ndarray:
        first = merits.argmax(axis=1)
        return curve(first, merits.max(axis=1), merits.argmax(axis=0)[first] == rows)

    cosines = unit(x) @ unit(y).T
    near = [np.sort(c)[:, -_MARGIN_NEIGHBOURS:].mean(axis=1) for c in (cosines, cosines.T)]
    model = fit(x, y, no_match=True, client=client)
    searcher = Searcher(saved_of(model))
    uncut, listed = searcher.listing.measured(searcher.plain(None, x, 1)), model.search(k=1)
    assert uncut.probabilities is not None
    first, entries = uncut.indices[:, 0], uncut.probabilities[:, 0]
    return {
        "mutual NN": mutual(cosines)[-1],
        "ratio margin, best": mutual(2 * cosines / np.add.outer(*near)).max(),
        "ours, best": curve(first, entries, rows >= 0).max(),
        "no labels": curve(first, entries, listed.indices[:, 0] >= 0)[-1],
    }
