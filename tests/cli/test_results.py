"""``lookup``, ``export`` and the methods of ``Model`` under them, against dense float64."""

import csv
import functools
import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import faiss
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import softmax

import hnn_dist
from hnn_dist.cli.entry import run
from hnn_dist.io.tables.dictionary import read_pairs
from hnn_dist.io.tables.lexicon import read_lexicon
from hnn_dist.io.vectors.load import ReadOptions, load_vectors
from hnn_dist.retrieval import search

AWKWARD = ["=1+1", '"', '"so"', "a\tb", "<b>&amp;", "-x", "new york", "größe", "it's", "a,b"]
SOURCES = [*AWKWARD, *(f"source{n}" for n in range(50))]
TARGETS = [*AWKWARD, *(f"target{n}" for n in range(60))]
EPSILON, CSLS_K = 0.2, 4
KINDS = [(method, "cosine") for method in ("nn", "isf", "csls", "hnn")] + [("hnn", "sqeuclidean")]


@pytest.fixture(scope="module")
def translated(tmp_path_factory):
    """Give the folder of a run, with its raw sources and the oracle's matrices."""
    folder = tmp_path_factory.mktemp("results")
    rng = np.random.default_rng(0)
    y = (rng.standard_normal((70, 8)) / 2 + 0.3).astype(np.float32)
    x = y[:60] + rng.standard_normal((60, 8), np.float32) / 4
    np.savez(folder / "x.npz", vectors=x, words=SOURCES)
    np.savez(folder / "y.npz", vectors=y, words=TARGETS)

    @functools.cache
    def translate(method, metric):
        out = folder / f"{method}-{metric}"
        options = f"--aligned --normalize none --method {method} --metric {metric} --balance 1"
        options += f" --epsilon {EPSILON} --csls-k {CSLS_K} --device cpu"
        files = [folder / "x.npz", folder / "y.npz", "--out", out]
        assert run(["translate", *map(str, files), *options.split()]) == 0
        model = hnn_dist.load(out)
        distances = cdist(x, y, metric)
        scores = model.bias - distances
        plan = softmax(scores / EPSILON, axis=1) if method in ("isf", "hnn") else None
        return SimpleNamespace(
            out=out, model=model, x=x, distances=distances, scores=scores, plan=plan
        )

    return lambda method="hnn", metric="cosine": translate(method, metric)


@pytest.fixture
def export(cli, tmp_path):
    def invoke(model, *options):
        outcome = cli("export", model, "--out", tmp_path / "export", *options)
        assert outcome.code == 0, outcome.err
        return tmp_path / "export"

    return invoke


