"""Matrices that live on the workers and answer with reductions and products."""
