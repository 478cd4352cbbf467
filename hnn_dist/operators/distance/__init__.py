"""The distance matrix, which answers with reductions and is never whole."""
