"""The mathematics of retrieval. It asks a distance matrix for reductions, never for entries."""
