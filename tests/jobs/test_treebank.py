import sys

import pytest

from hnn_dist import InputError
from jobs.papers.parsing.treebank import read_treebank
from jobs.papers.triples import read_triples

TREEBANK = """\
# text = Ana ve peces del mar.
1 Ana Ana PROPN _ _ 2 nsubj _ _
2 ve ver VERB _ Mood=Ind 0 root _ _
3 peces pez NOUN _ _ 2 obj _ _
4-5 del _ _ _ _ _ _ _ _
4 de de ADP _ _ 6 case _ _
5 el el DET _ _ 6 det _ _
5.1 es ser AUX _ _ _ _ 3:cop _
6 mar mar NOUN _ _ 3 nmod:poss _ SpaceAfter=No

1 # # SYM _ _ 0 root _ _""".replace(" ", "\t")


@pytest.fixture
def write(tmp_path):
    def make(text):
        (tmp_path / "file").write_bytes(text.encode())
        return tmp_path / "file"

    return make


@pytest.mark.parametrize("text", [TREEBANK, "\ufeff" + TREEBANK.replace("\n", "\r\n") + "\n\n\n"])
def test_only_syntactic_words_are_read(write, text):
    first, second = read_treebank(write(text))
    assert first.forms == ["Ana", "ve", "peces", "de", "el", "mar"]
    assert first.heads == [2, 0, 2, 6, 6, 3]
    assert first.relations[-1] == "nmod"
    assert second.forms == ["#"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\t2\tnsubj", "\t9\tnsubj", "line 2: every word needs a HEAD"),
        ("\t2\tnsubj", "\t_\tnsubj", "needs a HEAD"),
        ("\t2\tnsubj", "\ttwo\tnsubj", "line 2: Failed parsing field 'head'"),
        ("\t2\tobj", "\t6\tobj", "cycle"),
        ("3\tpeces\t", "3 peces ", "line 4: .* 10 columns"),
        ("No\n\n", "No\n", "blank line"),
        (TREEBANK, "# nothing", "no sentence"),
    ],
)
def test_damage_is_named(write, old, new, message):
    with pytest.raises(InputError, match=message):
        read_treebank(write(TREEBANK.replace(old, new)))


def test_the_missing_extra_is_named(write, monkeypatch):
    monkeypatch.setitem(sys.modules, "conllu.parser", None)
    with pytest.raises(InputError, match="pip install conllu"):
        read_treebank(write(TREEBANK))


def test_triples_come_from_a_treebank_or_a_table(write):
    assert read_triples(write(TREEBANK)) == {("ana", "ver", "pez"): 1}
    table = "cat eat fish 2\ndog see cat\ncat\teat\tfish\t3\n"
    assert read_triples(write(table)) == {
        ("cat", "eat", "fish"): 5,
        ("dog", "see", "cat"): 1,
    }
    with pytest.raises(InputError, match="line 2"):
        read_triples(write("cat eat fish\ncat eat fresh fish\n"))
