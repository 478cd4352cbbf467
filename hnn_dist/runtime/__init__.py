"""Clusters, placement and map-reduce. The only package that imports ``distributed``."""
