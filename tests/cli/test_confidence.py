"""Confidences, reranking, and sources with no match."""

import json
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

import hnn_dist
from hnn_dist import InputError
from hnn_dist.cli.entry import run
from hnn_dist.io.tables.dictionary import read_pairs
from hnn_dist.io.tables.lexicon import read_lexicon
from hnn_dist.retrieval import stages
from tests.languages import languages

COUNT, SEED = 2400, 1200
DATA = languages(COUNT, 16, noise=0.42)
RNG = np.random.default_rng(0)
SOURCES = ["".join(RNG.choice(list("abcdefghiklmnoprstu"), 7)) for _ in range(COUNT)]
# Every other translation is a cognate, and one in five has no vector.
MEANINGS = [word[:5] + "éz" if i % 2 else word[::-1] for i, word in enumerate(SOURCES)]
TRUTH = dict(zip(SOURCES, MEANINGS, strict=True))
KEPT = np.flatnonzero(np.arange(COUNT) % 5)
KEPT = KEPT[np.argsort(DATA.truth[KEPT])]
TARGETS, Y = [MEANINGS[i] for i in KEPT], DATA.y[DATA.truth[KEPT]]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("confidence")
    np.savez(folder / "x.npz", vectors=DATA.x, words=SOURCES)
    np.savez(folder / "y.npz", vectors=Y, words=TARGETS)
    lines = [f"{a} {b}\n" for a, b in TRUTH.items()]
    (folder / "seed.txt").write_text("".join(lines[:SEED]), "utf-8")
    (folder / "test.txt").write_text("".join(lines[SEED:]), "utf-8")

    def translate(out, *more):
        files = folder / "x.npz", folder / "y.npz", "--out", folder / out
        files += "--train", folder / "seed.txt", "--test", folder / "test.txt"
        usual = "--mapping", "procrustes", "--top-k", "3", "--device", "cpu"
        assert run(["translate", *map(str, files), *usual, *more]) == 0
        report = json.loads((folder / out / "report.json").read_text())
        rows = list(read_lexicon(folder / out / "lexicon.tsv"))
        return SimpleNamespace(path=folder / out, report=report, rows=rows)

    names = "confidence", "rerank"
    return SimpleNamespace(plain=translate("plain"), **{n: translate(n, f"--{n}") for n in names})


@pytest.fixture
def fit(runtime):
    return lambda *sides, **options: hnn_dist.fit(*sides, client=runtime.client, **options)


@pytest.mark.slow
def test_confidence_adds_two_columns_and_changes_nothing_else(runs):
    assert [row[:5] for row in runs.confidence.rows] == [row[:5] for row in runs.plain.rows]
    header = (runs.confidence.path / "lexicon.tsv").read_text("utf-8").split("\n")[0]
    assert header.split()[-3:] == ["probability", "distance", "confidence"]
    assert runs.plain.rows[0].confidence is runs.plain.report["judge"] is None


@pytest.mark.slow
@pytest.mark.parametrize("name", ["confidence", "rerank"])
def test_confidences_are_calibrated_with_words_that_have_no_answer(runs, name):
    result, tested = getattr(runs, name), set(SOURCES[SEED:])
    for rank in (1, 2):
        rows = [row for row in result.rows if row.rank == rank and row.source in tested]
        right = np.mean([TRUTH[row.source] == row.target for row in rows])
        assert np.mean([row.confidence for row in rows]) == pytest.approx(right, abs=0.05)
    known = result.report["calibration"]["known"]
    assert known["words"] == COUNT - SEED
    assert known["error"] < 0.07
    page = (result.path / "report.html").read_text("utf-8")
    assert all(title in page for title in ("Calibration", "against coverage", "Worth a look"))


@pytest.mark.slow
def test_an_interrupted_run_keeps_what_it_has_learnt(runs, cli, tmp_path, monkeypatch):
    command = "run", runs.rerank.path / "config.yaml", "--out", tmp_path
    with monkeypatch.context() as patch:
        patch.setattr(stages, "solve", Mock(side_effect=KeyboardInterrupt))
        assert cli(*command).code != 0
    outcome = cli(*command)
    assert "learning confidences" not in outcome.err
    assert list(read_lexicon(tmp_path / "lexicon.tsv")) == runs.rerank.rows


