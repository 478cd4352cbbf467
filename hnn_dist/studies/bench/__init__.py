"""Benchmarks, each measured beside its peers in one run."""
