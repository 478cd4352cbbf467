"""``hnn-dist bench scaling``: how both engines scale, a cost model, and its projections."""

from hnn_dist.bench.scaling.study import Options, run

__all__ = ["Options", "run"]
