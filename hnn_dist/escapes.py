"""Spell out the control codes in text for people, so that a terminal does not obey a word."""

import re

# C0 but for the tab and the line feed, DEL, C1, and the overrides of writing direction.
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escaped(text: str) -> str:
    r"""Return text with each control code as Python writes it, such as ``\x1b``."""
    return _CONTROL.sub(lambda code: ascii(code[0])[1:-1], text)
