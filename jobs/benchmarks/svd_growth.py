"""``hnn-dist bench grow``: translation accuracy of TI-LSA, plain and grown, and of mapped LSA."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hnn_dist.alignment.linear import Moments, procrustes
from hnn_dist.alignment.normalization import fit_normalization
from hnn_dist.bench.results import publish, require_writable, timed
from hnn_dist.cluster.context import Context
from hnn_dist.cluster.executor import Runtime
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.embedding.dictionaries import dictionary_matrix, language_rows
from hnn_dist.embedding.inputs import TextInputs, corpus_sources
from hnn_dist.embedding.job import embed_counted, find_links
from hnn_dist.embedding.settings import CountingOptions, EmbeddingOptions, SvdOptions
from hnn_dist.embedding.svd.sharded import InvariantMatrix
from hnn_dist.embedding.svd.solver import Decomposer
from hnn_dist.embedding.text.counts import Counted, count_corpora
from hnn_dist.errors import InputError
from hnn_dist.io.tables.vocabulary import Vocabulary
from hnn_dist.metrics.precision import CUTOFFS, Gold
from hnn_dist.options import NON_NEGATIVE, option
from hnn_dist.retrieval.criteria import find_bias
from hnn_dist.retrieval.exact.matrix import DistanceMatrix
from hnn_dist.retrieval.inputs import load_gold
from hnn_dist.retrieval.matches import joined
from hnn_dist.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Options:
    """Score TI-LSA, with and without --grow, beside LSA of each language and Procrustes.

    Words of the first corpus are translated into the second by CSLS over the whole vocabularies.
    Test words that the dictionaries translate are not scored.

    Example:
      hnn-dist bench grow --corpus en=a --corpus es=b --dictionary en-es=seed --test test --out run
    """

    text: TextInputs
    test: Path = option(help="The test dictionary, from the first language to the second.")
    out: Path = option(help="Where grow.json is written.", metavar="DIR")
    grow: tuple[int, ...] = option((0, 2), within=NON_NEGATIVE, help="Rounds. Repeat for each run.")
    counting: CountingOptions
    svd: SvdOptions
    cluster: ClusterOptions

    def __post_init__(self) -> None:
        text = self.text
        if len({each.label for each in text.corpus}) != 2 or not text.dictionary + text.parallel:
            raise InputError("give --corpus for two languages, and a --dictionary between them")


def run(options: Options) -> None:
    require_writable(options, "grow")
    options.out.mkdir(parents=True, exist_ok=True)
    with Context("bench grow", options, scratch=options.out) as job:
        runtime = job.connect(options.cluster)
        rows = list(_measure(job, runtime, options))
    publish(options.out, "grow", {"Precision by CSLS": rows}, cluster=runtime.describe())


def _measure(job: Context, runtime: Runtime, options: Options) -> Iterator[dict[str, Any]]:
    translations = options.text.translations(options.counting)
    sources = corpus_sources(options.text.corpus)
    counted = count_corpora(runtime, sources, options.counting, job.work)
    links = find_links(runtime, counted.languages, translations)
    first, second = language_rows(counted.sizes).values()
    seed = np.column_stack(dictionary_matrix(counted.sizes, links)[first, second].nonzero())

    source, target = (Vocabulary(language.words) for language in counted.languages)
    gold = load_gold(options.test, source, target, seed)

    seconds, vectors = timed(partial(_mapped_lsa, runtime, counted, seed, options.svd))
    yield {"model": "LSA + Procrustes", **_precision(runtime, gold, *vectors), "seconds": seconds}
    for rounds in options.grow:
        settings = EmbeddingOptions(counting=options.counting, svd=options.svd, grow=rounds)
        work = partial(embed_counted, job, counted, translations, settings, options.cluster)
        seconds, embedding = timed(work)
        scores = _precision(runtime, gold, *map(embedding.vectors, counted.sizes))
        induced = sum(map(len, embedding.induced.values()))
        yield {
            "model": f"TI-LSA, --grow {rounds}",
            **scores,
            "seconds": seconds,
            "induced": induced,
        }


def _mapped_lsa(
    runtime: Runtime, counted: Counted, seed: np.ndarray, svd: SvdOptions
) -> tuple[np.ndarray, np.ndarray]:
    spaces = []
    for rows in language_rows(counted.sizes).values():
        block = counted.rows.band(rows.start, rows.stop)()[:, rows]
        U = Decomposer(runtime, InvariantMatrix.of(block), svd)().U
        spaces.append(fit_normalization("unit,center,unit", U).apply(U))
    x, y = spaces
    return procrustes(Moments.of(x, y, seed)).source.apply(x), y


def _precision(runtime: Runtime, gold: Gold, x: np.ndarray, y: np.ndarray) -> dict[str, float]:
    settings = Settings(method="csls")
    distances = DistanceMatrix(runtime, x, y, settings)
    bias = find_bias(distances, settings).bias
    found = joined(distances.search(bias, min(max(CUTOFFS), len(y)), rows=gold.rows))
    scores = {f"P@{k}": share for k, share in gold.precision(found.indices).items()}
    return {"words": len(gold.rows), **scores}
