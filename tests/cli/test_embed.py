import gzip
import json
import shutil
from operator import itemgetter
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy import sparse

import hnn_dist
from hnn_dist.cli.commands import embed
from hnn_dist.embedding.growth import Growth
from hnn_dist.embedding.svd.solver import Manifest
from hnn_dist.io.stored.checkpoint import Checkpoint
from hnn_dist.options import build
from jobs.benchmarks.text import Topics

MODEL = Topics(400, 40)
WORDS = {name: MODEL.spellings(i).astype(str) for i, name in enumerate(("en", "es", "fr"))}
TEXTS = ["".join(MODEL.text(number, 60_000)).encode() for number in range(3)]
TWO = ("--corpus", "en=en.txt", "--corpus", "es=es.txt.gz", "--rank", 40, "--out", "run")
LINKED = (*TWO, "--dictionary", "en-es=en-es.txt")
# A rank beyond the topics has no gap after it, so Lanczos restarts and saves a checkpoint.
RESTARTING = (*LINKED, "--rank", 60, "--tol", 1e-8)
PAPER = (*LINKED, "--preset", "paper")
MATRIX = ("--matrix", "X.npz", "--rank", 12, "--out", "run")


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch, runtime):
    """Three languages, and dictionaries that lack every fifth word."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(embed.Job, "connect", lambda job, options=None: runtime)
    for name, text in zip(("en.txt", "es.txt.gz", "fr.txt"), TEXTS, strict=True):
        (tmp_path / name).write_bytes(gzip.compress(text, 1) if name.endswith("gz") else text)
    for other in ("es", "fr"):
        pairs = [f"{WORDS['en'][i]} {WORDS[other][i]}\n" for i in range(400) if i % 5]
        (tmp_path / f"en-{other}.txt").write_text("".join(pairs))
    (tmp_path / "few.txt").write_text("".join(pairs[:80]))
    (tmp_path / "empty.txt").touch()
    (tmp_path / "marks.txt").write_text("... !\n\n")
    (tmp_path / "column.txt").write_text("word\nother\n" * 9)
    for name, shape in {"X": (500, 400), "D1": (500, 500), "D2": (400, 400)}.items():
        matrix = sparse.random_array(shape, density=0.02 if name == "X" else 0.002, rng=len(name))
        sparse.save_npz(name, matrix)
    sparse.save_npz("nan", sparse.diags_array(np.full(400, np.nan)))


def read_vec(language):
    header, *lines = map(str.split, Path(f"run/{language}.vec").read_text().splitlines())
    vectors = {word: np.array(values, float) for word, *values in lines}
    assert list(map(int, header)) == [len(vectors), len(lines[0]) - 1]
    return vectors


def read_results():
    with h5py.File("run/model.h5") as model, Path("run/report.json").open() as report:
        arrays = {name: model[name] for name in "USV"} if "U" in model else model["vectors"]
        assert model.attrs["format_version"] == (1 if "U" in model else 2)
        return {name: array[:] for name, array in arrays.items()}, json.load(report)


def held_out_precision(source, target):
    """Return how often a word outside the dictionaries finds one of its own topic."""
    x, y = (np.array(itemgetter(*WORDS[name])(read_vec(name))) for name in (source, target))
    cosines = x[::5] @ (y / np.linalg.norm(y, axis=1, keepdims=True)).T
    topics = MODEL.topic_of
    return np.mean(topics[cosines.argmax(axis=1)] == topics[::5])


@pytest.mark.slow
@pytest.mark.parametrize("preset", [(), ("--preset", "paper")])
def test_three_languages_share_a_space(cli, preset):
    more = ("--corpus", "fr=fr.txt", "--dictionary", "en-fr=en-fr.txt", "--min-count", 1)
    outcome = cli("embed", *LINKED, *more, *preset)
    assert outcome.code == 0
    assert "warning" not in outcome.err
    assert "80.0% of them" in outcome.out
    # No dictionary joins es and fr, and none has these words. Chance is under 0.05.
    assert held_out_precision("es", "fr") > 0.8

    model, report = read_results()
    written = np.concatenate([list(read_vec(name).values()) for name in WORDS])
    stored = model["U"] if preset else np.concatenate([model[name] for name in WORDS])
    np.testing.assert_allclose(written, stored, atol=1e-6)
    if not preset:
        assert outcome.out.startswith(
            f"en-es: P@1 {report['held_out']['en-es']['precision']['1']:.1f}"
        )
        assert "es-fr, held-out P@1" in Path("run/report.html").read_text()
    assert report["converged"]
    assert report["max_residual"] <= 1e-3
    seconds = report["seconds"]
    assert seconds["total"] == pytest.approx(sum(seconds.values()) / 2, abs=1e-2)
    assert {"count", "svd", "write"} < set(seconds)
    assert "report.html" in report["files"]


def test_power_scales_the_vectors_and_not_the_model(cli):
    assert cli("embed", *PAPER, "--power", 0.5).code == 0
    model, _ = read_results()
    first = next(iter(read_vec("en").values()))
    np.testing.assert_allclose(first, model["U"][0] * np.sqrt(model["S"]), atol=1e-5)


def test_load_opens_what_embed_wrote_wherever_it_is_moved(cli):
    assert cli("embed", *PAPER, "--power", 0.5, "--grow", 1).code == 0
    induced = [
        tuple(line.split()) for line in Path("run/en-es.induced.txt").read_text().splitlines()
    ]
    for path in ("run", shutil.copy("run/model.h5", "alone.h5")):
        embedding, written = hnn_dist.load(path), read_vec("es")
        assert embedding.words["es"] == list(written)
        np.testing.assert_allclose(embedding.vectors("es"), list(written.values()), atol=1e-5)
        assert embedding.decomposition.products == read_results()[1]["products"]
        assert embedding.induced == {"en-es": induced}


def test_no_kind_of_model_replaces_another(cli):
    assert cli("embed", *MATRIX).code == 0
    Path("run/report.json").unlink()
    np.save("x.npy", np.eye(3))
    outcome = cli("translate", "x.npy", "x.npy", "--aligned", "--out", "run")
    assert (outcome.code, "not written by an earlier" in outcome.err) == (2, True)
    model = hnn_dist.fit(np.eye(3), np.eye(3), method="nn")
    with pytest.raises(hnn_dist.InputError, match="another kind"):
        model.save("run")
    assert hnn_dist.load("run").decomposition.S.shape == (12,)
    model.save("other/model.h5")
    assert cli("embed", *MATRIX, "--out", "other").code == 2


@pytest.mark.parametrize(
    ("memory", "step"), [(1000, "_count_words"), (10**5, "_count_cooccurrences")]
)
def test_too_little_memory_is_refused_before_counting(cli, runtime, monkeypatch, memory, step):
    monkeypatch.setattr(runtime, "memory", memory)
    monkeypatch.delattr(f"hnn_dist.embedding.text.counts.{step}")
    outcome = cli("embed", *LINKED)
    assert (outcome.code, "raise --memory" in outcome.err) == (2, True)


@pytest.mark.slow
def test_warns_of_languages_with_few_links_or_none(cli):
    outcome = cli(
        "embed", *TWO, "--corpus", "fr=fr.txt", "--dictionary", "en-fr=few.txt", "--preset=paper"
    )
    assert "coverage is low" in outcome.err
    assert "(separate spaces: en, fr; es)" in outcome.err


@pytest.mark.slow
def test_growth_finds_pairs_and_resumes_after_a_round(cli, interrupt):
    arguments = ("--corpus", "en=en.txt", "--corpus", "fr=fr.txt", "--rank", 40, "--out", "run")
    arguments += ("--dictionary", "en-fr=few.txt", "--grow", 2)
    assert cli("embed", *arguments).code == 0
    undisturbed, report = read_results()
    english = report["languages"]["en"]
    assert english["grown_coverage"]["words"] > 1.5 * english["coverage"]["words"]
    pairs = np.loadtxt("run/en-fr.induced.txt", str).T
    topics = [dict(zip(WORDS[name], MODEL.topic_of, strict=True)) for name in ("en", "fr")]
    assert np.mean([topics[0][a] == topics[1][b] for a, b in pairs.T]) > 0.5

    interrupt(*arguments, after=Growth)
    assert "round 0" not in cli("embed", *arguments).err
    resumed, again = read_results()
    np.testing.assert_equal(resumed, undisturbed)
    assert again["growth"] == report["growth"]


def test_ready_matrices(cli):
    outcome = cli(
        "embed", *MATRIX, "--word-map", "D1.npz", "--context-map", "D2.npz", "--tol", 1e-6
    )
    assert outcome.code == 0
    X, D1, D2 = (sparse.load_npz(f"{name}.npz").toarray() for name in ("X", "D1", "D2"))
    left, values, right = np.linalg.svd((np.eye(500) + D1) @ X @ (np.eye(400) + D2).T / 4)
    model, report = read_results()
    best = left[:, :12] * values[:12] @ right[:12]
    np.testing.assert_allclose(model["U"] * model["S"] @ model["V"].T, best, atol=1e-4)
    assert report["nonzeros"] == np.count_nonzero(X)
    assert not any(name.endswith(".vec") for name in report["files"])


def test_an_unconverged_run_says_so(cli):
    outcome = cli("embed", *MATRIX, "--tol", 1e-10, "--max-restarts", 0)
    assert "raise --max-restarts" in outcome.err
    assert not read_results()[1]["converged"]


@pytest.fixture
def interrupt(cli, monkeypatch):
    """Run a command until it has saved a state of some kind."""
    save = Checkpoint.save

    def run(*arguments, after=Manifest):
        def save_and_stop(checkpoint, state):
            save(checkpoint, state)
            if isinstance(state, after):
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(Checkpoint, "save", save_and_stop)
            assert cli("embed", *arguments).code == 130

    return run


@pytest.mark.parametrize("arguments", [RESTARTING, (*RESTARTING, "--preset=paper"), MATRIX])
@pytest.mark.slow
def test_an_interrupted_run_resumes_to_the_same_bits(cli, interrupt, monkeypatch, arguments):
    cli("embed", *arguments)
    undisturbed, report = read_results()
    interrupt(*arguments)
    monkeypatch.delattr("hnn_dist.embedding.embed.count_corpora")
    assert "lanczos" in cli("embed", *arguments).err
    resumed, again = read_results()
    np.testing.assert_equal(resumed, undisturbed)
    assert (again["resumed"], again["products"]) == (True, report["products"])


def test_a_checkpoint_of_other_inputs_is_not_used(cli, interrupt, tmp_path):
    interrupt(*RESTARTING)
    with (tmp_path / "en.txt").open("a") as text:
        text.write(f"{WORDS['en'][0]} {WORDS['en'][1]}\n")
    assert cli("embed", *RESTARTING).code == 0
    assert not read_results()[1]["resumed"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*TWO, "--corpus", "fr=empty.txt"), "empty.txt is empty"),
        ((*TWO, "--corpus", "fr=marks.txt"), "marks.txt is empty of words"),
        ((*TWO, "--corpus", "fr=column.txt"), "column.txt gives no word a context"),
        ((*TWO, "--corpus", "fr=absent.txt"), "absent.txt does not exist"),
        ((*TWO, "--corpus", "fr.txt"), "as in en=FILE"),
        ((*TWO, "--corpus", "EN=fr.txt"), "differ only in case"),
        ((*TWO, "--min-count", 10**6), "en.txt has no word that occurs"),
        ((*TWO, "--dictionary", "en-fr=en-fr.txt"), "en-fr.txt: no --corpus is given for fr"),
        ((*TWO, "--dictionary", "es-en=en-es.txt"), "en-es.txt look swapped"),
        ((*TWO, "--parallel", "en-es=en.txt,column.txt"), "column.txt has 18 lines"),
        ((*TWO, "--rank", 801), "--rank 801 is above"),
        ((*TWO, "--word-map", "D1.npz"), "--word-map works only with --matrix"),
        ((*MATRIX, "--window", 2), "--window works only with --corpus"),
        ((*MATRIX, "--corpus", "en=en.txt"), "either --corpus"),
        ((*MATRIX, "--word-map", "D2.npz"), "D2.npz has the shape 400 x 400, and X.npz has 500"),
        ((*MATRIX, "--context-map", "nan.npz"), "nan.npz has NaN in row 0"),
        ((*MATRIX, "--rank", 401), "the size of X.npz"),
    ],
)
def test_bad_input_exits_2_and_leaves_no_result(cli, tmp_path, arguments, message):
    outcome = cli("embed", *arguments)
    assert outcome.code == 2
    assert message in outcome.err
    assert not list(tmp_path.glob("run/*.*[5c]"))


def test_the_plan_needs_no_cluster_and_no_data():
    def plan(**values):
        return build(embed.EmbedCommand, {"out": "run", "rank": 12} | values).forecast()

    assert plan(matrix="X.npz")["matrix"] == "500 x 400 with 4,000 non-zeros"
    assert "estimated" in plan(corpus="en=en.txt", workers=4)["matrix"]
    assert plan(corpus="en=absent.txt") == {"missing": ["absent.txt"]}
