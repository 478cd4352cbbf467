"""Corpora, and the ``en=FILE`` options that say which language a file is in."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from hnn_dist.errors import InputError
from hnn_dist.locations import Location, locate, split_files

PIECE_BYTES = 16 << 20

_LABEL = re.compile(r"\w[\w-]*")


@dataclass(frozen=True)
class Labelled:
    """Files with the name of their language, or of their pair of languages."""

    label: str
    paths: tuple[Location, ...]

    def __str__(self) -> str:
        return f"{self.label}={','.join(map(str, self.paths))}"


def parse_file(value: Any) -> Labelled:
    """Read ``LABEL=FILE``."""
    if isinstance(value, Labelled):
        return value
    label, name = _labelled(value)
    return Labelled(label, (locate(name),))


def parse_files(value: Any) -> Labelled:
    """Read ``LABEL=FILE,FILE,...``, with at most three files."""
    if isinstance(value, Labelled):
        return value
    label, files = _labelled(value)
    names = split_files(files)
    if len(names) > 3 or not all(names):
        raise ValueError("give one to three files, separated by commas")
    return Labelled(label, tuple(map(locate, names)))


def _labelled(value: Any) -> tuple[str, str]:
    label, equals, rest = str(value).partition("=")
    if not (equals and rest and _LABEL.fullmatch(label)):
        raise ValueError("put the language or languages first, as in en=FILE or en-es=FILE")
    return label, rest


def check_languages(languages: Sequence[str]) -> None:
    """Refuse names that cannot each become a file name."""
    seen: dict[str, str] = {}
    for name in languages:
        if not (isinstance(name, str) and _LABEL.fullmatch(name)):
            raise InputError(f"a language cannot be named {name!r}: use letters, digits, _ and -")
        if seen.setdefault(name.lower(), name) != name:
            raise InputError(f"{seen[name.lower()]} and {name} differ only in case: rename one")


def split_pair(
    label: str, languages: Sequence[str], where: object, flag: str = "--corpus"
) -> tuple[str, str]:
    """Return the two languages of a label such as ``en-es`` or ``en-pt-BR``."""
    pairs = [(a, b) for a in languages for b in languages if label == f"{a}-{b}"]
    if len(pairs) > 1:
        raise InputError(f"{where}: {label} names several pairs of languages: rename them")
    if not pairs:
        unknown = [name for name in label.split("-", 1) if name not in languages]
        cause = f"no {flag} is given for {unknown[0]}" if unknown else f"{label} is not a pair"
        raise InputError(
            f"{where}: {cause}. Join two of the languages ({', '.join(languages)}) with a hyphen, "
            f"or add {flag}"
        )
    return pairs[0]


def write_pieces(blocks: Iterable[str], stem: Path) -> Iterator[Path]:
    """Write blocks of whole lines as plain UTF-8 files, each small enough for one task."""
    held: list[bytes] = []
    size = number = 0
    for block in chain(blocks, [None]):
        if block is not None:
            held.append(block.encode(errors="replace"))
            size += len(held[-1])
        if size >= PIECE_BYTES or (size and block is None):
            path = Path(f"{stem}.{number}.txt")
            path.write_bytes(b"".join(held))
            yield path
            held, size, number = [], 0, number + 1
