"""Files that earlier releases wrote. Add a folder for a new format version; never rewrite one."""

import json
import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import hnn_dist
from hnn_dist.formats.tables.lexicon import read_lexicon

SETTINGS = ("--aligned", "--epsilon", 0.1, "--balance", 1, "--solver", "anderson", "--top-k", 1)


@pytest.fixture(params=sorted(Path(__file__).with_name("stored").iterdir()), ids=lambda p: p.name)
def stored(request):
    return request.param


def first_choices(path):
    return {entry.source: entry.target for entry in read_lexicon(path)}


def test_a_retrieval_model_gives_the_lexicon_that_was_written_with_it(stored):
    model = hnn_dist.load(stored / "model.h5")
    found = [f"t{row}" for row in model.search(k=1).indices[:, 0]]
    assert found == list(first_choices(stored / "lexicon.tsv").values())


def test_an_interrupted_run_resumes_from_its_stores_and_checkpoints(stored, cli, tmp_path):
    shutil.copytree(stored / "checkpoints", tmp_path / ".work" / "checkpoints")
    stores = stored / "source.h5", stored / "target.h5"
    outcome = cli("translate", *stores, *SETTINGS, "--out", tmp_path)
    assert outcome.code == 0
    assert json.loads((tmp_path / "report.json").read_text())["resumed"]
    assert "not resuming" not in outcome.err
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
    np.testing.assert_allclose(hnn_dist.load("run").decomposition.S, before, rtol=2e-2)


def test_embed_writes_the_layout_that_readers_of_its_earlier_models_expect(stored, cli, tmp_path):
    corpus = f"en={stored / 'corpus.txt'}"
    options = "--min-count", 1, "--rank", 2, "--out", tmp_path
    assert cli("embed", "--corpus", corpus, *options).code == 0
    with h5py.File(stored / "embedding.h5") as old, h5py.File(tmp_path / "model.h5") as new:
        for name in ("U", "S", "V"):
            np.testing.assert_allclose(new[name], old[name], atol=1e-2)
        for name in ("languages", "words/en"):
            assert json.loads(new[name][:].tobytes()) == json.loads(old[name][:].tobytes())


TEXT = "--corpus en=en.txt --corpus es=es.txt --dictionary en-es=en-es.txt --min-count 1"
INTERRUPTED = {
    "lanczos": (f"{TEXT} --rank 12 --tol 1e-8", ["counts", "lanczos"]),
    "growth": (f"{TEXT} --rank 4 --grow 2", ["counts", "growth"]),
    "matrix": ("--matrix X.npz --rank 12", ["lanczos"]),
    "pieces": ("--matrix X.npz --rank 12", ["lanczos"]),  # a team's, as 1.1.0 writes them
}


@pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="needs Linux's /proc")
@pytest.mark.parametrize("name", INTERRUPTED)
def test_an_interrupted_embed_resumes_from_its_counts_and_states(
    stored, cli, tmp_path, monkeypatch, name
):
    """Counts belong to one output folder, so the runs use a path that is the same everywhere."""
    line, kinds = INTERRUPTED[name]
    monkeypatch.chdir(shutil.copytree(stored / "embed", tmp_path / "embed"))
    shutil.unpack_archive(f"{name}.zip", "run/.work")
    resumed = cli("embed", *line.split(), "--out", "/proc/self/cwd/run")
    assert resumed.code == 0
    assert re.findall(r"resuming from the checkpoint \S*/(\w+)\.", resumed.err) == kinds
    assert cli("embed", *line.split(), "--out", "fresh").code == 0
    with h5py.File("run/model.h5") as old, h5py.File("fresh/model.h5") as new:
        np.testing.assert_allclose(old["S"], new["S"], rtol=2e-2 if name == "growth" else 1e-4)
