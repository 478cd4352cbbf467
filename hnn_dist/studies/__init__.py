"""Benchmarks and the papers' experiments. The product runs without this package."""
