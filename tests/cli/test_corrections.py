"""Pins, rejections, one-to-one matching, and the reuse of a model."""

import json
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.special import logsumexp, softmax

import hnn_dist
from hnn_dist.cli.entry import run
from hnn_dist.io.tables.dictionary import read_pairs
from hnn_dist.io.tables.lexicon import read_lexicon
from tests import oracles
from tests.languages import languages

M, N, EPSILON = 60, 70, 0.1
SOURCES, TARGETS = [f"s{i}" for i in range(M)], [f"t{j}" for j in range(N)]
NAMES = {"source_words": SOURCES, "target_words": TARGETS}
RNG = np.random.default_rng(0)
Y = (RNG.standard_normal((N, 8)) + 0.5).astype(np.float32)
X = Y[:M] + RNG.standard_normal((M, 8), np.float32) / 2
D = oracles.distances(X, Y)


@pytest.fixture
def fit(runtime):
    def call(x=X, y=Y, **options):
        usual = {"epsilon": EPSILON, "balance": 1, "csls_k": 4, "client": runtime.client}
        return hnn_dist.fit(x, y, **usual | options)

    return call


def lists(path):
    found = {}
    for entry in read_lexicon(path):
        found.setdefault(entry.source, []).append(entry.target)
        assert entry.rank == len(found[entry.source])
    return found


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A plain run, and one in which s0 has four far pins and s1 loses its best twelve."""
    folder = tmp_path_factory.mktemp("corrections")
    np.savez(folder / "x.npz", vectors=X, words=SOURCES)
    np.savez(folder / "y.npz", vectors=Y, words=TARGETS)

    def translate(out, *more):
        files = [folder / "x.npz", folder / "y.npz", "--out", folder / out, *more]
        options = f"--aligned --balance 1 --epsilon {EPSILON} --top-k 3 --device cpu".split()
        assert run(["translate", *map(str, files), *options]) == 0
        return folder / out

    plain = translate("plain")
    order = np.argsort(D - hnn_dist.load(plain).bias, axis=1)
    pins = [TARGETS[j] for j in (order[0, -1], order[0, 1], order[0, -2], order[0, -3])]
    rejects = [TARGETS[j] for j in order[1, :12]]
    (folder / "pins.txt").write_text("".join(f"s0 {word}\n" for word in pins))
    (folder / "rejects.txt").write_text("".join(f"s1 {word}\n" for word in rejects))
    more = "--pin", folder / "pins.txt", "--reject", folder / "rejects.txt"
    left = [TARGETS[j] for j in order[1, 12:15]]
    return SimpleNamespace(
        folder=folder, plain=plain, corrected=translate("corrected", *more), pins=pins, left=left
    )


def test_corrections_hold_in_the_lexicon_with_their_true_figures(runs):
    plain, corrected = (lists(each / "lexicon.tsv") for each in (runs.plain, runs.corrected))
    assert corrected == plain | {"s0": runs.pins, "s1": runs.left}
    scores = hnn_dist.load(runs.corrected).bias - D
    plan = softmax(scores / EPSILON, axis=1)
    for entry in read_lexicon(runs.corrected / "lexicon.tsv"):
        place = SOURCES.index(entry.source), TARGETS.index(entry.target)
        assert entry.score == pytest.approx(scores[place], abs=1e-5)
        assert entry.probability == pytest.approx(plan[place], rel=1e-3)


def test_corrections_hold_in_look_ups_and_searches(runs, runtime):
    model = hnn_dist.load(runs.corrected)
    found = model.lookup("s0", "s1", k=1)
    assert [[each.word for each in found[word]] for word in found] == [runs.pins, runs.left[:1]]
    for matches in (
        model.search(k=3),
        model.search(k=3, client=runtime.client),
        model.search(X[:2], k=3, words=["s0", "s1"]),
    ):
        assert np.take(TARGETS, matches.indices[:2]).tolist() == [runs.pins[:3], runs.left]
    nameless = model.search(X[:2], k=3).indices
    assert (nameless == hnn_dist.load(runs.plain).search(k=3).indices[:2]).all()


@pytest.mark.parametrize("name", ["", "model.h5"])
def test_no_filter_of_an_export_drops_a_pin(runs, cli, tmp_path, name):
    options = ["--format", "muse", "--mutual", "--min-probability", "0.3"]
    assert cli("export", runs.corrected / name, "--out", tmp_path, *options).code == 0
    pairs = [pair[:2] for pair in read_pairs(tmp_path / "dictionary.txt")]
    assert [target for source, target in pairs if source == "s0"] == runs.pins
    chosen = hnn_dist.load(runs.corrected).dictionary(mutual=True, min_probability=0.3)
    assert pairs == [(entry.source, entry.target) for entry in chosen]


def test_the_default_export_has_an_index_that_keeps_the_corrections(runs, cli, tmp_path):
    import faiss

    assert cli("export", runs.corrected, "--out", tmp_path).code == 0
    targets, queries = (np.load(tmp_path / name) for name in ("index.npy", "queries.npy"))
    index, model = faiss.IndexFlatIP(targets.shape[1]), hnn_dist.load(runs.corrected)
    index.add(targets)
    found = index.search(queries, N - 12)[1]
    assert np.take(TARGETS, found[0, :4]).tolist() == runs.pins
    assert np.take(TARGETS, found[1, :3]).tolist() == runs.left
    assert (found[:, :20] == model.search(k=20).indices).all()
    assert (model.index_vectors() == targets).all() and (model.query_vectors() == queries).all()
    for words in None, ["s0", "new"]:
        found = index.search(model.query_vectors(X[:2], words=words), 5)[1]
        assert (found == model.search(X[:2], k=5, words=words).indices).all()


@pytest.mark.parametrize("rule", ["one_to_one", "no_match", "pin"])
def test_no_index_is_written_that_would_rank_otherwise(rule, fit, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("hnn_dist.retrieval.export.MOST_CORRECTED", 1)
    value = {"one_to_one": True, "no_match": 0.5, "pin": [("s0", "t5"), ("s1", "t6")]}[rule]
    model = fit(**NAMES, **{rule: value})
    model.save(tmp_path)
    assert cli("export", tmp_path, "--out", tmp_path / "usual").code == 0
    written = {path.name for path in (tmp_path / "usual").iterdir()}
    assert "dictionary.txt" in written and "index.npy" not in written
    outcome = cli("export", tmp_path, "--out", tmp_path / "asked", "--format", "index")
    assert outcome.code == 2 and "no index ranks as this model does" in outcome.err
    with pytest.raises(hnn_dist.InputError, match="no index"):
        model.index_vectors()


def test_only_a_model_with_rules_has_the_new_format_version(runs):
    for folder, version in (runs.plain, 1), (runs.corrected, 2):
        with h5py.File(folder / "model.h5") as file:
            assert file.attrs["format_version"] == version


def test_diff_lists_what_changed(runs, cli):
    plain = lists(runs.plain / "lexicon.tsv")
    assert cli("diff", runs.plain, runs.corrected).out.splitlines() == [
        "source\tchange\tbefore\tafter",
        f"s0\tchanged\t{plain['s0'][0]}\t{runs.pins[0]}",
        f"s1\tchanged\t{plain['s1'][0]}\t{runs.left[0]}",
    ]
    assert hnn_dist.diff(runs.plain / "lexicon.tsv", runs.plain / "model.h5", k=3) == []


def test_contradictions_are_refused(fit):
    with pytest.raises(hnn_dist.InputError, match="'s1 t2' is both pinned and rejected"):
        fit(pin=[("s1", "t2")], reject=[(1, 2)], **NAMES)
    with pytest.raises(hnn_dist.InputError, match="'s1' and 's3' are both pinned to 't2'"):
        fit(pin=[(1, 2), (3, 2)], one_to_one=True, **NAMES)


def test_corrections_inform_the_mapping(fit):
    pair = languages(300, 8, noise=0.05)
    right, wrong = pair.pairs(slice(200)), pair.pairs(slice(200, 300)) % [300, 7]
    usual = {"x": pair.x, "y": pair.y, "mapping": "procrustes", "method": "nn"}
    clean = fit(pairs=right, **usual).query_vectors()
    assert np.allclose(fit(pin=right, **usual).query_vectors()[:, :9], clean)
    mixed = np.vstack([right, wrong])
    assert np.allclose(fit(pairs=mixed, reject=wrong, **usual).query_vectors()[:, :9], clean)
    assert not np.allclose(fit(pairs=mixed, **usual).query_vectors(), clean, atol=1e-2)


@pytest.mark.parametrize("method", ["nn", "hnn"])
@pytest.mark.parametrize("targets", [40, M, N])
def test_one_to_one_is_near_the_best_assignment(fit, method, targets):
    model = fit(y=Y[:targets], method=method, one_to_one=True)
    first = model.search(k=2).indices[:, 0]
    (rows,) = np.nonzero(first >= 0)
    assert len(rows) == len(set(first[rows])) == min(M, targets)
    if targets >= M:
        costs = D[:, :targets] - model.bias
        assert np.mean(first == linear_sum_assignment(costs)[1]) > 0.9
    else:
        assert model.lookup(int(first.argmin())) == {first.argmin(): []}


def test_one_to_one_serves_sources_that_all_want_the_same_few(fit):
    x = np.ones((M, 8), np.float32) + RNG.standard_normal((M, 8), np.float32) / 100
    model = fit(x, method="nn", one_to_one=True, pin=[(0, 5), (0, 6), (1, 5)], reject=[(2, 7)])
    found = model.search(k=N).indices
    assert len(set(found[:, 0]) - {-1}) == M
    assert found[0, :2].tolist() == [6, 5] and found[1, 0] == 5 and 7 not in found[2]


@pytest.mark.parametrize("method", ["nn", "isf", "csls", "hnn"])
def test_the_reverse_direction(fit, method):
    model = fit(method=method, **NAMES)
    back = model.reversed()
    expected = -EPSILON * logsumexp((model.bias - D) / EPSILON, axis=1)
    if method in ("nn", "csls"):
        expected = oracles.bias(D.T, method, EPSILON, k=4)
    assert np.allclose(oracles.centred(back.bias), oracles.centred(expected), atol=1e-4)
    assert (back.search(Y, k=1).indices[:, 0] == (expected - D.T).argmax(axis=1)).all()
    assert list(back.source_words) == TARGETS


@pytest.mark.parametrize(
    "options",
    [{"method": name} for name in ("nn", "isf", "csls", "hnn")]
    + [{"balance": 0.6}, {"balance": 0.8, "source_weights": np.arange(1.0, M + 1)}],
)
def test_a_copy_of_a_target_gets_that_targets_bias(fit, options):
    model = fit(tol=1e-5, **options)
    more = model.with_targets(Y[:5])
    assert np.array_equal(more.bias[:N], model.bias) and more.target_words[N] == str(N)
    assert np.allclose(more.bias[N:], model.bias[:5], atol=1e-4)


def test_search_gives_the_lexicon_again(runs, cli, tmp_path):
    given = runs.corrected, runs.folder / "x.npz", "--top-k", 3, "--out", tmp_path
    assert cli("search", *given).code == 0
    assert lists(tmp_path / "lexicon.tsv") == lists(runs.corrected / "lexicon.tsv")


def test_search_turns_a_model_round_and_adds_targets(runs, cli, tmp_path):
    np.savez(tmp_path / "more.npz", vectors=[X[0], -Y[3]], words=["s0", "new"])
    np.save(tmp_path / "query.npy", -Y[3:4])
    options = "--reverse", "--add-targets", tmp_path / "more.npz", "--out", tmp_path / "out"
    outcome = cli("search", runs.corrected, tmp_path / "query.npy", *options)
    assert outcome.code == 0 and "has already" in outcome.err
    assert lists(tmp_path / "out/lexicon.tsv")["0"][0] == "new"
    back = hnn_dist.load(tmp_path / "out")
    assert list(back.target_words) == [*SOURCES, "new"]
    assert back.lookup(runs.pins[0], k=1)[runs.pins[0]][0].word == "s0"
    assert json.loads((tmp_path / "out/report.json").read_text())["targets"] == M + 1


def test_search_refuses_vectors_of_another_kind(runs, cli, tmp_path):
    np.save(tmp_path / "wide.npy", np.eye(9))
    outcome = cli("search", runs.plain, tmp_path / "wide.npy", "--out", tmp_path / "out")
    assert outcome.code == 2 and "wide.npy has 9 dimensions, and the model takes 8" in outcome.err
