"""``hnn-dist bench products``: the speed of counting, and of a product against its non-zeros."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy import sparse

from hnn_dist.bench.results import publish, require_writable, timed
from hnn_dist.cluster.communicator import Communicator
from hnn_dist.cluster.connect import connect
from hnn_dist.cluster.executor import Runtime
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.embedding.dictionaries import dictionary_matrix
from hnn_dist.embedding.inputs import TextInputs, corpus_sources
from hnn_dist.embedding.job import find_links
from hnn_dist.embedding.settings import CountingOptions
from hnn_dist.embedding.svd.blocks import Operator
from hnn_dist.embedding.svd.lanczos import BLOCK_WIDTH, SINGLE
from hnn_dist.embedding.svd.sharded import InvariantMatrix, Shard
from hnn_dist.embedding.text.counts import Counted, count_corpora
from hnn_dist.io.stored.matrices import StoredMatrix
from hnn_dist.options import POSITIVE, option

_COPIES = 10


@dataclass(frozen=True, kw_only=True)
class Options:
    """Time counting, and a product of TI-LSA and of plain LSA as languages are added.

    The last case is synthetic: ten copies of the first two languages. Counting is timed on text
    that is already decompressed.

    Example:
      hnn-dist bench products --corpus en=a.txt --corpus es=b.txt --dictionary en-es=d.txt --out run
    """

    text: TextInputs
    out: Path = option(help="Where products.json is written.", metavar="DIR")
    repeats: int = option(10, within=POSITIVE, help="Timings of each product; the median counts.")
    counting: CountingOptions
    cluster: ClusterOptions


@dataclass(frozen=True)
class _Case:
    name: str
    matrix: InvariantMatrix


def run(options: Options) -> None:
    require_writable(options, "products")
    options.out.mkdir(parents=True, exist_ok=True)
    translations = options.text.translations(options.counting)
    with connect(options.cluster) as runtime, TemporaryDirectory(dir=options.out) as folder:
        counted, counting = _count(runtime, options, Path(folder))
        links = find_links(runtime, counted.languages, translations)
        dictionary = dictionary_matrix(counted.sizes, links)
        total = len(counted.languages)
        shapes = [(count, 1) for count in range(1, total + 1)] + [(min(2, total), _COPIES)]
        cases = [_case(counted, dictionary, *shape) for shape in shapes]
        products = _time_products(runtime, cases, options.repeats)
    title = f"A product with one vector, in blocks of {BLOCK_WIDTH}"
    tables = {"Counting": [counting], title: products}
    publish(options.out, "products", tables, cluster=runtime.describe())


def _count(runtime: Runtime, options: Options, folder: Path) -> tuple[Counted, dict[str, Any]]:
    unread = corpus_sources(options.text.corpus)
    sources = [source._replace(blocks=list(source.blocks)) for source in unread]
    # The first of the two runs may compile the kernels.
    seconds, counted = timed(lambda: count_corpora(runtime, sources, options.counting, folder), 2)
    tokens = sum(language.tokens for language in counted.languages)
    rate = tokens / seconds / runtime.slots
    return counted, {"tokens": tokens, "seconds": seconds, "tokens a second a core": rate}


def _case(counted: Counted, dictionary: sparse.csr_array, languages: int, copies: int) -> _Case:
    names = list(counted.sizes)[:languages]
    size = sum(counted.sizes[name] for name in names)
    rows, columns = (_repeated(side, size, copies) for side in (counted.rows, counted.columns))
    name = " + ".join(names) + (f", {copies} copies" if copies > 1 else "")
    maps = sparse.block_diag([dictionary[:size, :size]] * copies, format="csr")
    return _Case(name, InvariantMatrix(rows, columns, maps, maps))


def _repeated(matrix: StoredMatrix, size: int, copies: int) -> StoredMatrix:
    """Put copies of the leading ``size`` rows and columns along a diagonal."""
    parts = tuple(
        replace(part, row=part.row + shift, column=part.column + shift)
        for shift in range(0, copies * size, size)
        for part in matrix.parts
        if part.row < size
    )
    return StoredMatrix(parts, np.tile(matrix.row_sizes[:size], copies), copies * size)


def _time_products(runtime: Runtime, cases: Sequence[_Case], repeats: int) -> list[dict[str, Any]]:
    pairs = [(c.matrix, replace(c.matrix, word_map=None, context_map=None)) for c in cases]

    def arguments(rank: int, size: int) -> tuple[list[Shard], int]:
        return [each.shard(rank, size, runtime.threads) for pair in pairs for each in pair], repeats

    invariant, plain = np.max(
        runtime.run_collective(_take_turns, runtime.workers, arguments), axis=0
    ).T
    rates = invariant / [case.matrix.nonzeros for case in cases]
    return [
        {
            "languages": case.name,
            "non-zeros": case.matrix.nonzeros,
            "in D": case.matrix.word_map.nnz,
            "TI-LSA, ms": 1e3 * invariant[i],
            "LSA, ms": 1e3 * plain[i],
            "TI-LSA / LSA": invariant[i] / plain[i],
            "ps a non-zero": 1e12 * rates[i],
            "against the median": rates[i] / np.median(rates),
        }
        for i, case in enumerate(cases)
    ]


def _take_turns(comm: Communicator, shards: Sequence[Shard], repeats: int) -> np.ndarray:
    """The cases take turns, so that a change in the machine's load falls on them all."""
    operators = [shard.open(comm) for shard in shards]
    turns = [[_seconds(each) for each in operators] for _ in range(repeats)]
    return np.median(turns, axis=0).reshape(-1, 2)


def _seconds(A: Operator) -> float:
    """Time a product each way and a sum, and return the share of one vector."""
    block = A.right.random(BLOCK_WIDTH, SINGLE, seed=0)
    A.right.inner([block], block)
    return timed(lambda: A.right.inner([block], A.T @ (A @ block)))[0] / (2 * BLOCK_WIDTH)
