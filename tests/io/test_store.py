import errno
import os
import pickle
import resource
import threading
import time
from contextlib import suppress

import h5py
import numpy as np
import pytest

from hnn_dist import InputError
from hnn_dist.data_warnings import collecting
from hnn_dist.io import cache, files
from hnn_dist.io.stored import hdf5, store
from hnn_dist.io.stored.model_file import Side, read_model, write_sides, write_solution
from hnn_dist.io.stored.store import create_store, map_matrix, open_store, read_rows, region_of
from hnn_dist.io.vectors import load as vectors
from hnn_dist.io.vectors.load import ReadOptions, load_vectors

MATRIX = np.random.default_rng(0).standard_normal((103, 7)).astype(np.float32)


@pytest.fixture(params=["store", "contiguous", "float64", "gaps"])
def rows(request, tmp_path):
    path = tmp_path / "rows.h5"
    if request.param == "store":
        with create_store(path) as writer:
            for part in np.split(np.arange(103), [3, 10, 11, 45]):
                writer.append(list(map(str, part)), MATRIX[part])
    elif request.param == "gaps":  # as earlier releases wrote: the chunk index lies between chunks
        with h5py.File(path, "w") as file:
            file.create_dataset("vectors", data=MATRIX, chunks=(1, 7))
    else:
        with h5py.File(path, "w") as file:
            file["odd"] = np.zeros(3, np.uint8)
            file["vectors"] = MATRIX.astype(">f8" if request.param == "float64" else "<f4")
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["vectors"], MATRIX)
        return map_matrix(path, file["vectors"])


def test_rows_are_read_from_the_file_as_from_its_map(rows):
    assert isinstance(rows, np.memmap) and region_of(rows[1:]) is None
    np.testing.assert_array_equal(rows, MATRIX)
    elsewhere = pickle.loads(pickle.dumps(region_of(rows)))
    keys = [np.s_[:], np.s_[9:31], np.s_[100:500], np.s_[5:5], np.s_[9:2], np.s_[::-7]]
    for key in [*keys, np.array([102, 0, 0, -3]), np.arange(0)]:
        np.testing.assert_array_equal(read_rows(elsewhere, key), MATRIX[key], strict=True)
        assert read_rows(rows, key).flags.writeable


@pytest.mark.parametrize("shape", [(1, 1), (1, 2000), (1023, 1), (1024, 1), (103, 7), (2000, 300)])
def test_a_new_store_is_mapped_in_place(tmp_path, shape):
    values = np.random.default_rng(0).random(shape, np.float32)
    with create_store(path := tmp_path / "new.h5") as writer:
        for part in np.array_split(values, min(len(values), 20)):
            writer.append(["word"] * len(part), part)
    rows = open_store(path).rows
    assert region_of(rows).path == path
    np.testing.assert_array_equal(rows, values)


def test_a_file_that_is_cut_short_is_an_error(rows):
    os.truncate(region_of(rows).path, 100)
    for key in slice(None), np.array([102]):
        with pytest.raises(InputError, match="cut short"):
            read_rows(rows, key)


def test_a_mapped_copy_leaves_no_file():
    path = region_of(rows := store.map_copy([MATRIX], MATRIX.shape)).path
    assert path.exists()
    del rows
    assert not path.exists()


def test_a_store_opens_while_its_user_has_it_open_in_h5py(tmp_path):
    with create_store(tmp_path / "mine.h5") as writer:
        writer.append(["a"], MATRIX[:1])
    with h5py.File(tmp_path / "mine.h5"):
        assert open_store(tmp_path / "mine.h5").words == ["a"]


