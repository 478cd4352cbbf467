"""``hnn-dist bench scaling``: how both engines scale with workers, and where the time goes."""

from hnn_dist.bench.scaling.command import Options, run

__all__ = ["Options", "run"]
