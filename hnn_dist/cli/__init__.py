"""The ``hnn-dist`` command."""

from hnn_dist.cli.entry import main

__all__ = ["main"]
