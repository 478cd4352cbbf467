"""Reductions over the whole distance matrix, a block of sources to a task."""
