"""Let GPUs compile their kernels while the cores read and centre the vectors.

On CPUs that would only take a core from the same work.
"""

from hnn_dist.cluster.executor import Runtime
from hnn_dist.kernels.select import compile_for_gpu
from hnn_dist.retrieval.exact.strategy import PAIRS_FOR_HALF
from hnn_dist.retrieval.settings import RetrievalOptions


def compile_ahead(runtime: Runtime, options: RetrievalOptions, pairs: int, dimension: int) -> None:
    """Start on the kernels that so many pairs are likely to need. A second call costs nothing."""
    in_half = options.precision in ("auto", "half") and pairs >= PAIRS_FOR_HALF
    if runtime.device == "cuda" and in_half:
        runtime.start_aside(compile_for_gpu, dimension)
