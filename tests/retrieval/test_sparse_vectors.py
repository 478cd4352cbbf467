"""Sparse vectors give the results of the same vectors dense, and are never made dense."""

import json
import pickle
import tracemalloc

import dask.array as da
import h5py
import numpy as np
import pytest
from scipy import sparse

import hnn_dist
from hnn_dist import InputError
from hnn_dist.cluster import rows as cluster_rows
from hnn_dist.io.tables.lexicon import read_lexicon
from tests import oracles
from tests.cluster.blind import blind_cluster

pytestmark = pytest.mark.filterwarnings("ignore::hnn_dist.DataWarning")

WIDE = 2**31 - 1  # a single dense row would take 8 GB
PAIRS = np.column_stack([np.arange(1, 81)] * 2)


def texts(m=150, n=130, width=400, seed=0):
    """Return dense term weights. Row i resembles row i, and each side has an empty row."""
    rng = np.random.default_rng(seed)
    shape = max(m, n), width
    shared = rng.random(shape) < 0.015
    x, y = ((shared | (rng.random(shape) < 0.02)) * rng.uniform(0.2, 1, shape) for _ in "xy")
    x[:, 0], y[:, 0] = rng.uniform(0.1, 0.3, (2, shape[0]))  # a stop word
    x[0] = y[90] = 0
    return x[:m].astype(np.float32), y[:n].astype(np.float32)


def wide(dense):
    """Spread the columns over very many, which changes no distance."""
    rows = sparse.csr_array(dense)
    indices = rows.indices * (WIDE // dense.shape[1])
    return sparse.csr_array((rows.data, indices, rows.indptr), (len(dense), WIDE))


X, Y = texts()
NEW = texts(20, 100, seed=1)[0]


@pytest.fixture(scope="module")
def fit(runtime):
    return lambda *sides, **options: hnn_dist.fit(*sides, client=runtime.client, **options)


def assert_same(found, expected):
    np.testing.assert_array_equal(found.indices, expected.indices)
    for name in "scores", "probabilities", "distances", "confidences":
        if (values := getattr(expected, name)) is not None:
            np.testing.assert_allclose(getattr(found, name), values, atol=2e-3)


@pytest.mark.parametrize("metric", ["cosine", "sqeuclidean"])
@pytest.mark.parametrize("method", ["nn", "isf", "csls", "hnn"])
def test_each_method_and_all_that_follows_a_fit(fit, tmp_path, method, metric):
    dense = fit(X, Y, method=method, metric=metric)
    fit(wide(X), wide(Y), method=method, metric=metric).save(tmp_path)
    model = hnn_dist.load(tmp_path)
    assert model.settings == dense.settings
    assert_same(model.search(k=3), dense.search(k=3))
    assert_same(model.search(wide(NEW), k=3), dense.search(NEW, k=3))
    assert_same(model.reversed().search(k=3), dense.reversed().search(k=3))
    assert model.lookup(5)[5][0].word == dense.lookup(5)[5][0].word
    np.testing.assert_array_equal(model.mutual_pairs(), dense.mutual_pairs())
    assert (model.source_vectors != wide(X)).nnz == 0
    model.with_targets(wide(NEW[1:])).save(tmp_path / "more.h5")
    assert_same(
        hnn_dist.load(tmp_path / "more.h5").search(k=3), dense.with_targets(NEW[1:]).search(k=3)
    )


@pytest.mark.parametrize(
    "options",
    [
        {"pairs": PAIRS, "aligned": True, "confidence": True},
        {"no_match": True},
        {"no_match": 0.6, "metric": "sqeuclidean", "normalize": "unit"},
        {"one_to_one": True},
        {"pin": [[1, 7]], "reject": [[2, 2]], "confidence": True},
        {"solver": "sketch"},
        {"solver": "primal"},
        {"precision": "double", "solver": "sketch"},
        {"target_weights": np.linspace(1, 2, len(Y))},
    ],
    ids=lambda options: "+".join(options),
)
def test_options(fit, options):
    model, dense = fit(wide(X), wide(Y), **options), fit(X, Y, **options)
    assert model.settings == dense.settings
    assert_same(model.search(k=3), dense.search(k=3))
    words = list(map(str, range(30)))
    assert_same(model.search(wide(X[:30]), words=words), dense.search(X[:30], words=words))


def test_half_precision_means_single(fit):
    assert fit(wide(X), wide(Y), precision="half").report["matrix"]["precision"] == "single"


@pytest.mark.parametrize("metric", ["cosine", "sqeuclidean"])
def test_a_large_common_column_costs_no_accuracy(fit, metric):
    x, y = X[1:].copy(), Y[:90].copy()
    x[:, 0] = y[:, 0] = 300
    found = fit(wide(x), wide(y), method="nn", metric=metric).search(k=1)
    expected = oracles.distances(x.astype(np.float64), y.astype(np.float64), metric)
    np.testing.assert_allclose(-found.scores[:, 0], expected.min(axis=1), rtol=1e-3)


def test_hnn_converges_where_most_rows_share_no_term(fit):
    x, y = np.zeros((2, 60, 400), np.float32)
    x[np.arange(60), np.arange(60)] = y[np.arange(60), np.r_[:10, 100:150]] = 1
    model = fit(wide(x), wide(y))
    assert model.converged
    assert model.search(k=1).indices[:10, 0].tolist() == list(range(10))


def scrambled(dense):
    """Return CSR with unsorted indices, each twice, and stored zeros."""
    columns = np.tile(np.arange(dense.shape[1])[::-1], 2)
    values = np.hstack([dense[:, ::-1] / 2] * 2)
    starts = np.arange(len(dense) + 1) * len(columns)
    return sparse.csr_matrix((values.ravel(), np.tile(columns, len(dense)), starts), dense.shape)


def in_dask(dense):
    return da.from_array(dense, (50, 300)).map_blocks(sparse.csr_array)


KINDS = [sparse.csc_matrix, sparse.coo_array, sparse.lil_array, sparse.dok_array, sparse.bsr_array]


@pytest.mark.parametrize("kind", [*KINDS, scrambled, in_dask])
def test_any_layout(fit, kind):
    model = fit(kind(X), kind(Y), method="nn")
    np.testing.assert_array_equal(model.source_vectors.toarray(), X)
    assert model.zero_targets.tolist() == [90]


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float64])
def test_any_type_and_the_input_is_left_alone(fit, dtype):
    counts = (200 * X).astype(dtype)
    given = sparse.csr_array(counts)
    model = fit(given, given, method="nn")
    np.testing.assert_array_equal(given.toarray(), counts)
    given.data[:] = 0
    np.testing.assert_array_equal(model.source_vectors.toarray(), counts)


