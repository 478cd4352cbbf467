"""Arithmetic on one block or shard. Nothing here knows of Dask."""
