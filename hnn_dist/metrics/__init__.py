"""Measures on plain arrays: precision, hubness, calibration and word similarity."""
