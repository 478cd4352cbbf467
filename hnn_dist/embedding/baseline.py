"""The two baselines of the TI-LSA paper, which join vectors that were trained separately.

``counts[i, j]`` is how often word ``i`` of the source language is aligned with word ``j`` of the
target language.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Literal

import numpy as np
from scipy import sparse

from hnn_dist.alignment.linear import Moments, cca
from hnn_dist.cluster.context import Context, open_call
from hnn_dist.cluster.rows import read
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.data_warnings import excerpt, warn_about_data
from hnn_dist.embedding.inputs import as_language, load_language, read_translations
from hnn_dist.embedding.settings import CountingOptions
from hnn_dist.embedding.space import Embedding
from hnn_dist.embedding.text.parallel import Bitext
from hnn_dist.errors import InputError
from hnn_dist.io.corpus import check_languages
from hnn_dist.io.tables.columns import InputOptions
from hnn_dist.io.tables.vocabulary import Vocabulary
from hnn_dist.io.vectors.load import ReadOptions
from hnn_dist.kernels.geometry import unit
from hnn_dist.locations import Location
from hnn_dist.options import build


@dataclass(frozen=True, kw_only=True)
class _Options:
    reading: ReadOptions
    cluster: ClusterOptions


def baseline(
    method: Literal["cca", "projection"],
    vectors: Mapping[str, Any],
    dictionaries: Mapping[str, Any] | None = None,
    *,
    parallel: Mapping[str, Any] | None = None,
    client: Any = None,
    context: Context | None = None,
    **options: Any,
) -> Embedding:
    """Put ready vectors of two languages in one space, as ``hnn-dist baseline`` does.

    Parameters
    ----------
    method : "cca" or "projection"
        The method of Faruqui and Dyer (2014), or of Guo et al. (2015). In the second, the first
        language keeps its vectors, and words that get no vector are left out.
    vectors : mapping
        Two languages, as for :func:`hnn_dist.align`.
    dictionaries, parallel, client, context
        As for :func:`hnn_dist.embed`. Only parallel text with no alignments needs a cluster.
    **options
        The options for reading files and for the cluster.
    """
    stated = InputOptions.taken_from(options)
    settings = build(_Options, options)
    if method not in ("cca", "projection"):
        raise InputError(f"method must be 'cca' or 'projection', not {method!r}")
    if len(vectors) != 2 or not (dictionaries or parallel):
        raise InputError("give the vectors of two languages, and dictionaries or parallel text")
    check_languages(list(vectors))
    with stated.applied(), open_call(context, "baseline", settings, client) as context:
        with context.stage("load"):
            given = {name: as_language(name, each) for name, each in vectors.items()}
            sides = {n: load_language(context, n, v, settings.reading) for n, v in given.items()}
        source, target = sides.values()
        if method == "cca" and source.rows.shape[1] != target.rows.shape[1]:
            first, second = (v if isinstance(v, Location) else n for n, v in given.items())
            raise InputError(
                f"{first} has {source.rows.shape[1]} dimensions and {second} has "
                f"{target.rows.shape[1]}, so they cannot share one space: use vectors of the same "
                "dimension"
            )
        with context.stage("align"):
            vocabularies = {name: Vocabulary(side.words) for name, side in sides.items()}
            counts = _counts(context, settings.cluster, vocabularies, dictionaries, parallel)
            x = read(source.rows)
            y = read(target.rows) if method == "cca" else None
            # A zero vector is no evidence, and stays zero in its place.
            blank = ~x.any(axis=1), np.zeros(len(target.words), bool) if y is None else ~y.any(1)
            counts = sparse.csr_array(counts * ~blank[0][:, None] * ~blank[1])
            counts.eliminate_zeros()
            if not counts.nnz:
                raise InputError("every pair has a word whose vector is zero: check the vectors")
            if y is None:
                joined = x, robust_projection(x, counts, target.words)
            else:
                joined = canonical_correlation(x, y, counts)
        words, rows, facts = {}, {}, {}
        for name, result, zero, axis in zip(sides, joined, blank, (1, 0), strict=True):
            kept = np.asarray(result.any(axis=1)) | zero
            if not kept.all():
                example = f"{name}: {excerpt(sides[name].words[kept.argmin()])}"
                warn_about_data("words that got no vector were left out", example, int(sum(~kept)))
            words[name], rows[name] = list(compress(sides[name].words, kept)), result[kept]
            rows[name][zero[kept]] = 0
            linked = int(np.count_nonzero(counts.sum(axis=axis)))
            facts[name] = {"words": len(result), "linked": linked, "written": len(words[name])}
    return Embedding(words, rows, {"languages": facts, "dimension": joined[0].shape[1]})


def _counts(
    context: Context,
    cluster: ClusterOptions,
    vocabularies: Mapping[str, Vocabulary],
    dictionaries: Mapping[str, Any] | None,
    parallel: Mapping[str, Any] | None,
) -> sparse.csr_array:
    """Add up the links between the two languages, whichever way round each was given."""
    source, target = names = list(vocabularies)
    tables = read_translations(names, dictionaries, parallel, CountingOptions(), "--vectors")
    if any(len(set(each.languages)) == 1 for each in tables):
        raise InputError(f"a baseline takes no paraphrases: link {source} with {target}")
    ready = (t.align(context.connect(cluster)) if isinstance(t, Bitext) else t for t in tables)
    links = (table.links(vocabularies) for table in ready)
    return sparse.csr_array(sum(e.weights if e.source == source else e.weights.T for e in links))


def canonical_correlation(
    source: np.ndarray, target: np.ndarray, counts: sparse.csr_array
) -> tuple[np.ndarray, np.ndarray]:
    """Project both languages by CCA, as Faruqui and Dyer (2014) do.

    Each aligned target word is paired with the source word that it is aligned with most. Vectors
    are scaled to length 1, and centred on the mean of the paired ones.
    """
    aligned = np.flatnonzero(counts.sum(axis=0))
    pairs = np.column_stack([counts.argmax(axis=0)[aligned], aligned])
    x, y = unit(source), unit(target)
    x, y = x - x[pairs[:, 0]].mean(axis=0), y - y[pairs[:, 1]].mean(axis=0)
    mapping = cca(Moments.of(x, y, pairs))
    return mapping.source.apply(x), mapping.target.apply(y)


def robust_projection(
    source: np.ndarray, counts: sparse.csr_array, target_words: Sequence[str]
) -> np.ndarray:
    """Give the target words vectors in the source's own space, as Guo et al. (2015) do.

    An aligned word takes the mean of its translations' vectors, weighted by the counts. Any other
    takes the mean of the aligned words within one edit of it, and is zero if there is none.
    """
    projected = _averaging(counts.T) @ source
    spelt_alike = within_one_edit(target_words, counts.sum(axis=0) > 0)
    return (projected + _averaging(spelt_alike) @ projected).astype(np.float32)


def within_one_edit(words: Sequence[str], known: np.ndarray) -> sparse.csr_array:
    """Return the 0/1 matrix from each word not ``known`` to the known words one edit away."""
    index = defaultdict(list)
    for row in np.flatnonzero(known).tolist():
        for pattern in _patterns(words[row]):
            index[pattern].append(row)
    pairs = {
        (row, other)
        for row in np.flatnonzero(~known).tolist()
        for pattern in _patterns(words[row])
        for other in index.get(pattern, ())
    }
    where = np.array(list(pairs), np.int64).reshape(-1, 2).T
    return sparse.csr_array((np.ones(len(pairs)), tuple(where)), (len(words), len(words)))


def _patterns(word: str) -> Iterator[tuple[str, str]]:
    """Yield the prefix and suffix around each letter and gap. Words one edit apart share one."""
    for i in range(len(word) + 1):
        yield word[:i], word[i:]
        if i < len(word):
            yield word[:i], word[i + 1 :]


def _averaging(weights: sparse.sparray) -> sparse.csr_array:
    totals = weights.sum(axis=1)
    scaled = sparse.diags_array(1 / np.where(totals > 0, totals, 1)) @ weights
    return sparse.csr_array(scaled, dtype=np.float32)