@pytest.mark.slow
def test_spelling_puts_right_answers_first(runs):
    assert runs.rerank.report["judge"]["reranked"]
    assert runs.rerank.report["precision"]["1"] > runs.plain.report["precision"]["1"] + 5
    assert runs.rerank.report["precision"]["10"] == runs.plain.report["precision"]["10"]


@pytest.mark.slow
def test_lookup_and_search_agree_with_the_lexicon_at_any_depth(runs):
    model, rows = hnn_dist.load(runs.rerank.path), runs.rerank.rows[-150:]
    for k in (3, 25):
        found = [t for each in model.lookup(*SOURCES[-50:], k=k).values() for t in each[:3]]
        assert [t.word for t in found] == [row.target for row in rows]
        np.testing.assert_allclose([t.confidence for t in found], [r[-1] for r in rows], atol=2e-3)
    again = model.search(DATA.x[-50:], words=SOURCES[-50:], k=3)
    assert [TARGETS[j] for j in again.indices.ravel()] == [row.target for row in rows]


@pytest.mark.slow
def test_bare_queries_and_new_targets_get_confidences(runs, tmp_path):
    model = hnn_dist.load(runs.rerank.path)
    found = model.search(DATA.x[SEED:], k=1)
    right = np.array(TARGETS)[found.indices[:, 0]] == MEANINGS[SEED:]
    assert found.confidences.mean() == pytest.approx(right.mean(), abs=0.05)
    new = np.arange(SEED, COUNT, 5)
    model.with_targets(DATA.y[DATA.truth[new]], [MEANINGS[i] for i in new]).save(tmp_path)
    found = hnn_dist.load(tmp_path).lookup(*(SOURCES[i] for i in new), k=1)
    assert np.mean([TRUTH[word] == best.word for word, (best,) in found.items()]) > 0.7


@pytest.mark.slow
def test_an_export_has_the_precision_that_was_asked_for(runs, cli, tmp_path):
    sizes = []
    for wanted in (0.85, 0.95):
        outcome = cli("export", runs.rerank.path, "--min-precision", wanted, "--out", tmp_path)
        assert outcome.code == 0 and not (tmp_path / "index.npy").exists()
        tested = set(SOURCES[SEED:])
        pairs = [p for p in read_pairs(tmp_path / "dictionary.txt") if p.source in tested]
        right = np.mean([TRUTH[pair.source] == pair.target for pair in pairs])
        # The allowance for 300 held-out words is about 0.05, and it errs on the safe side.
        assert wanted <= right < wanted + 0.1
        sizes.append(len(pairs))
    assert sizes[0] > sizes[1] > 300
    outcome = cli("export", runs.plain.path, "--min-precision", 0.9, "--out", tmp_path)
    assert (outcome.code, "fit again with --confidence" in outcome.err) == (2, True)


@pytest.mark.parametrize("stray", [[], [(SOURCES[0], "unheard")]])
def test_a_seed_cut_to_the_vectors_still_gives_the_precision(fit, stray):
    kept = [row for row in range(COUNT) if row % 5 > 1]
    targets = [MEANINGS[row] for row in kept]
    names = {"source_words": SOURCES, "target_words": targets}
    pairs = [(SOURCES[row], MEANINGS[row]) for i, row in enumerate(kept) if i % 5 < 3]
    model = fit(DATA.x, DATA.y[DATA.truth[kept]], **names, pairs=pairs + stray, confidence=True)
    new = [p for p in model.dictionary(min_precision=0.8) if (p.source, p.target) not in pairs]
    assert len(new) > 100
    assert np.mean([TRUTH[pair.source] == pair.target for pair in new]) > 0.77


@pytest.mark.parametrize(("seed", "learns"), [(40, False), (400, True)])
def test_a_small_seed_promises_no_precision(fit, recwarn, seed, learns):
    pairs = DATA.pairs(slice(seed))
    model = fit(DATA.x, DATA.y, pairs=pairs, mapping="procrustes", rerank=True)
    assert (
        "not calibrated, and nothing is reranked" in str([each.message for each in recwarn])
    ) != learns
    with pytest.raises(InputError, match="seed is too small"):
        model.dictionary(min_precision=0.9)


def test_an_order_that_cannot_be_bettered_is_kept(fit):
    data = languages(600, noise=0.05)
    models = [
        fit(data.x, data.y, pairs=data.pairs(slice(400)), mapping="procrustes", rerank=each)
        for each in (False, True)
    ]
    np.testing.assert_array_equal(*(model.search().indices for model in models))


