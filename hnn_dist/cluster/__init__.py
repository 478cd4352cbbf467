"""Dask: connecting, placing blocks, map-reduce, collectives and checkpoints."""
