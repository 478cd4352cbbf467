"""The retrieval job: load, align, solve, search."""
