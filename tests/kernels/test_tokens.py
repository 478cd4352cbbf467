import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hnn_dist.kernels.tokens import LINE_END, fold, tokenize


def split(text, **options):
    ids, spellings = tokenize(f"{text}\n".encode(), **options)
    assert len(set(spellings)) == len(spellings)
    return ["\n" if number == LINE_END else spellings[number] for number in ids][:-1]


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("¿Qué tal, señor?\nL'été—1871", ["Qué", "tal", "señor", "\n", "L", "été", "1871"]),
        ("cafe\u0301 \u0301x", ["cafe\u0301", "x"]),
        ("हिन्दी भाषा।", ["हिन्दी", "भाषा"]),
        ("می\u200cخواهم", ["می\u200cخواهم"]),
        ("a\u00a0b_c🙂\ufe0f𐐀𐐁", ["a", "b", "c", "𐐀𐐁"]),
        ("", []),
    ],
)
def test_tokens(text, tokens):
    assert split(text) == tokens


def test_own_tokens_split_only_at_spaces():
    assert split("New_York\tU.S.  a\u00a0b ,", pretokenized=True) == [
        "New_York",
        "U.S.",
        "a\u00a0b",
        ",",
    ]


def test_many_spellings_keep_their_numbers():
    words = [f"w{number % 30_000}" for number in range(70_000)]
    assert split(" ".join(words)) == words


@settings(deadline=None, max_examples=100, database=None)
@given(st.text())
def test_agrees_with_a_character_by_character_reading(text):
    expected, inside = [], False
    for character in text:
        attaches = unicodedata.category(character)[0] == "M" or character in "\u200c\u200d\u00ad"
        if inside and (character.isalnum() or attaches):
            expected[-1] += character
        elif (inside := character.isalnum()) or character == "\n":
            expected.append(character)
    assert split(text) == expected


def test_folding():
    assert fold("CAFE\u0301") == fold("Café") == "café"
    assert fold("ΟΔΟΣ") == "οδος"
    assert fold("Ma\u00adße", keep_case=True) == "Maße"
