import errno
import gzip
import resource

import numpy as np
import pytest

from hnn_dist import InputError
from hnn_dist.io.npy import map_array, read_array, write_array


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
        with pytest.raises(ValueError, match=r"not a .npy|damaged header|file size"):
            map_array(path)


ARRAYS = [np.float64(3), np.eye(3, 2, dtype=">f2"), np.arange(24).reshape(2, 3, 4).T, ["größe"]]


@pytest.mark.parametrize("array", ARRAYS)
@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_reads_a_users_array_even_if_compressed(tmp_path, array, version):
    with gzip.open(tmp_path / "array", "wb") as file:
        np.lib.format.write_array(file, np.asarray(array), version)
    found = read_array(tmp_path / "array")
    assert found.tolist() == np.asarray(array).tolist() and found.flags.writeable


@pytest.mark.parametrize("array", [np.array([None]), np.zeros(2, "i4,f4")])
def test_refuses_objects_and_records(tmp_path, array):
    np.save(tmp_path / "array.npy", array)
    with pytest.raises(InputError, match="Python objects or records"):
        read_array(tmp_path / "array.npy")
    with pytest.raises(ValueError, match="does not hold numbers"):
        map_array(tmp_path / "array.npy")


def test_a_write_that_fails_keeps_its_cause_and_names_the_file(tmp_path):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, before[1]))
    try:
        with pytest.raises(OSError) as failure:
            write_array(tmp_path / "array", np.ones(1 << 16))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert (failure.value.errno, failure.value.filename) == (errno.EFBIG, str(tmp_path / "array"))
