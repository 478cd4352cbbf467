import numpy as np
import pytest

from hnn_dist.errors import InputError
from hnn_dist.io.tables.names import read_weights

WORDS = [",", "new york", "straße"]


@pytest.mark.parametrize(
    "content",
    [
        ", 9\nnew york 4\nstraße 0.5\n".encode(),
        "\ufeffword\tcount\r\nStraße\t5e-1\r\n\r\nNew York\t3\r\nnew york\t1\r\n,\t9 \r\n".encode(),
        'lemma,rank,n\n",",1,9\nnew york,2,4\nstraße,3,0.5\n'.encode(),
        'word,count\n",",9\nnew york,4\nstraße,0.5\nunknown,2'.encode(),
        '"word","count"\n",","9"\n"new york","4",\n,\n"straße","0.5"\n'.encode("cp1252"),
    ],
)
def test_weights_are_read_however_they_were_saved(tmp_path, content):
    (tmp_path / "w.txt").write_bytes(content)
    assert read_weights(tmp_path / "w.txt", WORDS).tolist() == [9, 4, 0.5]


def test_a_missing_word_gets_the_smallest_weight_with_a_warning(notes, tmp_path):
    (tmp_path / "w.txt").write_text(", 9\nnew york 4\n")
    assert read_weights(tmp_path / "w.txt", WORDS).tolist() == [9, 4, 4]
    assert "straße" in str(notes)


@pytest.mark.parametrize(
    "line", ["york", "york many", "york 0", "york -1", "york nan", "a 1,200", "a;0,5", 'a,"1,200"']
)
def test_a_bad_line_is_named(tmp_path, line):
    (tmp_path / "w.txt").write_text(f", 9\n{line}\nstraße 2\n")
    with pytest.raises(InputError, match=r"w\.txt, line 2"):
        read_weights(tmp_path / "w.txt", WORDS)


def test_weights_of_another_language_are_refused(tmp_path):
    (tmp_path / "w.txt").write_text("maison 3\n")
    with pytest.raises(InputError, match="no word of the vectors"):
        read_weights(tmp_path / "w.txt", WORDS)


def test_arrays_are_read_but_never_unpickled(tmp_path):
    np.save(tmp_path / "w.npy", [3, 2, 1])
    assert read_weights(tmp_path / "w.npy", WORDS).tolist() == [3, 2, 1]
    np.save(tmp_path / "w.npy", np.array([{}], dtype=object))
    with pytest.raises(InputError, match="pickles are never loaded"):
        read_weights(tmp_path / "w.npy", WORDS)
