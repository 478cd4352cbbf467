import numpy as np
import pytest

from hnn_dist.errors import InputError
from hnn_dist.io.tables.lexicon import read_neighbours


def read(path, depth=2):
    lists = read_neighbours(path, depth)
    rows = ([lists.targets[j] for j in row if j >= 0] for row in lists.indices)
    return dict(zip(lists.sources, rows, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "cat katze kater tier\ndog hund\n",
        "\ufeffquery,first,second\r\ncat,katze,kater\r\n\r\ndog,hund,\r\n",
        "cat\tkatze\ndog\thund\ncat\tkater\n",
        "Results\ncat;katze;0,9\ncat;kater;0,8\ndog;hund;1\n",
        "cat\tkatze\t0.9\ncat\tkater\tNaN\ndog\thund\t0.7\n",
        "Note,Target,Source\nok,katze,cat\n,kater,cat\nok,hund,dog\nok,eule,\n",
        "Query,Rank,Hit,Distance\ncat,1,katze,3\ncat,2,kater,5\ndog,1,hund,4\n",
        "cat katze 0.9 kater -1e-05\ndog hund 0.7\n",
        "source\trank\ttarget\tscore\ncat\t2\tkater\t0\ncat\t1\tkatze\t1\ndog\t1\thund\t1\n",
    ],
)
def test_the_forms_of_a_list_agree(tmp_path, text):
    (tmp_path / "list").write_bytes(text.encode())
    assert read(tmp_path / "list") == {"cat": ["katze", "kater"], "dog": ["hund"]}


def test_whole_numbers_are_names(tmp_path):
    (tmp_path / "list").write_text("0 7 9\n1 7 3\n2 3 9\n")
    assert read(tmp_path / "list") == {"0": ["7", "9"], "1": ["7", "3"], "2": ["3", "9"]}


def test_an_array_may_have_empty_places(tmp_path):
    np.save(tmp_path / "list.npy", np.array([[10**9, 4, 5], [4, -1, -1]]))
    assert read(tmp_path / "list.npy") == {"0": ["1000000000", "4"], "1": ["4"]}


@pytest.mark.parametrize(
    "array", [np.ones((2, 2)), np.empty((0, 3), int), np.full((2, 2), -1), np.array([{}])]
)
def test_an_array_of_anything_else_is_refused(tmp_path, array):
    np.save(tmp_path / "list.npy", array)
    with pytest.raises(InputError, match=r"list\.npy"):
        read(tmp_path / "list.npy")


@pytest.mark.parametrize(
    "text", ["", "cat\ndog\n", "source,target\n", "cat 0.9\ndog 0.7\n", "source,rank\ncat,1\n"]
)
def test_a_file_without_neighbours_is_refused(tmp_path, text):
    (tmp_path / "list").write_text(text)
    with pytest.raises(InputError, match="lists no neighbour"):
        read(tmp_path / "list")
