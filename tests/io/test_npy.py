import errno
import gc
import gzip
import resource
import time
from concurrent.futures import ThreadPoolExecutor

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


@pytest.mark.parametrize(
    "damage", [(b"(3,)", b"(-3,)"), (b"(3,)", b"(3,"), (b"<i8", b"<z8"), (b"False", b"open()")]
)
def test_refuses_a_damaged_header(tmp_path, damage):
    path = tmp_path / "array"
    write_array(path, np.arange(3))
    path.write_bytes(path.read_bytes().replace(*damage))
    with pytest.raises(InputError, match="damaged header"):
        read_array(path)


def test_threads_parse_headers_while_the_collector_runs_python(tmp_path):
    write_array(tmp_path / "array", np.arange(3))

    def length(depth):
        return length(depth - 1) if depth else len(map_array(tmp_path / "array"))

    def switch_threads(phase, info):
        time.sleep(1e-5)

    thresholds = gc.get_threshold()
    gc.set_threshold(5, 10**6)
    gc.callbacks.append(switch_threads)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(length, range(100))) == {3}
    finally:
        gc.callbacks.remove(switch_threads)
        gc.set_threshold(*thresholds)
