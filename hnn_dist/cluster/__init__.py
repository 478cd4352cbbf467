"""Dask: connecting, placing blocks, map-reduce, collectives and checkpoints.

The driver is the process that runs the user's script or command. Start at ``context`` (what a call
is given), ``runtime`` (map-reduce over workers) and ``communicator`` (MPI-style collectives).
"""
