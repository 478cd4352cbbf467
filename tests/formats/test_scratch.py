import numpy as np
import pytest

from hnn_dist.formats.io.scratch import map_array, write_array


@pytest.mark.parametrize("length", [0, 1, 5000])
@pytest.mark.parametrize("dtype", ["i4", "i8", "f4", "f8", ">f4"])
def test_reads_what_numpy_reads(tmp_path, dtype, length):
    array = np.arange(length).astype(dtype)
    write_array(tmp_path / "array", array)
    for read in (map_array, np.load):
        np.testing.assert_array_equal(read(tmp_path / "array"), array, strict=True)


def test_refuses_a_file_cut_anywhere(tmp_path):
    path = tmp_path / "array"
    write_array(path, np.arange(3))
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"damaged header|file size"):
            map_array(path)


@pytest.mark.parametrize("array", [np.eye(2), np.array([None]), np.array(["word"])])
def test_refuses_other_arrays(tmp_path, array):
    write_array(tmp_path / "array", array)
    with pytest.raises(ValueError, match="array has a damaged header"):
        map_array(tmp_path / "array")
