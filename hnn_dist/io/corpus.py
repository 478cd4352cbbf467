"""Corpora and parallel text (plain, JSON Lines or a table), and their ``en=FILE`` options."""

import html
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from statistics import mode
from typing import Any, NamedTuple

from hnn_dist.data_warnings import excerpt, warn_about_data
from hnn_dist.errors import InputError
from hnn_dist.io import parquet
from hnn_dist.io.streams import HEAD_BYTES, is_plain_file, open_bytes, split_range
from hnn_dist.io.tables.columns import ID, SOURCE, TARGET, TEXT, Column
from hnn_dist.io.tables.table import Table, frame_table, parquet_table, text_table
from hnn_dist.io.text import encoding_of, lines_between, read_blocks, strip_boms, with_line_feeds
from hnn_dist.locations import Location, locate, size_of, split_files

PIECE_BYTES = 16 << 20

_LABEL = re.compile(r"\w[\w-]*")

_SAMPLE = 1 << 16
_ROWS = 200
_TEXTS_A_BLOCK = 1000
_HEADER = re.compile(r'("?[\w.-]*"? ?[,;\t] ?)+"?[\w.-]+"? ?[,;\t]*\r?')
_PREAMBLE = re.compile(r"\A((```\w*|// .*)\n)+")
_JSON = re.compile(r'\s*(\[\s*)*(\{\s*"[^"\n]*"\s*:|(?<=[\[\s])"[^"\n]*"\s*(,\s*"|\] *[\n,\]]))')
_DECLARED = re.compile(r"\s*<(\?xml|!DOCTYPE|tmx)")
_XML = re.compile(r"\s*<([?!]|\w+ [\w:]+=[\"']|\w+>.*</(?!s>)\w+>)", re.DOTALL)
_ESCAPE = re.compile(r"\\u[0-9a-fA-F]{4}")
_ESCAPES = re.compile(r'(\\(u[0-9a-fA-F]{4}|["\\/bfnrt]))++')
_TAG = re.compile(r"(&#?\w{1,30};)|<!\[CDATA\[|<[/?!]?[^\W\d][^<>\n]*>")
# Thai and Lao, Tibetan and Burmese, Khmer, kana, and Han.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]+")
_HAN_WORD, _THAI_WORD = 4, 12  # Few words have more letters.
# Nothing, a number, or an id, a path or an address.
_KEY = re.compile(r"[-+\d.,e ]*|(?=\S*[\d/_])[!-~]+")
_LINKS = re.compile(r"(\s*\d+[-?p]\d+)+\s*")
_BARS = "|||"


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


def read_corpus(
    path: Location, label: str = "", *, by_record: bool = False, language: str = ""
) -> Iterator[str]:
    """Yield blocks of whole lines: those of plain text, or the texts in JSON Lines or a table.

    ``by_record`` gives exactly one line for each line, object or row, however long or empty.
    A table may have a column for each ``language``.
    """
    if parts := parquet.find_parts(path):
        column = _text_column(parquet_table(path, parts, _ROWS), language).heading
        for part in parts:
            yield from _parquet_texts(part, column, by_record=by_record)
        return
    head, blocks = _peek(read_blocks(path, wrap=not by_record, label=label))
    if _is_json_lines(head):
        blocks = _json_texts(path, blocks, _text_fields(), by_record=by_record)
    elif _is_table(head):
        blocks = _table_texts(text_table(path, blocks, (TEXT,), 2), language, by_record)
    elif decode := _markup_decoder(head):
        warn_about_data("the tags or escapes of a corpus in XML or JSON were decoded", str(path))
        blocks = map(decode, blocks)
    yield from blocks


def read_sentences(given: Any, name: str, language: str) -> Iterator[str]:
    """Yield a string for each row of a frame, or each sentence: text, tokens, or "" if missing."""
    if hasattr(type(given), "columns"):
        table, arrays = frame_table(given, name)
        given = arrays[_text_column(table, language).heading]
    if isinstance(given, Mapping) or not isinstance(given, Iterable):
        raise InputError(f"{name} must be a file, a data frame or a list of sentences")
    for row, each in enumerate(given.to_pylist() if hasattr(given, "to_pylist") else given):
        if isinstance(each, str):
            yield each
        elif not isinstance(each, Iterable) and str(each) in ("None", "nan", "<NA>"):
            yield ""
        else:
            is_list = isinstance(each, Iterable) and not isinstance(each, Mapping)
            tokens = list(each) if is_list else [each]
            if not all(isinstance(token, str) for token in tokens):
                raise InputError(
                    f"{name}, row {row}: {excerpt(str(each))} is neither text nor a list of "
                    "tokens: give each sentence as a string"
                )
            yield " ".join(tokens)