@pytest.mark.parametrize("metric", ["cosine", "sqeuclidean"])
@pytest.mark.parametrize("kinds", [(0, 0), (0, 1), (1, 0), (1, 1)], ids=str)
def test_sparse_and_dense_mix(fit, runtime, tmp_path, kinds, metric):
    x, y = (
        sparse.csr_array(each) if kind else each for each, kind in zip((X, Y), kinds, strict=True)
    )
    model, dense = fit(x, y, metric=metric), fit(X, Y, metric=metric)
    assert_same(model.search(k=3), dense.search(k=3))
    for new in NEW, sparse.csr_array(NEW), da.from_array(NEW):
        for client in None, runtime.client:
            assert_same(model.search(new, k=3, client=client), dense.search(NEW, k=3))
        model.with_targets(new).save(tmp_path)
        assert_same(hnn_dist.load(tmp_path).search(k=3), dense.with_targets(NEW).search(k=3))


def test_one_query_or_none_and_a_pickle(fit):
    model, dense = pickle.loads(pickle.dumps(fit(wide(X), wide(Y)))), fit(X, Y)
    one = wide(NEW[3:4])
    assert_same(
        model.search(sparse.coo_array((one.data, (one.indices,)), (WIDE,))), dense.search(NEW[3])
    )
    assert model.search(one[:0], k=2).indices.shape == (0, 2)
    assert model.search(wide(NEW[:1]), k=2).indices.tolist() == [[-1, -1]]
    with pytest.raises(InputError, match="400 dimensions"):
        model.search(sparse.csr_array(NEW))


