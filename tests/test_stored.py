"""Files that earlier releases wrote. Add a folder for a new format version; never rewrite one.

``stored/1`` is of 1.0.0. ``stored/2`` is of 1.2.0: small inputs, an output folder for each kind of
model, and in ``answers.npz`` what that release's models answered for ``new.vec``.
``stored/3`` is of 2.0.0: a model of sparse vectors, its raw sources, and its lexicon; and
``margins.h5``, a model of ``--no-match`` in which the first 20 of 40 rows are partners.
"""

import json
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pyarrow.parquet
import pytest

import hnn_dist
from hnn_dist.io.tables.lexicon import read_lexicon

STORED = Path(__file__).with_name("stored")
MODELS = ["plain", "corrected", "reranked", "unmatched", "csls"]
SPACES = ["embedded", "aligned", "folded"]


@pytest.fixture
def stored():
    return STORED / "1"


@pytest.fixture
def results(tmp_path, monkeypatch):
    """The files of ``stored/2`` as the working folder, to which their records then point."""
    shutil.unpack_archive(STORED / "2" / "results.tar.xz", tmp_path, filter="data")
    for record in (*tmp_path.glob("*/config.yaml"), *tmp_path.glob("*/report.json")):
        before = record.stat()
        record.write_text(record.read_text().replace("/data/example", str(tmp_path)))
        os.utime(record, ns=(before.st_atime_ns, before.st_mtime_ns))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def listed(folder):
    """Return the source, target and score of each line of a folder's lexicon."""
    if (folder / "lexicon.parquet").exists():
        table = pyarrow.parquet.read_table(folder / "lexicon.parquet").to_pydict()
        return list(zip(table["source"], table["target"], table["score"], strict=True))
    return [(e.source, e.target, e.score) for e in read_lexicon(folder / "lexicon.tsv")]


def first_choices(path):
    return {entry.source: entry.target for entry in read_lexicon(path)}


def test_a_retrieval_model_gives_the_lexicon_that_was_written_with_it(stored):
    model = hnn_dist.load(stored / "model.h5")
    found = [f"t{row}" for row in model.search(k=1).indices[:, 0]]
    assert found == list(first_choices(stored / "lexicon.tsv").values())


def test_a_sparse_model_gives_the_lexicon_that_was_written_with_it():
    model = hnn_dist.load(STORED / "3/model.h5")
    _, sources = hnn_dist.read_vectors(STORED / "3/x.npz")
    _, targets, scores = zip(*listed(STORED / "3"), strict=True)
    for found in model.search(k=1), model.search(sources, k=1):
        assert found.indices[:, 0].tolist() == [-1, *map(int, targets)]
        np.testing.assert_allclose(found.scores[1:, 0], scores, atol=1e-5)


def test_a_model_with_margins_keeps_its_threshold():
    model = hnn_dist.load(STORED / "3/margins.h5")
    for each in model, model.reversed():
        first = each.search(k=1).indices[:, 0]
        assert first[:20].tolist() == [*range(20)]
        assert (first[20:] >= 0).sum() == 1


def test_stores_give_the_lexicon_that_they_gave_then(stored, cli, tmp_path):
    stores = stored / "source.h5", stored / "target.h5"
    settings = "--aligned", "--epsilon", 0.1, "--balance", 1, "--top-k", 1
    assert cli("translate", *stores, *settings, "--out", tmp_path).code == 0
    assert first_choices(tmp_path / "lexicon.tsv") == first_choices(stored / "lexicon.tsv")


def test_an_embedding_opens_with_the_report_and_the_pairs_beside_it(stored, tmp_path):
    shutil.unpack_archive(stored / "embed" / "finished.zip", tmp_path)
    embedding = hnn_dist.load(tmp_path)
    written = np.loadtxt(tmp_path / "es.vec", str, skiprows=1)
    assert embedding.words["es"] == written[:, 0].tolist()
    np.testing.assert_allclose(embedding.vectors("es"), written[:, 1:].astype(float), atol=1e-5)
    pairs = np.loadtxt(tmp_path / "en-es.induced.txt", str).tolist()
    assert embedding.induced == {"en-es": list(map(tuple, pairs))}
    assert (embedding.power, embedding.decomposition.converged) == (0.5, True)


def test_an_embedding_with_no_report_opens_with_a_warning(stored, notes):
    assert hnn_dist.load(stored / "embedding.h5").vectors("en").shape[1] == 2
    assert "report.json" in next(iter(notes))


def test_a_recorded_config_runs_again(stored, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stored / "embed", tmp_path / "embed"))
    shutil.unpack_archive("finished.zip", "run")
    Path("config.yaml").write_text(
        Path("run/config.yaml").read_text().replace("/proc/self/cwd/", "")
    )
    before = hnn_dist.load("run").decomposition.S
    assert cli("run", "config.yaml").code == 0
    np.testing.assert_allclose(hnn_dist.load("run").decomposition.S, before, rtol=5e-2)  # it grows


def test_embed_writes_the_layout_that_readers_of_its_earlier_models_expect(stored, cli, tmp_path):
    corpus = f"en={stored / 'corpus.txt'}"
    options = "--min-count", 1, "--rank", 2, "--out", tmp_path
    assert cli("embed", "--corpus", corpus, *options).code == 0
    with h5py.File(stored / "embedding.h5") as old, h5py.File(tmp_path / "model.h5") as new:
        for name in ("U", "S", "V"):
            np.testing.assert_allclose(new[name], old[name], atol=1e-2)
        for name in ("languages", "words/en"):
            assert json.loads(new[name][:].tobytes()) == json.loads(old[name][:].tobytes())


@pytest.mark.parametrize("name", MODELS)
def test_each_kind_of_model_lists_and_answers_as_it_did(results, cli, name):
    if name != "csls":  # an approximate search need not repeat
        assert cli("search", name, "--top-k", 2, "--out", "again").code == 0
        then, now = listed(results / name), listed(results / "again")
        assert [line[:2] for line in now] == [line[:2] for line in then]
        np.testing.assert_allclose(*([line[2] for line in each] for each in (now, then)), atol=1e-5)
    queries = np.loadtxt("new.vec", str, skiprows=1)[:, 1:].astype(np.float32)
    found = hnn_dist.load(name).search(queries, k=2)
    with np.load("answers.npz") as answers:
        for key in (key for key in answers if key.startswith(name)):
            np.testing.assert_allclose(getattr(found, key.split("/")[1]), answers[key], atol=1e-4)


@pytest.mark.parametrize("name", SPACES)
def test_each_kind_of_space_has_the_vectors_that_were_written_with_it(results, name):
    space = hnn_dist.load(name)
    for language in ("en", "de"):
        written = np.loadtxt(results / name / f"{language}.vec", str, skiprows=1, encoding="utf-8")
        assert space.words[language] == written[:, 0].tolist()
        np.testing.assert_allclose(space.vectors(language), written[:, 1:].astype(float), atol=1e-5)


@pytest.mark.parametrize("name", [*MODELS, *SPACES])
def test_each_kind_of_config_runs_again_into_its_folder(results, cli, name):
    before = sorted(path.name for path in (results / name).iterdir())
    then = name in MODELS and {line[0]: line[1] for line in reversed(listed(results / name))}
    outcome = cli("run", results / name / "config.yaml")
    assert outcome.code == 0, outcome.err
    assert set(before) <= {path.name for path in (results / name).iterdir()}
    if then:
        now = {line[0]: line[1] for line in reversed(listed(results / name))}
        assert len(now.items() & then.items()) > 0.95 * len(then)
