"""Reductions and searches over all pairs, a block of sources to a task."""
