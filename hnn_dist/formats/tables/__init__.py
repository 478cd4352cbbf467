"""Dictionaries, weights, word lists, similarity sets and lexicons."""
