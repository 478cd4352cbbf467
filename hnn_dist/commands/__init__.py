"""One module a command: an output folder around a call of :mod:`hnn_dist.api`."""
