import numpy as np
import pytest
from scipy import sparse

from hnn_dist import InputError
from hnn_dist.io.stored import matrices

X = sparse.random_array((23, 17), density=0.3, rng=0, format="csr")


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(matrices, "CHUNK_ENTRIES", 25)


def stored(matrix, folder, **options):
    sparse.save_npz(folder / "X.npz", matrix, **options)
    return matrices.store_matrix(folder / "X.npz", folder / "parts")


@pytest.mark.parametrize("compressed", [True, False])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
def test_every_layout_gives_the_rows_of_both_sides(tmp_path, layout, compressed):
    sides = stored(X.asformat(layout), tmp_path, compressed=compressed)
    for side, exact in zip(sides, (X.toarray(), X.T.toarray()), strict=True):
        np.testing.assert_array_equal(side.row_sizes, np.count_nonzero(exact, axis=1))
        for start, stop in ((0, len(exact)), (5, 6), (3, 16)):
            np.testing.assert_array_equal(side.band(start, stop)().toarray(), exact[start:stop])


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([True], "f4"),
        ([7], "f4"),
        ([2**24 + 1], "f8"),
        ([0.5], "f4"),
        ([0.1], "f8"),
        ([1e300], "f8"),
    ],
)
def test_values_are_narrowed_only_without_loss(tmp_path, values, dtype):
    band = stored(sparse.csr_array([values]), tmp_path)[0].band(0, 1)()
    assert (band.dtype, band.data.tolist()) == (dtype, values)


def test_repeated_entries_add_up_across_chunks(tmp_path):
    rows, _ = stored(sparse.coo_array((np.ones(60), ([1] * 60, [0] * 60)), (2, 2)), tmp_path)
    assert rows.band(0, 2)().toarray().tolist() == [[0, 0], [60, 0]]


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_names_the_entry_that_is_not_finite(tmp_path, layout):
    dense = X.toarray()
    dense[20, 11] = np.nan
    with pytest.raises(InputError, match=r"X\.npz has NaN in row 20, column 11"):
        stored(sparse.csr_array(dense).asformat(layout), tmp_path)


@pytest.mark.parametrize(
    "read", [matrices.read_matrix, lambda p: matrices.store_matrix(p, p.parent)]
)
@pytest.mark.parametrize(
    "change",
    [
        {"indices": X.indices + 1},
        {"indices": X.indices - 1},
        {"indptr": X.indptr[:-1]},
        {"data": X.data[:-1]},
        {"data": X.data * 1j},
        {"data": X.data.astype(object)},
        {"shape": (23,)},
        {"shape": (0, 17)},
        {"format": "other"},
    ],
)
def test_refuses_a_damaged_matrix(tmp_path, read, change):
    arrays = {"data": X.data, "indices": X.indices, "indptr": X.indptr, "shape": X.shape}
    np.savez(tmp_path / "X.npz", **arrays | {"format": "csr"} | change)
    with pytest.raises(InputError, match=r"X\.npz"):
        read(tmp_path / "X.npz")


def test_refuses_other_files(tmp_path):
    np.savez(tmp_path / "dense.npz", np.eye(3))
    (tmp_path / "text.npz").write_text("1 2 3")
    for name in ("dense.npz", "text.npz"):
        with pytest.raises(InputError, match="save_npz"):
            matrices.read_shape(tmp_path / name)


def test_notices_a_part_that_is_cut_short(tmp_path):
    rows, _ = stored(X, tmp_path)
    assert rows.is_intact()
    data = tmp_path / "parts" / "1.0.data"
    data.write_bytes(data.read_bytes()[:-4])
    assert not rows.is_intact()


@pytest.mark.parametrize("name", ["data", "indices", "indptr"])
def test_notices_a_durable_part_whose_end_never_reached_the_disk(tmp_path, name, caplog):
    rows = sparse.csr_array(np.arange(1.0, 13).reshape(3, 4))
    part = matrices.Part.write(tmp_path / "part", rows, 0, 0, durable=True)
    matrix = matrices.StoredMatrix((part,), np.diff(rows.indptr), 4)
    assert matrix.is_intact()
    path = tmp_path / f"part.{name}"
    path.write_bytes(path.read_bytes()[:-8] + bytes(8))
    assert not matrix.is_intact() and "damaged counts" in caplog.text
