"""The plan of an ``embed`` job: the size of ``X``, the workers, their memory and the passes."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from dask.utils import format_bytes

from hnn_dist import progress
from hnn_dist.cluster.resources import expected_resources
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.data_warnings import collecting
from hnn_dist.embedding.settings import CountingOptions, EmbeddingOptions
from hnn_dist.embedding.svd.lanczos import choose_sizes, first_dtype, usual_products
from hnn_dist.embedding.svd.solver import matrix_bytes, workers_wanted
from hnn_dist.embedding.text.tokens import Tokenizer, distinct
from hnn_dist.io.corpus import Labelled, read_corpus
from hnn_dist.kernels.counting import UNKNOWN, cooccurrences, row_totals
from hnn_dist.kernels.tokens import LINE_END
from hnn_dist.kernels.weighting import Weighting
from hnn_dist.locations import Location, size_of

_SAMPLE_CHARACTERS = 6 << 20  # of all languages together
_EXPONENT_DECAY = 0.03
"""The share of its exponent that Heaps' law loses with each factor of e in the tokens."""


class MatrixSize(NamedTuple):
    """The size of ``X``: read from its file if ``exact``, else estimated."""

    shape: tuple[int, int]
    nonzeros: int
    exact: bool


def describe(size: MatrixSize, options: EmbeddingOptions, where: ClusterOptions) -> dict[str, Any]:
    """Return the plan, or raise ``InputError`` if the job does not fit in the workers' memory."""
    cluster, (m, n), dtype = expected_resources(where), size.shape, first_dtype(options.svd.tol)
    held, rank = matrix_bytes(size.shape, size.nonzeros), min(options.svd.rank, m, n)
    wanted = workers_wanted(where, cluster.memory, size.shape, size.nonzeros, rank)
    workers = min(wanted, cluster.workers)
    sizes = choose_sizes((m, n), rank, dtype, cluster.memory * workers - held)
    peak = (held + sizes.bytes((m, n), dtype)) // workers
    digits = math.sqrt(max(-math.log10(options.svd.tol), 1) / 3)  # convergence is superlinear
    products = round(usual_products(rank) * digits)
    # At worst every worker reads the whole block, and its whole share of the result.
    exchanged = (workers - 1) * (m + n) * sizes.width * dtype.itemsize
    basis = "" if size.exact else " (estimated from the heads of the corpora)"
    return {
        "matrix": f"{m:,} x {n:,} with {size.nonzeros:,} non-zeros{basis}",
        "cluster": str(cluster),
        "team": f"{workers} of the {cluster.workers} workers",
        "blocks": f"{sizes.width} vectors of {dtype}, in bases of up to {sizes.capacity:,}",
        "passes": f"about {products // sizes.width:,} over X, which is {products:,} products",
        "memory a worker": f"{format_bytes(peak)} of {format_bytes(cluster.memory)}",
        "bytes moved": {
            "from the stored matrix": format_bytes(held),
            "a pass, between workers": f"at most {format_bytes(exchanged)}",
            "the result, to the disk": format_bytes((m + n) * rank * dtype.itemsize),
        },
    }


def estimate_size(corpora: Sequence[Labelled], options: CountingOptions) -> MatrixSize:
    """Count the head of each language's largest file, and extrapolate to all its files."""
    files: dict[str, list[Location]] = defaultdict(list)
    for each in corpora:
        files[each.label] += each.paths
    characters = _SAMPLE_CHARACTERS // len(files)
    blocks = [_estimate_block(name, paths, characters, options) for name, paths in files.items()]
    words, nonzeros = map(sum, zip(*blocks, strict=True))
    return MatrixSize((max(words, 1), max(words, 1)), nonzeros, exact=False)


def _estimate_block(
    language: str, paths: Sequence[Location], characters: int, options: CountingOptions
) -> tuple[int, int]:
    """Return the words and the non-zeros of one language."""
    sizes = {path: size_of(path) for path in paths}
    largest = max(sizes, key=sizes.__getitem__)
    if not sizes[largest]:  # a pipe can be read only once
        return 0, 0
    text, share = _head(largest, language, characters)
    growth = sum(sizes[path] for path in paths) / (share * sizes[largest])
    tokenizer = Tokenizer.for_text(text, language, options)
    quarter = text[: text.rfind("\n", 0, len(text) // 4) + 1] or "\n"
    counts = zip(_count(quarter, tokenizer, options), _count(text, tokenizer, options), strict=True)
    words, nonzeros = (_extrapolated(*pair, growth) for pair in counts)
    words = min(words, options.max_words or words)
    return words, min(nonzeros, words**2)


def _head(path: Location, language: str, characters: int) -> tuple[str, float]:
    """Return the first lines, and the share of the stored file that they take up."""
    blocks, label = [], f"sampling {path.name}"
    with progress.watching() as watch, collecting(quiet=True):
        for block in read_corpus(path, label, language=language):
            blocks.append(block)
            if sum(map(len, blocks)) >= characters:
                share = watch.works[-1].share if watch.works else 1.0
                break
        else:
            share = 1.0
    return "".join(blocks), share


def _count(text: str, tokenizer: Tokenizer, options: CountingOptions) -> tuple[int, int]:
    """Count some text in this process. Return its frequent words and its non-zeros."""
    ids, tokens = tokenizer.tokenize(text)
    merged, vocabulary = distinct(tokens)
    frequencies = np.bincount(merged[ids[ids != LINE_END]], minlength=len(vocabulary))
    frequent = int(np.count_nonzero(frequencies >= options.min_count))
    kept = np.argsort(-frequencies)[:frequent][: options.max_words]
    if not (size := len(kept)):
        return 0, 0
    places = np.full(len(vocabulary), UNKNOWN)
    places[kept] = np.arange(size)
    words = np.append(places[merged], LINE_END).astype(np.int32)[ids]
    totals = row_totals(words, size, options.window)
    weighting = Weighting(options.weighting, options.smoothing, totals)
    counts = cooccurrences(words, slice(0, size), size, options.window)
    return frequent, weighting.apply(counts, 0, transpose=False).nnz


def _extrapolated(quarter: int, whole: int, growth: float) -> int:
    """Fit Heaps' law to a count in a quarter of the sample and in all, and scale by ``growth``."""
    exponent = np.clip(math.log(max(whole, 1) / max(quarter, 1), 4), 0, 1)
    return round(whole * growth ** (exponent * (1 - _EXPONENT_DECAY * math.log(4 * growth))))
