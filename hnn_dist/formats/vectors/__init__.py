"""Vectors in any format, read once into the store."""