def test_a_newer_store_is_refused(tmp_path):
    with create_store(tmp_path / "new.h5") as writer:
        writer.append(["a"], MATRIX[:1])
    with h5py.File(tmp_path / "new.h5", "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(InputError, match=r"version 99.*upgrade"):
        open_store(tmp_path / "new.h5")


@pytest.mark.parametrize(
    "damaged", [MATRIX[50], -MATRIX[102], np.float64([0.25]), b"0.125"], ids=len
)
def test_a_damaged_model_is_refused(tmp_path, monkeypatch, damaged):
    monkeypatch.setattr(hdf5, "_BAND_BYTES", 100)
    path, words = tmp_path / "model.h5", list(map(str, range(103)))
    write_sides(path, Side(words, MATRIX, {}), Side(words, -MATRIX, {"0": np.float64(2)}))
    write_solution(path, np.full(103, 0.25), {"epsilon": 0.125}, {})
    with h5py.File(path, "r+") as file:
        file.attrs["remark"] = "users may add their own"
    assert read_model(path).settings == {"epsilon": 0.125}
    found = bytes(damaged)
    path.write_bytes(path.read_bytes().replace(found, found[:-1] + b"6", 1))
    with pytest.raises(InputError, match=r"is damaged.*checksum"):
        read_model(path)


def test_a_store_with_any_sector_lost_is_whole_or_refused(tmp_path):
    path, words = tmp_path / "store.h5", list(map(str, range(103)))
    with create_store(path) as writer:
        writer.append(words, MATRIX)
    whole = path.read_bytes()
    for at in range(0, len(whole), 512):
        path.write_bytes((whole[:at] + bytes(512) + whole[at + 512 :])[: len(whole)])
        try:
            found = open_store(path)
        except InputError as error:
            assert "damaged" in str(error)
        else:
            assert (found.words, found.rows[:].tolist()) == (words, MATRIX.tolist())


def test_a_model_with_any_sector_lost_is_whole_or_refused(tmp_path):
    path, side = tmp_path / "model.h5", Side(list(map(str, range(103))), MATRIX, {})
    write_sides(path, side, side)
    write_solution(path, np.ones(103), {"method": "hnn"}, {})
    whole = path.read_bytes()
    for at in range(0, len(whole), 512):
        path.write_bytes((whole[:at] + bytes(512) + whole[at + 512 :])[: len(whole)])
        with suppress(InputError):
            found = read_model(path)
            assert found.settings == {"method": "hnn"}
            assert (found.target.words, found.target.rows[:].tolist()) == (
                side.words,
                MATRIX.tolist(),
            )


def test_a_model_holds_a_long_history(tmp_path):
    path, side = tmp_path / "model.h5", Side(["a"], MATRIX[:1], {})
    write_sides(path, side, side)
    write_solution(path, np.ones(1), {}, {"errors": list(range(50_000))})
    assert read_model(path).solution == {"errors": list(range(50_000))}


def test_a_users_damaged_store_is_refused(tmp_path):
    path = tmp_path / "mine.h5"
    with create_store(path) as writer:
        writer.append(list(map(str, range(103))), MATRIX)
    path.write_bytes(path.read_bytes().replace(MATRIX[7].tobytes(), MATRIX[8].tobytes()))
    with pytest.raises(InputError, match="vectors does not match its checksum"):
        load_vectors(path, ReadOptions())


def test_a_store_that_cannot_grow_fails_with_the_cause_and_leaves_nothing(tmp_path):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, before[1]))
    try:
        with pytest.raises(OSError) as failure, create_store(tmp_path / "big.h5") as writer:
            writer.append(list(map(str, range(999))), np.ones((999, 999), np.float32))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert failure.value.errno == errno.EFBIG and not list(tmp_path.iterdir())


