"""Metrics. They take arrays, and know nothing of files or clusters."""
