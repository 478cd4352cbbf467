"""Match catalogues in both directions, whole and thinned, beside nearest neighbours and margins.

A catalogue is a folder with a record on each line of ``a.txt`` and ``b.txt``, and the matching line
numbers, from 0, in ``gold.tsv``. It is matched by TF-IDF of character trigrams, and by
``a.minilm.npy`` and ``b.minilm.npy`` if it has them. ``--sentences`` takes two arrays whose rows
correspond. Thinning breaks true pairs by dropping their targets, or either side at random.

    python -m jobs.benchmarks.catalogues data/catalogues/* --out runs/catalogues
"""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

import hnn_dist
from jobs.common import Arguments, Output, Row, positive, read_lines, run_script, unit

Problem = tuple[Any, Any, np.ndarray]
"""Sources, targets, and an (m, n) mask of the true pairs."""

MEASURES = "NN P@1", "HNN P@1", "mutual NN F1", "best margin F1", "--no-match F1"


def catalogue(folder: Path) -> Iterator[tuple[str, Problem]]:
    from sklearn.feature_extraction.text import TfidfVectorizer

    a, b = (list(read_lines(folder / f"{side}.txt")) for side in "ab")
    gold = np.zeros((len(a), len(b)), bool)
    gold[tuple(np.loadtxt(folder / "gold.tsv", int).T)] = True
    trigrams = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3), min_df=2, dtype=np.float32)
    yield "TF-IDF", (trigrams.fit(a + b).transform(a), trigrams.transform(b), gold)
    if (folder / "a.minilm.npy").exists():
        yield "MiniLM", (*(loaded(folder / f"{side}.minilm.npy") for side in "ab"), gold)


def loaded(path: Path) -> np.ndarray:
    return unit(np.load(path).astype(np.float32))


def thinned(problem: Problem, share: float, both: bool, rng: np.random.Generator) -> Problem:
    """Break whole entities until about ``share`` of the sources have a partner."""
    x, y, gold = problem
    links = sparse.csr_array(gold)
    count, entities = connected_components(sparse.block_array([[None, links], [links.T, None]]))
    of_sources, of_targets = np.split(entities, [len(gold)])
    now, lost = gold.any(axis=1).mean(), both / 2
    whole = share * (1 - lost * now) / (now * (1 - lost * share))
    broken = np.isin(np.arange(count), of_sources[gold.any(axis=1)]) & (rng.random(count) > whole)
    loses_sources = rng.random(count) < lost
    rows, columns = ~(broken & loses_sources)[of_sources], ~(broken & ~loses_sources)[of_targets]
    return x[rows], y[columns], gold[rows][:, columns]


def measure(problem: Problem, context: hnn_dist.Context) -> Row:
    x, y, gold = problem
    similarities, rows, partnered = x @ y.T, np.arange(len(gold)), gold.any(axis=1)
    similarities = similarities.toarray() if sparse.issparse(similarities) else similarities

    def f1(chosen: np.ndarray, kept: np.ndarray) -> float:
        return 200 * gold[rows, chosen][kept].sum() / (kept.sum() + partnered.sum())

    nearest = similarities.argmax(axis=1)
    margins = similarities - np.partition(similarities, -4, axis=1)[:, -4:].mean(1)[:, None] / 2
    margins -= np.partition(similarities, -4, axis=0)[-4:].mean(axis=0) / 2
    right = gold[rows, margins.argmax(axis=1)][np.argsort(-margins.max(axis=1))]
    plain, cut = (
        hnn_dist.fit(x, y, no_match=each, context=context).search(k=1).indices[:, 0]
        for each in (False, True)
    )
    values = (
        *(100 * gold[rows, chosen][partnered].mean() for chosen in (nearest, plain)),
        f1(nearest, similarities.argmax(axis=0)[nearest] == rows),
        (200 * right.cumsum() / (rows + 1 + partnered.sum())).max(),
        f1(cut, cut >= 0),
    )
    return dict(zip(MEASURES, map(float, values), strict=True))


def summary(name: str, rows: list[Row]) -> Row:
    nn, hnn, mutual, _, ours = (np.array([row[key] for row in rows]) for key in MEASURES)
    means = {key: float(np.mean([row[key] for row in rows])) for key in MEASURES}
    worst = {"least HNN - NN": (hnn - nn).min(), "least --no-match - mutual": (ours - mutual).min()}
    return {"data": name, "cases": len(rows), **means, **{k: float(v) for k, v in worst.items()}}


def main(argv: Sequence[str] | None = None) -> None:
    parser = Arguments(__doc__)
    parser.add_argument("catalogues", type=Path, nargs="*", help="folders of catalogues")
    parser.add_argument("--sentences", type=Path, nargs=2, help="two .npy files")
    parser.add_argument("--cuts", type=positive, default=10, help="random cuts of the sentences")
    arguments = parser.parse_args(argv)
    output, rng = Output(arguments), np.random.default_rng(2026)
    cases: list[Row] = []
    groups: dict[str, list[Row]] = {}
    with hnn_dist.Context() as context:

        def add(group: str, name: str, problem: Problem) -> None:
            cases.append({"data": name, "partnered": group, **measure(problem, context)})
            groups.setdefault(group, []).append(cases[-1])

        for folder in arguments.catalogues:
            for kind, (a, b, gold) in catalogue(folder):
                for way, problem in ("a to b", (a, b, gold)), ("b to a", (b, a, gold.T)):
                    add("as published", name := f"{folder.name}, {kind}, {way}", problem)
                    for part, both in product((3, 10), (False, True)):
                        group = f"1/{part}, {'either side' if both else 'targets'} dropped"
                        add(group, name, thinned(problem, 1 / part, both, rng))
        if arguments.sentences:
            a, b = map(loaded, arguments.sentences)
            for part, _ in product((2, 10), range(arguments.cuts)):
                problem = thinned((a, b, np.eye(len(a), dtype=bool)), 1 / part, True, rng)
                add(f"1/{part} of the sentences", "sentences", problem)
    output.finish({"Cases": cases, "Means": [summary(*each) for each in groups.items()]})


if __name__ == "__main__":
    run_script(main)