def _markup_decoder(head: str) -> Callable[[str], str] | None:
    """Return a function that decodes XML or JSON escapes, if text starting so has them."""
    if _XML.match(head):
        return partial(_TAG.sub, lambda m: on_one_line(html.unescape(m[0])) if m[1] else " ")
    # The brackets and quotes of lists of tokens are only punctuation.
    if _is_json(head) or len(_ESCAPE.findall(head)) > 2:
        return partial(_ESCAPES.sub, lambda m: on_one_line(json.loads(f'"{m[0]}"')))
    return None


def on_one_line(text: str) -> str:
    return text.replace("\n", " ").replace("\r", " ")


class NotPlain(Exception):
    """A byte range has bad encoding or bad JSON, so :func:`read_corpus` must read the file."""


def split_corpus(path: Location, language: str = "") -> list[Callable[[], str]]:
    """Return functions that each read a part of a corpus, on any worker.

    The list is empty unless the corpus is Parquet or uncompressed UTF-8.
    """
    if parts := parquet.find_parts(path):
        column = _text_column(parquet_table(path, parts, _ROWS), language).heading
        readers: list[Callable[[], str]] = []
        for part in parts:
            with parquet.open_part(part) as file:
                readers += [
                    partial(_read_groups, part, column, g) for g in parquet.cut_groups(file)
                ]
        return readers
    with open_bytes(path) as stream:
        head = stream.peek(HEAD_BYTES)
    if not (encoding_of(head).startswith("utf-8") and b"\n" in head and is_plain_file(path, head)):
        return []
    sample = head.decode("utf-8-sig", "replace")[:_SAMPLE]
    if not (is_json := _is_json_lines(sample)) and (_is_table(sample) or _markup_decoder(sample)):
        return []
    fields = _text_fields() if is_json else ()
    return [partial(_read_range, path, span, fields) for span in split_range(0, size_of(path))]


def _read_range(path: Location, span: tuple[int, int], fields: Sequence[str]) -> str:
    try:
        blocks = (with_line_feeds(block, b" ") for block in lines_between(path, *span))
        texts = (strip_boms(block.decode()) for block in blocks)
        return "".join(_json_texts(path, texts, fields) if fields else texts)
    except (UnicodeDecodeError, InputError):
        raise NotPlain from None


def _text_fields() -> tuple[str, ...]:
    return TEXT.stated or TEXT.headings


def _is_table(head: str) -> bool:
    """Say whether text starts with a header of several columns, one of which is the text."""
    for line in filter(_HEADER.fullmatch, head.split("\n", 4)[:4]):
        headings = re.findall(r"[\w.-]+", line)
        # "body, mind" is prose, and "id, body" is not.
        is_prose = " " in line and not any(map(ID.heads, headings))
        if headings[1:] and any(map(TEXT.heads, headings)) and not is_prose:
            return True
    return False


def _text_column(table: Table, language: str) -> Column:
    texts = [column for column in table.columns if column.kind == "text"]
    own = [column for column in texts if column.heading.rpartition(".")[2] == language]
    if len(own) == 1 and not table.stated(TEXT):
        return own[0]
    column = table.pick(TEXT, texts)
    if column.kind != "text" or table.stated(TEXT)[1:]:
        raise table.unclear(TEXT)
    return column


def _table_texts(table: Table, language: str, by_record: bool) -> Iterator[str]:
    rows = table.rows((), [_text_column(table, language)])
    while block := list(islice(rows, _TEXTS_A_BLOCK)):
        for row, cells in block:
            if cells is None:
                table.reject(row, "a row of the table")
        texts = (cells[0] for _, cells in block if cells)
        yield "".join((on_one_line(text) if by_record else text) + "\n" for text in texts)


def _parquet_texts(
    part: Location, column: str, groups: list[int] | None = None, *, by_record: bool = False
) -> Iterator[str]:
    with parquet.open_part(part) as file:
        for (texts,) in parquet.read_columns(part, file, [column], _TEXTS_A_BLOCK, groups):
            records = parquet.as_text(texts)
            if by_record:
                yield "".join(on_one_line(record or "") + "\n" for record in records)
            else:
                yield "\n".join(filter(None, records)).replace("\r", "\n") + "\n"


def _read_groups(part: Location, column: str, groups: list[int]) -> str:
    return "".join(_parquet_texts(part, column, groups))


def is_unsegmented(text: str) -> bool:
    """Say whether text is in a script with no spaces, and mostly in runs longer than words."""
    sample = text[:_SAMPLE]
    runs = _UNSPACED.findall(sample)
    long = [run for run in runs if len(run) > (_THAI_WORD if run < "\u3040" else _HAN_WORD)]
    letters = sum(map(len, runs))
    return 5 * letters > len(sample) and 2 * sum(map(len, long)) > letters


class Parallel(NamedTuple):
    """The two sides of parallel text and any links, each as its file and its blocks of lines."""

    source: tuple[Location, Iterable[str]]
    target: tuple[Location, Iterable[str]]
    links: tuple[Location, Iterable[str]] | None