def test_lazy_distances_and_plan(fit):
    model, dense = fit(wide(X), wide(Y)), fit(X, Y)
    for ours, theirs in (None, None), (wide(NEW), NEW):
        for lazy in hnn_dist.Model.distances, hnn_dist.Model.plan:
            expected = lazy(dense, theirs).compute(scheduler="sync")
            found = lazy(model, ours, chunks=64).compute(scheduler="sync")
            np.testing.assert_allclose(found, expected, atol=1e-4)


def test_blocks_that_are_sent_to_workers(three_workers, monkeypatch):
    monkeypatch.setattr(cluster_rows, "BLOCK_BYTES", 4096)
    monkeypatch.setattr(three_workers, "in_process", False)
    rows, order = wide(X), np.array([140, 3, 3, 77])
    argument = cluster_rows.for_task(three_workers, rows, order)
    assert len(three_workers.blocks[id(rows)].heights) > 2
    (found,) = three_workers.gather([three_workers.submit(cluster_rows.read, argument)])
    assert (found != rows[order]).nnz == 0


@pytest.mark.parametrize("method", ["csls", "hnn"])
def test_little_memory_streams_the_targets(method):
    x, y = texts(100, 3000)
    options = {"method": method, "threads": 1, "normalize": "unit"}
    model = hnn_dist.fit(wide(x), wide(y), memory="2.5MB", **options)
    assert not model.report["matrix"]["holds_targets"]
    assert_same(model.search(k=1), hnn_dist.fit(x, y, **options).search(k=1))


DENSE_ONLY = {
    "a mapping needs dense.*aligned": {"pairs": PAIRS, "mapping": "procrustes"},
    "centring needs dense": {"normalize": "center"},
    "approximate needs dense": {"approximate": True},
}


@pytest.mark.parametrize("message", DENSE_ONLY)
def test_what_needs_dense_vectors_gets_them_only_if_they_are_small(fit, message):
    options = DENSE_ONLY[message]
    model = fit(sparse.csr_array(X), sparse.csr_array(Y), **options)
    assert_same(model.search(sparse.csr_array(NEW)), fit(X, Y, **options).search(NEW))
    with pytest.raises(InputError, match=message):
        fit(wide(X), wide(Y), **options)


def test_an_index_is_made_only_if_it_is_small(fit):
    model, dense = fit(sparse.csr_array(X), sparse.csr_array(Y)), fit(X, Y)
    np.testing.assert_allclose(model.index_vectors(), dense.index_vectors(), atol=1e-4)
    np.testing.assert_allclose(model.query_vectors(), dense.query_vectors(), atol=1e-6)
    with pytest.raises(InputError, match="GB in an index"):
        fit(wide(X), wide(Y)).index_vectors()


def with_entry(value, index=0):
    rows = wide(X).astype(type(value))
    rows.data[: rows.indptr[2]], rows.indices[0] = value, index
    return rows


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (with_entry(np.nan), "row 1 of sources holds NaN"),
        (with_entry(1e300), "row 1 of sources holds NaN"),
        (with_entry(1e-300), "row 1 of sources is too small"),
        (with_entry(1j), "real numbers"),
        (with_entry(1.0, index=-4), "not a valid sparse matrix"),
        (wide(X[:0]), "one vector a row"),
        (wide(0 * X), "every row of sources is zero"),
        (sparse.csr_array(X), "400 dimensions"),
    ],
)
def test_bad_input(fit, given, message):
    with pytest.raises(InputError, match=message):
        fit(given, wide(Y))


def test_wide_dense_vectors_take_no_memory_for_a_mapping(fit):
    x = np.random.default_rng(0).normal(size=(4, 30_000))
    fit(X, Y)  # compiles
    tracemalloc.start()
    try:
        assert fit(x, x).search(k=1).indices[:, 0].tolist() == [0, 1, 2, 3]
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rows in ("x", X), ("y", Y), ("new", NEW):
        np.save(f"{name}.npy", rows)
        sparse.save_npz(f"{name}.npz", wide(rows).tocoo() if name == "y" else wide(rows))
    (tmp_path / "gold.txt").write_text("".join(f"{i} {i}\n" for i in range(1, 80)))
    return tmp_path


def listed(folder):
    return [entry[:3] for entry in read_lexicon(folder / "lexicon.tsv")]


