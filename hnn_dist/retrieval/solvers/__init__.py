"""Entropic optimal transport: the solvers that find HNN's bias."""
