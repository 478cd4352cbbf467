"""Dictionaries, lexicons and other tables."""
