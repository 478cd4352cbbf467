"""Bytes and text: opening, decoding, replacing and downloading files."""
