"""The runs of ``bench accuracy``: one recipe on one language pair, scored on its test words."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from hnn_dist.alignment.linear import Moments
from hnn_dist.alignment.normalization import fit_normalization
from hnn_dist.alignment.settings import AlignmentOptions
from hnn_dist.api.retrieval.prepare import prepare
from hnn_dist.errors import InputError
from hnn_dist.evaluation.precision import Gold
from hnn_dist.formats.stored.store import VectorStore
from hnn_dist.formats.tables.dictionary import match_dictionary
from hnn_dist.formats.vectors.load import ReadOptions, load_vectors
from hnn_dist.operators.distance.matches import joined
from hnn_dist.operators.distance.matrix import DistanceMatrix
from hnn_dist.options import build
from hnn_dist.retrieval.criteria import find_bias
from hnn_dist.retrieval.graph import Weights
from hnn_dist.retrieval.marginals import UNIFORM
from hnn_dist.retrieval.settings import RetrievalOptions
from hnn_dist.runtime.executor import Runtime
from hnn_dist.settings import Method, Settings


@dataclass(frozen=True)
class Variant:
    """Options of ``translate``, and what it is given.

    Attributes
    ----------
    rivals : tuple of str
        Further methods to tune and score under the same mapping.
    spellings : bool
        False hides the words, as if the vectors were bare arrays.
    seed_words : int or None
        Keep only so many of the seed's first source words.
    """

    options: Mapping[str, Any] = field(default_factory=dict)
    rivals: tuple[Method, ...] = ()
    spellings: bool = True
    seed_words: int | None = None


@dataclass(frozen=True)
class _Choices:
    alignment: AlignmentOptions
    retrieval: RetrievalOptions


@dataclass(frozen=True)
class LanguagePair:
    """Vectors, the whole seed, and the test words that are not in it."""

    source: VectorStore
    target: VectorStore
    seed: np.ndarray
    gold: Gold

    @classmethod
    def load(cls, files: list[Path], reading: ReadOptions) -> "LanguagePair":
        source, target = (load_vectors(path, reading) for path in files[:2])
        seed, test = (match_dictionary(p, source.words, target.words) for p in files[2:])
        unseen = test.pairs[~np.isin(test.pairs[:, 0], seed.pairs[:, 0])]
        if not len(unseen):
            raise InputError(f"every word of {files[3]} is in the seed: raise --max-words")
        return cls(source, target, seed.pairs, Gold(unseen, test.source_count))

    def score(
        self, runtime: Runtime, x: np.ndarray, y: np.ndarray, how: Settings, weights: Weights
    ) -> dict[str, float]:
        """Return P@1 on all test words, and on those with no translation spelt like them."""
        gold, how = self.gold, replace(how, keep_tiles="never")
        distances = DistanceMatrix(runtime, x, y, how, source_weights=weights[0])
        bias = find_bias(distances, how, target_weights=weights[1]).bias
        right = gold.first_hits(joined(distances.search(bias, 1, rows=gold.rows)).indices) == 1
        alike = [i for i, j in gold.pairs if self.source.words[i] == self.target.words[j]]
        return {"all": 100 * right.mean(), "unlike": 100 * right[~np.isin(gold.rows, alike)].mean()}


def files_of(pair: str, vectors: Path, dictionaries: Path) -> list[Path]:
    """Return the two vector files, the seed and the full dictionary of a pair such as en-es."""
    names = [(vectors, f"{language}.vec") for language in pair.split("-")]
    names += [(dictionaries, f"{pair}.0-5000.txt"), (dictionaries, f"{pair}.txt")]
    files = []
    for folder, name in names:
        forms = [folder / (name + suffix) for suffix in ("", ".gz", ".xz")]
        found = next((path for path in forms if path.exists()), None)
        if found is None:
            raise InputError(f"{forms[0]} does not exist, plain or compressed: check --pair")
        files.append(found)
    return files


def run_variant(runtime: Runtime, data: LanguagePair, variant: Variant) -> dict[str, Any]:
    """Prepare as ``translate`` does, and score each method."""
    seed: np.ndarray | None = data.seed
    if variant.seed_words is not None:
        first = np.unique(data.seed[:, 0])[: variant.seed_words]
        seed = data.seed[np.isin(data.seed[:, 0], first)] if len(first) else None
    choices = build(_Choices, variant.options)
    x, y = data.source.rows[:], data.target.rows[:]
    prepared = prepare(
        runtime,
        x,
        y,
        pairs=seed,
        words=(data.source.words, data.target.words) if variant.spellings else None,
        aligned=False,
        alignment=choices.alignment,
        retrieval=choices.retrieval,
        rivals=variant.rivals,
    )
    x, y = prepared.source.apply(x), prepared.target.apply(y)
    weights = prepared.source_weights, prepared.target_weights
    scores: dict[str, Any] = {
        how.method: data.score(runtime, x, y, how, weights if how.method == "hnn" else UNIFORM)
        for how in (prepared.settings, *prepared.rivals)
    }
    return {"words": len(data.gold.rows), **scores, "report": prepared.report}


def run_vecmap(runtime: Runtime, data: LanguagePair) -> dict[str, Any]:
    """Score VecMap's supervised recipe (Artetxe et al. 2018), with CSLS retrieval.

    Whiten each side over the seed, rotate, weigh by the root of the correlations, and undo each
    side's own whitening.
    """
    sides = data.source.rows, data.target.rows
    x, y = (fit_normalization("unit,center,unit", rows).apply(rows[:]) for rows in sides)
    moments = Moments.of(x, y, data.seed)
    roots = [_square_root(scatter) for scatter in (moments.xx, moments.yy)]
    left, right = (np.linalg.pinv(root, hermitian=True) for root in roots)
    u, correlations, vt = np.linalg.svd(left @ moments.xy @ right)
    x = x @ (left @ u * correlations**0.5 @ u.T @ roots[0] @ u).astype(np.float32)
    y = y @ (right @ vt.T * correlations**0.5 @ vt @ roots[1] @ vt.T).astype(np.float32)
    return {"csls": data.score(runtime, x, y, Settings(method="csls"), UNIFORM)}


def _square_root(scatter: np.ndarray) -> np.ndarray:
    variances, axes = np.linalg.eigh(scatter)
    return axes * np.sqrt(np.maximum(variances, 0)) @ axes.T