class TestCache:
    @pytest.fixture(autouse=True)
    def _set_up(self, tmp_path, monkeypatch):
        self.path, self.folder, self.parses = tmp_path / "a.vec", tmp_path / "cache", 0
        self.path.write_text("a 1 2\nb 3 4\na 5 6\n")
        original = vectors.read_batches

        def counted(*arguments, **options):
            self.parses += 1
            return original(*arguments, **options)

        monkeypatch.setattr(vectors, "read_batches", counted)

    def load(self, **options):
        with collecting() as self.notes:
            return load_vectors(self.path, ReadOptions(cache=self.folder, **options))

    def test_a_file_is_parsed_once_and_its_warnings_are_repeated(self):
        first, warnings = self.load(), self.notes
        second = self.load()
        assert self.parses == 1
        assert (second.words, second.fingerprint) == (first.words, first.fingerprint)
        assert self.notes == warnings != {}

    @pytest.mark.parametrize("sample_bytes", [1, 1 << 16])
    def test_an_edit_is_seen_though_size_and_time_are_the_same(self, monkeypatch, sample_bytes):
        monkeypatch.setattr(files, "SAMPLES", 1)
        monkeypatch.setattr(files, "SAMPLE_BYTES", sample_bytes)
        before, status = self.load(), self.path.stat()
        time.sleep(0.02)
        self.path.write_text("a 1 2\nb 3 9\na 5 6\n")
        os.utime(self.path, ns=(status.st_atime_ns, status.st_mtime_ns))
        after = self.load()
        assert after.rows[1].tolist() == [3, 9] and after.fingerprint != before.fingerprint
        assert before.rows[1].tolist() == [3, 4]

    def test_the_fingerprint_ignores_how_the_file_is_written(self):
        before = self.load().fingerprint
        self.path.write_bytes(b"2 2\r\na 1.0 2.0\r\nb 3.0 4.0\r\n")
        assert self.load().fingerprint == before

    def test_other_options_are_another_entry(self):
        assert [len(self.load(max_words=n).words) for n in (1, None, 1)] == [1, 2, 1]
        assert self.parses == 2

    def test_a_file_that_is_still_being_written_is_not_kept(self, monkeypatch):
        def growing(*arguments, original=vectors.read_batches, **options):
            yield from original(*arguments, **options)
            self.path.write_text("a 1 2\nb 3 4\na 5 6\nc 7 8\n")

        monkeypatch.setattr(vectors, "read_batches", growing)
        with pytest.raises(InputError, match="changed while it was read"):
            self.load()
        assert not list(self.folder.glob("*/*"))

    def test_a_damaged_entry_is_made_again(self):
        entry = self.load().rows.filename
        entry.write_bytes(entry.read_bytes()[:-10])
        assert self.load().rows[:].tolist() == [[1, 2], [3, 4]]

    def test_no_damage_to_an_entry_changes_the_vectors(self):
        first = self.load()
        entry, whole = first.rows.filename, first.rows.filename.read_bytes()
        for found in (
            np.float32([3, 4]).tobytes(),
            b'"b"',
            first.fingerprint.encode(),
            b"repeated",
        ):
            entry.write_bytes(whole.replace(found, found[:1] + b"q" + found[2:]))
            again = self.load()
            assert (again.words, again.fingerprint) == (first.words, first.fingerprint)
            assert again.rows[:].tolist() == [[1, 2], [3, 4]]
            assert any("damaged" in kind for kind in self.notes)
        assert self.parses == 5

    def test_an_unwritable_cache_still_works(self):
        self.folder.write_text("a file is in the way")
        assert self.load().rows[:].tolist() == [[1, 2], [3, 4]]
        assert any("--cache" in kind for kind in self.notes)

    def test_a_full_cache_still_works(self, monkeypatch):
        def full(path, **options):
            if self.folder in path.parents:
                raise OSError(errno.ENOSPC, "No space left on device")
            return create_store(path)

        monkeypatch.setattr(vectors, "create_store", full)
        assert self.load().words == ["a", "b"]

    def test_a_pipe_is_read_afresh(self):
        self.path.unlink()
        os.mkfifo(self.path)
        for word in "xy":
            writer = threading.Thread(target=self.path.write_text, args=(f"{word} 1 2\n",))
            writer.start()
            assert self.load().words == [word]
            writer.join()

    def test_only_unwanted_entries_are_pruned(self):
        def aged(path, days):
            os.utime(path, (time.time() - days * cache.DAY,) * 2)
            return path

        superseded, recent, old = (self.load(max_words=n).rows.filename for n in (None, 1, 2))
        foreign = old.with_name("mine.h5")
        foreign.touch()
        paths = [aged(superseded, 2), aged(recent, 2), aged(old, 31), aged(foreign, 99)]
        self.path.write_text("c 1 2\n")
        self.load()
        assert [path.exists() for path in paths] == [False, True, False, True]


def test_the_cache_is_the_option_then_the_variable_then_the_users(tmp_path, monkeypatch):
    monkeypatch.setenv("HNN_DIST_CACHE", str(tmp_path / "variable"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    assert cache.cache_folder(tmp_path / "option") == tmp_path / "option"
    assert cache.cache_folder(None) == tmp_path / "variable"
    monkeypatch.delenv("HNN_DIST_CACHE")
    assert cache.cache_folder(None) == tmp_path / "user" / "hnn_dist"