def spreadsheet(folder):
    with (folder / "lexicon.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def dictionary(folder):
    return [pair[:2] for pair in read_pairs(folder / "dictionary.txt")]


@pytest.mark.parametrize("kind", KINDS, ids="-".join)
def test_lookup_gives_the_lexicon_streamed_or_in_memory(translated, kind, monkeypatch):
    monkeypatch.setattr(search, "_CHUNK_BYTES", 8 * 4 * 3)
    run_ = translated(*kind)
    model = hnn_dist.load(run_.out)
    lexicon = list(read_lexicon(run_.out / "lexicon.tsv"))
    for row in (3, 0, 59):
        asked = SOURCES[row].upper()
        words, scores, chances = zip(*model.lookup("source1", asked)[asked], strict=True)
        best = np.argsort(-run_.scores[row])[:10]
        assert list(words) == [TARGETS[j] for j in best]
        assert list(words) == [entry.target for entry in lexicon if entry.source == SOURCES[row]]
        np.testing.assert_allclose(scores, run_.scores[row, best], atol=1e-5)
        if run_.plan is None:
            assert set(chances) == {None}
        else:
            np.testing.assert_allclose(chances, run_.plan[row, best], rtol=1e-4)


def test_the_command_answers_known_words_and_suggests_for_others(translated, cli):
    run_ = translated()
    outcome = cli("lookup", run_.out, "--top-k", 1000, "--", "a\tb", "grösse", "-x", '"')
    header, *lines = csv.reader(outcome.out.splitlines()[-211:], delimiter="\t")
    assert header == ["source", "rank", "target", "score", "probability"]
    assert [line[0] for line in lines[::70]] == ["a\tb", "-x", '"']
    assert [line[2] for line in lines[:70]] == [TARGETS[j] for j in np.argsort(-run_.scores[3])]
    assert outcome.code == 2 and "did you mean 'größe'" in outcome.err


@pytest.mark.slow
def test_lookup_loads_no_cluster_and_no_compiler(translated):
    script = (
        "import sys; from hnn_dist.cli.entry import run; "
        f"assert run(['lookup', {str(translated().out)!r}, 'source1']) == 0; "
        "assert not {'numba', 'dask', 'distributed', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


@pytest.mark.parametrize("kind", KINDS, ids="-".join)
def test_faiss_ranks_the_export_as_the_model_does(translated, export, kind):
    run_ = translated(*kind)
    folder = export(run_.out)
    queries, targets = np.load(folder / "queries.npy"), np.load(folder / "index.npy")
    assert (queries.shape, targets.shape, targets.dtype) == ((60, 9), (70, 9), np.float32)
    index = faiss.IndexFlatIP(9)
    index.add(targets)
    np.testing.assert_array_equal(index.search(queries, 5)[1], np.argsort(-run_.scores)[:, :5])
    assert np.ptp(queries @ targets.T - run_.scores, axis=1).max() < 1e-4

    np.testing.assert_allclose(run_.model.index_vectors(), targets, atol=1e-6)
    new = run_.x[::-1] + 0.1
    found = index.search(run_.model.query_vectors(new), 5)[1]
    np.testing.assert_array_equal(found, run_.model.search(new, k=5).indices)


@pytest.mark.parametrize("kind", KINDS, ids="-".join)
def test_mutual_pairs_are_best_in_both_directions(translated, export, kind):
    run_ = translated(*kind)
    backward = run_.scores if run_.plan is None else run_.plan
    if kind[0] == "csls":
        backward = backward + np.sort(run_.distances)[:, :CSLS_K].mean(axis=1, keepdims=True) / 2
    best = enumerate(run_.scores.argmax(axis=1))
    expected = [[i, j] for i, j in best if backward[:, j].argmax() == i]
    assert 10 < len(expected) < 60
    assert run_.model.mutual_pairs().tolist() == expected
    named = [(SOURCES[i], TARGETS[j]) for i, j in expected]
    assert dictionary(export(run_.out, "--mutual", "--top-k", 3)) == named


def test_mutual_pairs_are_the_same_on_a_cluster(translated):
    model = translated("csls", "cosine").model
    np.testing.assert_array_equal(model.mutual_pairs(device="cpu"), model.mutual_pairs())


def test_an_approximate_model_finds_its_mutual_pairs():
    rng = np.random.default_rng(0)
    y = rng.standard_normal((300, 16))
    options = {"method": "isf", "approximate": True, "device": "cpu"}
    model = hnn_dist.fit(y + rng.standard_normal(y.shape) / 10, y, **options)
    pairs = model.mutual_pairs(device="cpu")
    assert len(pairs) > 290 and (pairs[:, 0] == pairs[:, 1]).all()


@pytest.mark.parametrize("name", ["", "model.h5"])
def test_the_probability_filter_on_a_lexicon_or_a_bare_model(translated, export, name):
    run_ = translated()
    folder = export(run_.out / name, "--min-probability", 0.1, "--top-k", 10)
    expected = {(SOURCES[i], TARGETS[j]) for i, j in np.argwhere(run_.plan >= 0.1)}
    assert set(dictionary(folder)) == expected
    chances = sorted(float(row["probability"]) for row in spreadsheet(folder))
    np.testing.assert_allclose(chances, np.sort(run_.plan[run_.plan >= 0.1]), rtol=1e-4)


def test_words_survive_every_format_as_text(translated, export):
    run_ = translated()
    folder = export(run_.out, *(f"--format={name}" for name in ("index", "muse", "csv", "vec")))
    assert [source for source, _ in dictionary(folder)] == SOURCES
    assert (folder / "target_words.txt").read_text("utf-8").split("\n") == [*TARGETS, ""]
    guarded = {"=1+1": "'=1+1", "-x": "'-x"}
    assert [row["source"] for row in spreadsheet(folder)] == [guarded.get(w, w) for w in SOURCES]
    source, target = (
        load_vectors(folder / name, ReadOptions()) for name in ("source.vec", "target.vec")
    )
    for side, words in ((source, SOURCES), (target, TARGETS)):
        assert side.words == [word.replace(" ", "_") for word in words]
    distances = cdist(source.rows[:], target.rows[:], "cosine")
    np.testing.assert_allclose(distances, run_.distances, atol=1e-5)


def test_a_plain_dictionary_is_in_muses_form_and_line_breaks_are_counted(export, tmp_path):
    words = {"source_words": ["a", '"'], "target_words": ["x", "=y", "two\nlines"]}
    model = hnn_dist.fit(np.eye(3)[:2], np.eye(3), method="nn", normalize="none", **words)
    model.save(tmp_path / "deep" / "model")
    folder = export(tmp_path / "deep" / "model")
    assert (folder / "dictionary.txt").read_bytes() == b'a x\n" =y\n'
    assert (folder / "target_words.txt").read_bytes() == b"x\n=y\ntwo lines\n"
    assert "line breaks" in str(json.loads((folder / "report.json").read_text())["warnings"])


def test_a_short_lexicon_is_searched_deeper_unless_it_was_edited(translated, cli, export, tmp_path):
    folder = shutil.copytree(translated().out, tmp_path / "copy")
    assert len(dictionary(export(folder, "--top-k", 11))) == 11 * len(SOURCES)
    lines = (folder / "lexicon.tsv").read_bytes().splitlines(True)
    (folder / "lexicon.tsv").write_bytes(b"".join(lines[:1] + lines[11:]))
    outcome = cli("export", folder, "--out", tmp_path / "deeper", "--top-k", 11)
    assert outcome.code == 2 and "lists only 10 translations" in outcome.err


@pytest.mark.parametrize("lost", [0.3, 1, 10, 600], ids=["digits", "a rank", "a word", "all"])
def test_a_lexicon_that_was_cut_short_is_refused(translated, cli, tmp_path, lost):
    lexicon = shutil.copytree(translated().out, tmp_path / "copy") / "lexicon.tsv"
    whole = lexicon.read_bytes()
    lexicon.write_bytes(whole[:-3] if lost < 1 else b"".join(whole.splitlines(True)[:-lost]))
    outcome = cli("export", lexicon.parent, "--out", tmp_path / "out", "--top-k", 10)
    assert outcome.code == 2 and "cut short" in outcome.err


def test_an_edited_lexicon_is_exported_even_without_its_report(translated, export, tmp_path):
    folder = shutil.copytree(translated().out, tmp_path / "copy")
    (folder / "report.json").unlink()
    lines = (folder / "lexicon.tsv").read_bytes().splitlines(True)
    (folder / "lexicon.tsv").write_bytes(b"".join(lines[:1] + lines[11:]))
    assert [source for source, _ in dictionary(export(folder))] == SOURCES[1:]


def test_a_lexicon_of_chosen_words_is_whole_until_it_is_cut(translated, cli, export, tmp_path):
    inputs, folder = translated().out.parent, tmp_path / "some"
    (tmp_path / "words").write_text("\n".join(SOURCES[:9:-1]))
    options = "--aligned", "--method", "nn", "--words", tmp_path / "words", "--out", folder
    assert cli("translate", inputs / "x.npz", inputs / "y.npz", *options).code == 0
    assert [source for source, _ in dictionary(export(folder))] == SOURCES[:9:-1]
    lines = (folder / "lexicon.tsv").read_bytes().splitlines(True)
    (folder / "lexicon.tsv").write_bytes(b"".join(lines[:-10]))
    assert "cut short" in cli("export", folder, "--out", tmp_path / "out").err


def test_bad_requests_change_nothing(translated, cli, tmp_path):
    out = translated("nn", "cosine").out
    report = (out / "report.json").read_bytes()
    for message, arguments in {
        "no probabilities": (out, "--out", tmp_path, "--min-probability", 0.5),
        "add --format muse": (out, "--out", tmp_path, "--mutual", "--format", "vec"),
        "holds the results of translate": (out, "--out", out),
        "holds no model.h5": (tmp_path, "--out", tmp_path),
        "not written by hnn-dist": (out / "lexicon.tsv", "--out", tmp_path),
    }.items():
        outcome = cli("export", *arguments)
        assert outcome.code == 2 and message in outcome.err
    assert not list(tmp_path.iterdir()) and (out / "report.json").read_bytes() == report


def test_a_model_whose_file_is_replaced_refuses_to_answer(translated, tmp_path):
    translated().model.save(tmp_path)
    model = hnn_dist.load(tmp_path)
    model.save(tmp_path)
    assert model.lookup("source1") == hnn_dist.load(translated().out).lookup("source1")
    translated("nn", "cosine").model.save(tmp_path)
    with pytest.raises(hnn_dist.InputError, match="load it again"):
        model.lookup("source1")