@pytest.mark.parametrize("method", ["nn", "csls"])
def test_methods_with_no_plan_have_confidences_too(fit, method):
    pairs = DATA.pairs(slice(SEED))
    model = fit(DATA.x, DATA.y, pairs=pairs, mapping="procrustes", method=method, confidence=True)
    found = model.search(k=1)
    right = found.indices[SEED:, 0] == DATA.truth[SEED:]
    assert found.confidences[SEED:].mean() == pytest.approx(right.mean(), abs=0.05)


def catalogues(paired, count=900):
    """Two sides of which only the first ``paired`` rows have a partner."""
    rng = np.random.default_rng(1)
    x, y = rng.standard_normal((2, count, 48), np.float32)
    y[:paired] = x[:paired] + 0.9 * y[:paired]
    return x, y


def f1(found, paired, start=0):
    first = found.indices[start:, 0]
    right = (first == found.rows[start:])[: paired - start].sum()
    return 200 * right / ((first >= 0).sum() + paired - start)


@pytest.mark.parametrize("paired", [450, 90])
@pytest.mark.parametrize(
    "options",
    [{}, pytest.param({"approximate": True}, marks=pytest.mark.slow), {"one_to_one": True}],
    ids=str,
)
def test_partnerless_sources_get_no_row_with_no_labels(fit, paired, options):
    assert f1(fit(*catalogues(paired), no_match=True, **options).search(k=1), paired) > 93


@pytest.mark.slow
def test_a_dictionary_with_unanswered_words_gives_the_threshold(runs):
    folder = runs.plain.path.parent
    files = folder / "x.npz", folder / "y.npz"
    model = hnn_dist.fit(*files, pairs=folder / "seed.txt", mapping="procrustes", no_match=True)
    assert model.report["no_match"]["threshold_from"] == "seed"
    matched = model.search(k=1).indices[:, 0] >= 0
    assert matched[::5].mean() < matched[1::5].mean() - 0.1
    assert 0.2 < np.mean(model.reversed().search(k=1).indices >= 0) < 1


@pytest.mark.parametrize("method", ["hnn", "isf", "csls", "nn"])
def test_nothing_beyond_a_stated_distance_is_listed(fit, method):
    found = fit(*catalogues(300), no_match=0.42, method=method).search()
    assert found.distances[found.indices >= 0].max() <= 0.42
    assert f1(found, 300) > 95


def test_a_model_with_a_threshold_is_turned_round_and_extended(fit):
    x, y = catalogues(300)
    model = fit(x, y, no_match=True, tol=1e-5)
    forward, backward = model.search(k=1), model.reversed().search(k=1)
    assert f1(backward, 300) > 93
    both = (forward.indices == backward.indices)[:, 0] & (forward.indices[:, 0] >= 0)
    np.testing.assert_allclose(backward.confidences[both], forward.confidences[both], atol=1e-3)
    new = x[[700]] + 0.9 * x[[0]]
    assert model.with_targets(new).lookup(700)[700][0].word == "900"


@pytest.mark.parametrize(("value", "origin"), [([], "data"), ([0.42], "user"), ([0.001], "user")])
def test_the_command_says_where_the_threshold_is_from(cli, tmp_path, value, origin):
    for name, side in zip("xy", catalogues(100, 300), strict=True):
        np.save(tmp_path / name, side)
    (tmp_path / "pins.txt").write_text("299 0\n")
    files = tmp_path / "x.npy", tmp_path / "y.npy", "--pin", tmp_path / "pins.txt"
    outcome = cli("translate", *files, "--aligned", "--out", tmp_path / "m", "--no-match", *value)
    assert outcome.code == 0, outcome.err
    report = json.loads((tmp_path / "m" / "report.json").read_text())
    assert report["no_match"]["threshold_from"] == origin
    assert not (report["calibration"]["expected"] or (report["judge"] or {}).get("held_out"))
    sources = {row.source for row in read_lexicon(tmp_path / "m" / "lexicon.tsv")}
    assert "299" in sources
    assert len(sources) == report["lexicon"]["sources"] < 120
    assert cli("export", tmp_path / "m", "--out", tmp_path / "e").out.startswith(f"{len(sources)} ")
    assert cli("lookup", tmp_path / "m", "299").out.split("\n")[0].endswith("distance\tconfidence")
