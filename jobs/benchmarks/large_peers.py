"""Approximate nearest neighbours by FAISS's fast-scan IVF and by ScaNN, for ``bench large``.

The settings are those that match ``--approximate``'s recall at 200,000 words. At other sizes the
number of lists follows the square root, as ours does.
"""

import logging
import math
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from dask.system import CPU_COUNT

from hnn_dist.bench.results import Row, timed
from hnn_dist.kernels.geometry import evenly
from hnn_dist.kernels.tiles import slices

log = logging.getLogger("hnn_dist")

QUERIES = 4000
K = 10

Search = Callable[[np.ndarray], np.ndarray]


def race(sources: np.ndarray, targets: np.ndarray) -> Iterator[Row]:
    """Build each installed peer's index of unit ``targets``, and search for a sample of sources."""
    if odd := targets.shape[1] % 2:  # both quantise pairs of coordinates
        sources, targets = (np.pad(side, ((0, 0), (0, odd))) for side in (sources, targets))
    queries = sources[evenly(len(sources), QUERIES)]
    bands = slices(len(queries), 256)
    best = np.concatenate([(queries[band] @ targets.T).max(axis=1) for band in bands])
    for module, package, build in ("faiss", "faiss-cpu", _faiss), ("scann", "scann", _scann):
        if not find_spec(module):
            log.warning("%s is left out: to include it, pip install %s", module, package)
            continue
        building, (name, search) = timed(partial(build, targets))
        searching, found = timed(partial(search, queries))
        reached = np.einsum("ij,ij->i", queries, targets[found[:, 0]])
        yield {
            "search": name,
            "build + search s": building + searching * len(sources) / len(queries),
            "same as exact run %": 100 * np.mean(reached >= best - 1e-6),
        }


def _lists(at_200_000: int, count: int) -> int:
    return max(1, min(round(at_200_000 * math.sqrt(count / 200_000)), count // 40))


def _faiss(targets: np.ndarray) -> tuple[str, Search]:
    import faiss

    lists, dimension = _lists(1024, len(targets)), targets.shape[1]
    recipe, nprobe = f"IVF{lists},PQ{dimension // 2}x4fs,RFlat", min(lists, 128)
    index: Any = faiss.index_factory(dimension, recipe, faiss.METRIC_INNER_PRODUCT)
    index.train(targets)
    index.add(targets)
    index.k_factor = 10
    faiss.extract_index_ivf(index).nprobe = nprobe
    return f"FAISS {recipe}, {nprobe} probes", lambda queries: index.search(queries, K)[1]


def _scann(targets: np.ndarray) -> tuple[str, Search]:
    import scann

    leaves = _lists(1000, len(targets))
    searched = min(leaves, 256)
    builder = scann.scann_ops_pybind.builder(targets, K, "dot_product")
    builder = builder.tree(leaves, searched, training_sample_size=min(len(targets), 100_000))
    builder = builder.score_ah(2, anisotropic_quantization_threshold=0.2).reorder(10 * K)
    index = builder.set_n_training_threads(CPU_COUNT).build()
    index.set_num_threads(CPU_COUNT)
    name = f"ScaNN, {leaves} leaves, {searched} searched"
    return name, lambda queries: index.search_batched_parallel(queries, K)[0]