def test_commands(files, cli):
    for kind in "npy", "npz":
        sides = f"x.{kind}", f"y.{kind}", "--aligned", "--test", "gold.txt"
        more = "--add-targets", f"new.{kind}", "--top-k", 2
        for command in (
            ("translate", *sides, "--top-k", 2, "--out", kind),
            ("search", kind, f"new.{kind}", *more, "--out", f"{kind}-new"),
            ("evaluate", "hubness", f"{kind}/lexicon.tsv", "--target", f"y.{kind}", "--out", "h"),
            (
                "evaluate",
                "lexicon",
                f"{kind}/lexicon.tsv",
                "--test",
                "gold.txt",
                "--target",
                f"y.{kind}",
            ),
            ("diff", f"{kind}/model.h5", "npy/model.h5"),
            ("compare", *sides, "--out", f"{kind}-compared"),
            ("export", kind, "--mutual", "--out", f"{kind}-exported"),
        ):
            outcome = cli(*command)
            assert outcome.code == 0, outcome.err
    for suffix in "", "-new":
        assert listed(files / f"npz{suffix}") == listed(files / f"npy{suffix}")
    reports = [
        json.loads((files / f"{k}-compared/report.json").read_text()) for k in ("npy", "npz")
    ]
    assert reports[0]["samples"] == reports[1]["samples"]
    assert len({(files / f"{k}-exported/dictionary.txt").read_text() for k in ("npy", "npz")}) == 1
    assert cli("lookup", "npz", "5").out.split()[:3] == cli("lookup", "npy", "5").out.split()[:3]
    assert "needs dense" in cli("export", "npz", "--format", "vec", "--out", "vec").err
    for dry in (), ("--dry-run",):
        outcome = cli("translate", "x.npz", "y.npz", "--out", "mapped", *dry)
        assert (outcome.code, "give --aligned" in outcome.err) == (2, True)
    outcome = cli("translate", "x.npz", "y.npz", "--aligned", "--out", "planned", "--dry-run")
    assert (outcome.code, "150 x 130" in outcome.out) == (0, True)


def test_a_file_is_read_by_the_rules_of_other_arrays(files):
    (files / "names.txt").write_text("".join(f"r{i}\n" for i in range(len(X))))
    sparse.save_npz("bad.npz", with_entry(np.inf))
    with pytest.raises(InputError, match="row 1: '1' has NaN"):
        hnn_dist.read_vectors("bad.npz")
    ids, rows = hnn_dist.read_vectors("bad.npz", words="names.txt", max_words=3, skip_bad_rows=True)
    assert ids == ["r0", "r2", "r3"]
    assert (rows != wide(X[[0, 2, 3]])).nnz == 0


def test_only_a_model_with_a_sparse_side_has_the_new_version(fit, tmp_path):
    for version, x in (2, X), (3, sparse.csr_array(X)):
        fit(x, Y, one_to_one=True, file=tmp_path / f"{version}.h5")
        with h5py.File(tmp_path / f"{version}.h5") as file:
            assert file.attrs["format_version"] == version
    with h5py.File(tmp_path / "3.h5", "r+") as file:
        file["sources/indices"][0] = 400
    with pytest.raises(InputError, match="damaged"):
        hnn_dist.load(tmp_path / "3.h5")


@pytest.mark.slow
def test_worker_processes(files, cli, monkeypatch):
    monkeypatch.setattr(cluster_rows, "BLOCK_BYTES", 4096)
    options = "--aligned", "--solver", "sketch", "--top-k", 1, "--threads", 1
    assert cli("translate", "x.npz", "y.npz", *options, "--workers", 2, "--out", "a").code == 0
    assert cli("translate", "x.npy", "y.npy", *options, "--out", "b").code == 0
    assert listed(files / "a") == listed(files / "b")


@pytest.mark.slow
def test_workers_that_see_none_of_the_files(files, monkeypatch):
    monkeypatch.setattr(cluster_rows, "BLOCK_BYTES", 4096)
    options = {"aligned": True, "solver": "sketch", "normalize": "unit"}
    dense = hnn_dist.fit(X, Y, **options)
    with blind_cluster(files, workers=2) as client:
        hnn_dist.fit(files / "x.npz", files / "y.npz", file="m.h5", client=client, **options)
        model = hnn_dist.load("m.h5")
        assert_same(model.search(k=1, client=client), dense.search(k=1))
        assert_same(model.search(wide(NEW), k=1, client=client), dense.search(NEW, k=1))
