"""Precision, hubness, calibration and word similarity."""