def open_parallel(paths: Iterable[Location]) -> Parallel:
    """Recognise two files of text, or one with both sides, and then any file of links."""
    heads = []
    files: list[tuple[Location, Iterable[str]]] = []
    for path in paths:
        head, blocks = _peek(read_blocks(path))
        if kind := "JSON" if _is_json(head) else _DECLARED.match(head) and "XML, such as TMX":
            raise InputError(f"{path} is {kind}: write its sentences as lines of plain text")
        if _XML.match(head):
            warn_about_data(
                "parallel text has tags, which were counted as words: take them out", str(path)
            )
        heads.append(head.lstrip("\n"))
        files.append((path, blocks))
    firsts = [head.partition("\n")[0] for head in heads]
    alone = len(files) == 1 or bool(_LINKS.fullmatch(firsts[1]))
    if separator := _BARS if _BARS in firsts[0] else alone and "\t" in firsts[0] and "\t":
        files[:1] = [(files[0][0], side) for side in _sides(*files[0], heads[0], separator)]
    if len(files) not in (2, 3):
        raise InputError(
            f"{files[0][0]}: parallel text is two files, or one whose sides are separated by a tab "
            "or by |||, and may be followed by one file of alignments"
        )
    return Parallel(files[0], files[1], files[2] if files[2:] else None)


def _columns(path: Location, head: str, separator: str) -> tuple[list[int], int]:
    """Return the two columns that hold sentences, and the number of columns.

    Most lines decide, since the first may be a header or have an empty side.
    """
    rows = [line.split(separator) for line in head.split("\n")[:_ROWS] if line]
    width = max(mode(map(len, rows)), 2)
    cells = [["".join(row[place : place + 1]).strip() for row in rows] for place in range(width)]
    table = Table(path, [Column(n, each[0], "text", each[1:]) for n, each in enumerate(cells)], ())
    # Ids and scores are no sentences, and a language's code never changes.
    sides = table.stated(SOURCE)[:1] + table.stated(TARGET)[:1] or [
        column
        for column, each in zip(table.columns, cells, strict=True)
        if 2 * sum(map(bool, map(_KEY.fullmatch, each))) <= len(each) and len(set(each[1:])) != 1
    ]
    if len(sides) != 2 and width > 2:
        raise table.unclear(SOURCE, TARGET)
    sides = sides if len(sides) == 2 else table.columns
    for column in table.columns:
        if column not in sides and (cell := next(filter(None, cells[column.place]), None)):
            example = f"{path}, column {column.place + 1}: {excerpt(cell)}"
            warn_about_data("a column of parallel text was ignored", example)
    return [column.place for column in sides], width


def _sides(path: Location, blocks: Iterable[str], head: str, separator: str) -> list[list[str]]:
    """Cut lines that hold both sides into the blocks of each."""
    columns, width = _columns(path, head, separator)
    sides: list[list[str]] = [[], []]
    number = 0
    for block in blocks:
        rows = [line.split(separator) for line in block[:-1].split("\n")]
        for offset, row in enumerate(rows, number + 1):
            if (len(row) <= max(columns) or "".join(row[width:]).strip()) and "".join(row).strip():
                raise InputError(
                    f"{path}, line {offset}: a line must be {width} columns separated by "
                    f"{separator!r}, as most are"
                )
        number += len(rows)
        for side, place in zip(sides, columns, strict=True):
            side.append("".join("".join(row[place : place + 1]) + "\n" for row in rows))
    return sides


def _peek(blocks: Iterator[str]) -> tuple[str, Iterator[str]]:
    """Return the start of some text, and all of it, since a pipe cannot be opened twice."""
    first = next(blocks, "")
    return first[:_SAMPLE], chain([first] if first else [], blocks)


def _is_json(head: str) -> bool:
    return head.lstrip()[:1] in "[{" and bool(_JSON.match(head))


def _is_json_lines(head: str) -> bool:
    head = _PREAMBLE.sub("", head)
    return _is_json(head) and head.lstrip("[ \t\n").startswith("{")


def _json_texts(
    path: Location, blocks: Iterable[str], fields: Sequence[str], *, by_record: bool = False
) -> Iterator[str]:
    number = 0
    for block in blocks:
        lines = block[:-1].split("\n")
        texts = (
            _text(path, n, line, fields) for n, line in enumerate(lines, number + 1) if line.strip()
        )
        yield "".join((on_one_line(text) if by_record else text) + "\n" for text in texts)
        number += len(lines)


def _text(path: Location, number: int, line: str, fields: Sequence[str]) -> str:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    for name in fields if isinstance(record, dict) else ():
        if isinstance(text := record.get(name, 0), str | None):
            return text or ""
    raise InputError(
        f"{path}, line {number}: JSON is read only as one object a line, with its text under "
        f'"text" or --text-column: convert it, as with `jq -r`. The line starts {excerpt(line)}'
    )
