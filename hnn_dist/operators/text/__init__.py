"""Counting and aligning text on the workers."""
