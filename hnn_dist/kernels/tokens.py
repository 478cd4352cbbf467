"""Cut UTF-8 text into tokens.

Compiled code finds the tokens and numbers them. Python sees only the distinct spellings, so
Unicode's case and composition rules are applied in full, at no cost for each token.
"""

import re
import string
import sys
import unicodedata
from functools import cache
from typing import NamedTuple

import numpy as np

from hnn_dist.kernels.cpu.simd import kernel

LINE_END = -1

_SEPARATES, _STARTS, _CONTINUES = 0, 1, 2
_SOFT_HYPHEN = "\u00ad"
_JOINERS = "\u200c\u200d" + _SOFT_HYPHEN
_TURKIC = {"tr", "tur", "turkish", "az", "aze", "azj", "azerbaijani"}
_PLAIN_I = re.compile("I(?![\u0300-\u036f])")  # one with a mark is a decomposed İ or Î
_MARK_SPANS = (range(0x300, 0x20000), range(0xE0100, 0xE01F0))


class Tokens(NamedTuple):
    """``spellings[ids[t]]`` is token ``t``. ``LINE_END`` follows the last token of each line."""

    ids: np.ndarray
    spellings: list[str]


def tokenize(text: bytes, *, pretokenized: bool = False, controls: bool = False) -> Tokens:
    """Find the tokens of whole lines of valid UTF-8, each of which ends in a line feed.

    A token is a run of letters and digits, with the combining marks and joiners that follow them.
    In ``pretokenized`` text it is whatever lies between ASCII spaces and control characters. With
    ``controls``, those that C does not take for spaces stay in their tokens, as in an aligner.
    """
    ids, joined = _scan(np.frombuffer(text, np.uint8), _roles(pretokenized, controls))
    return Tokens(ids, joined.tobytes().decode().split("\n")[:-1])


def fold(spelling: str, *, keep_case: bool = False) -> str:
    """Return the word that a spelling stands for: composed, and in lower case unless kept."""
    # Python lowers a dotted capital I to two characters, which no lower-case text has.
    word = spelling if keep_case else spelling.lower().replace("i\u0307", "i")
    if word.isascii():
        return word
    return unicodedata.normalize("NFC", word.replace(_SOFT_HYPHEN, "") or word)


def is_turkic(sample: str, language: str) -> bool:
    """Say whether text is Turkish or spelt like it.

    A label such as ``tr`` may mean something else, so the letters decide.
    """
    named = re.split("[-_]", language.lower())[0] in _TURKIC
    return sample.count("ı") + sample.count("İ") > (0 if named else len(sample) / 100)


def with_turkish_case(text: str) -> str:
    """Lower each capital I to a dotless one."""
    return _PLAIN_I.sub("ı", text)


@cache
def _roles(pretokenized: bool, controls: bool) -> np.ndarray:
    """Return what each code point does in a token."""
    if pretokenized:
        roles = np.full(sys.maxunicode + 1, _STARTS, dtype=np.uint8)
        roles[list(string.whitespace.encode() if controls else range(ord(" ") + 1))] = _SEPARATES
        return roles
    characters = np.arange(sys.maxunicode + 1, dtype=np.uint32).view("U1")
    roles = np.strings.isalnum(characters).astype(np.uint8) * _STARTS
    marks = [c for span in _MARK_SPANS for c in span if unicodedata.category(chr(c))[0] == "M"]
    roles[marks + [ord(joiner) for joiner in _JOINERS]] = _CONTINUES
    return roles


@kernel
def _scan(text: np.ndarray, roles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ids, and the distinct spellings with a line feed after each."""
    # Pages that are never written are never backed by memory, so the bounds can be generous.
    ids = np.empty(len(text), np.int32)
    joined = np.empty(len(text), np.uint8)
    starts = np.empty(len(text) // 2 + 2, np.int64)
    hashes = np.empty(len(text) // 2 + 1, np.uint32)
    starts[0] = 0
    table = np.full(1 << 12, -1, np.int32)
    tokens = spellings = at = 0
    while at < len(text):
        at, tokens, spellings = _scan_until_crowded(
            text, roles, at, ids, tokens, table, joined, starts, hashes, spellings
        )
        if at < len(text):
            table = _larger_table(hashes[:spellings], 4 * len(table))
    return ids[:tokens].copy(), joined[: starts[spellings]].copy()


@kernel
def _scan_until_crowded(
    text: np.ndarray,
    roles: np.ndarray,
    at: int,
    ids: np.ndarray,
    tokens: int,
    table: np.ndarray,
    joined: np.ndarray,
    starts: np.ndarray,
    hashes: np.ndarray,
    spellings: int,
) -> tuple[int, int, int]:
    """Number tokens through an open-addressed table, until it is half full."""
    mask = len(table) - 1
    while at < len(text) and 2 * spellings < len(table):
        code, end = _decode(text, at)
        if roles[code] != _STARTS:
            if code == 10:
                ids[tokens] = LINE_END
                tokens += 1
            at = end
            continue
        mixed, after = 0, end
        while roles[code] != _SEPARATES:  # the final line feed ends this at the latest
            mixed = (mixed + code) * 0x9E3779B97F4A7C1
            end = after
            code, after = _decode(text, end)
        digest = (mixed >> 32) & 0xFFFFFFFF
        slot = digest & mask
        while table[slot] >= 0 and not _is_spelling(text, at, end, joined, starts, table[slot]):
            slot = (slot + 1) & mask
        if table[slot] < 0:
            stop = starts[spellings] + end - at
            for offset in range(end - at):
                joined[starts[spellings] + offset] = text[at + offset]
            joined[stop] = 10
            table[slot], hashes[spellings], starts[spellings + 1] = spellings, digest, stop + 1
            spellings += 1
        ids[tokens] = table[slot]
        tokens += 1
        at = end
    return at, tokens, spellings


@kernel
def _decode(text: np.ndarray, at: int) -> tuple[int, int]:
    """Return the code point at a position, and the position of the next."""
    code = int(text[at])
    if code < 0x80:
        return code, at + 1
    length = 2 + (code >= 0xE0) + (code >= 0xF0)
    code &= 0x7F >> length
    for position in range(at + 1, at + length):
        code = (code << 6) | (text[position] & 0x3F)
    return code, at + length


@kernel
def _is_spelling(
    text: np.ndarray, start: int, end: int, joined: np.ndarray, starts: np.ndarray, number: int
) -> bool:
    first = starts[number]
    length = end - start if starts[number + 1] - first - 1 == end - start else -1
    same = 0
    while same < length and joined[first + same] == text[start + same]:
        same += 1
    return same == length


@kernel
def _larger_table(hashes: np.ndarray, size: int) -> np.ndarray:
    table = np.full(size, -1, np.int32)
    for number in range(len(hashes)):
        slot = hashes[number] & (size - 1)
        while table[slot] >= 0:
            slot = (slot + 1) & (size - 1)
        table[slot] = number
    return table
