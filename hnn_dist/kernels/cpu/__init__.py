"""Tuned CPU kernels, compiled by Numba. A call uses one core and releases the GIL."""
