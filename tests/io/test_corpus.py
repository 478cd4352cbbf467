import gzip

import pytest

from hnn_dist import InputError
from hnn_dist.io.corpus import read_corpus, split_corpus


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "corpus").write_bytes(gzip.compress(text.encode()))
        return "".join(read_corpus(tmp_path / "corpus"))

    return read


def test_json_lines_give_their_text(read, notes):
    lines = (
        '{"id": 1, "text": "die Stra\\u00dfe\\nder Weg"}\r\n\r\n{"text": null}\n{"content": "ja"}'
    )
    assert read("\ufeff" + lines) == "die Straße\nder Weg\n\nja\n"
    assert not notes


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('{"title": "a"}\n', 1),
        ('[\n  {"text": "a"}\n]\n', 1),
        ('{"text": "a"}\n{"text": "cut sh', 2),
    ],
)
def test_other_json_is_refused_by_name(read, text, line):
    with pytest.raises(InputError, match=f"line {line}: JSON is read only"):
        read(text)


@pytest.mark.parametrize(
    ("text", "decoded"),
    [
        ('<doc id="1" title="A">\nR&amp;D, 1 < 2 > 0\n</doc>\n', " \nR&D, 1 < 2 > 0\n \n"),
        ('<?xml version="1.0"?>\n<text>caf&#233;&#10;a\n', " \n café a\n"),
        ('"gr\\u00fc\\u00dfe"\n"Stra\\u00dfe\\nWeg"\n', '"grüße"\n"Straße Weg"\n'),
        ('["the", "caf\\u00e9"]\n["a", "dog"]\n', '["the", "café"]\n["a", "dog"]\n'),
        ("<s> a sentence </s>\n", None),
        ("<unk> said that\n", None),
        ('[Illustration]\n"Yes", "no"\n', None),
        ('"Yes", "no" and {so} on\n', None),
    ],
)
def test_markup_is_decoded_and_plain_text_is_not(read, notes, tmp_path, text, decoded):
    assert read(text) == (decoded or text)
    assert bool(notes) == bool(decoded)
    (tmp_path / "plain").write_text(text)
    assert bool(split_corpus(tmp_path / "plain")) == (decoded is None)
