"""Every benchmark script, at toy size."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import hnn_dist
from jobs.benchmarks import (
    accuracy,
    catalogues,
    cores,
    embed,
    hard_pairs,
    large,
    million,
    read,
    retrieval,
    scale,
    svd,
    tfidf,
)
from jobs.benchmarks.text import Topics
from tests.languages import languages


def write_vec(name, words, rows):
    lines = (f"{word} {' '.join(map(str, row))}\n" for word, row in zip(words, rows, strict=True))
    Path(name).write_text(f"{len(words)} {rows.shape[1]}\n{''.join(lines)}")


@pytest.fixture
def pair(script):
    data = languages(400, 16, stretch=0.6)
    names = [f"name{i}" if i % 5 == 0 else f"a{i}" for i in range(400)]
    partners = [name.replace("a", "b") if name[0] == "a" else name for name in names]
    write_vec("aa.vec", names, data.x)
    write_vec("bb.vec", partners, data.y[data.truth])
    lines = [f"{a} {b}\n" for a, b in zip(names, partners, strict=True)]
    Path("aa-bb.0-5000.txt").write_text("".join(lines[:150]))
    Path("aa-bb.txt").write_text("".join(lines))
    return "aa.vec bb.vec --train aa-bb.0-5000.txt"


@pytest.fixture
def corpora(script):
    model = Topics(300, 30)
    for number, name in enumerate("ab"):
        Path(name).write_text("".join(model.text(number, 20_000)))
    pairs = zip(*(model.spellings(number).astype(str)[::2] for number in (0, 1)), strict=True)
    Path("pairs").write_text("\n".join(map(" ".join, pairs)))
    return "--corpus a=a --corpus b=b --dictionary a-b=pairs"


@pytest.mark.slow
@pytest.mark.usefixtures("pair")
def test_accuracy_scores_unseen_words_and_resumes(script, monkeypatch):
    line = "--vectors . --dictionaries . --pair aa-bb"
    tables = (row, _), ablation, _ = script(accuracy, line)
    assert row["Words"] == 250
    assert min(row["HNN"], row["VecMap"]) > row["Procrustes + CSLS"]
    assert len(ablation) == len(accuracy.ABLATION)
    Path("out/results.json").unlink()
    monkeypatch.delattr(accuracy, "Pair")
    assert script(accuracy, line) == tables


@pytest.mark.usefixtures("pair")
def test_a_missing_file_is_named_before_any_run(script):
    with pytest.raises(hnn_dist.InputError, match=r"cc\.vec"):
        script(accuracy, "--vectors . --dictionaries . --pair aa-bb --other-pair aa-cc")


@pytest.mark.usefixtures("pair")
def test_accuracy_can_score_one_method_alone(script):
    ((row, _),) = script(accuracy, "--vectors . --dictionaries . --pair aa-bb --only NN")
    assert (list(row), row["NN"] > 50) == (["Pair", "Words", "NN"], True)


def test_hard_pairs_are_single_words_and_split_by_source(script, monkeypatch):
    entries = [
        "Cat /kat/ <N>\n 1.  [form]  kot (of - czego), kocur\n 2.  cat nap (:cat :nap)\n - drzemka",
        "dog /dog/\n\npies, zly pies\ndefinition",
        "hot dog /hot dog/\nparowka",
        "fox /foks/\nlis\nowl /aul/\nsowa\nelk /elk/\nlos\nyak /jak/\njak",
    ]
    Path("dict.dz").write_bytes(gzip.compress("\n".join(entries).encode()))
    Path("en.gz").write_bytes(gzip.compress(b"5 1\ncat 1\ndog 2\nfox 3\nowl 4\nelk 5\n"))
    monkeypatch.setattr(hard_pairs, "SEED_ROWS", 2)
    hard_pairs.main(["--vectors=en=en.gz", "--dictionary=en-pl=dict.dz", "--out=hard"])
    seed, *rest = (Path(f"hard/en-pl{s}.txt").read_text() for s in (".0-5000", ".development", ""))
    assert seed == "cat kot\ncat kocur\ndog pies\n"
    assert sorted("".join(rest).splitlines()) == ["elk los", "fox lis", "owl sowa"]


@pytest.mark.slow
def test_the_peers_solve_the_same_problem(script, pair):
    passes, solves, (_, ours) = script(retrieval, f"{pair} --repeats 1")
    assert min(row["seconds"] for row in passes) > 0
    assert max(row["error"] for row in solves) < 1.1e-3
    assert ours["same top 1 %"] == 100


@pytest.mark.slow
def test_approximate_is_set_beside_exact_and_its_peers(script, pair):
    (exact, approximate), (_, *peers) = script(large, f"{pair} --test aa-bb.txt --method nn")
    assert peers[0]["search"].startswith("FAISS IVF10,PQ8x4fs,RFlat")
    assert min(peer["exact %"] for peer in peers) > 95
    assert approximate["P@1"] == exact["P@1"] > 0
    assert approximate["same as exact run %"] == 100


def test_a_peer_that_is_not_installed_is_left_out(monkeypatch, capsys):
    monkeypatch.setattr(large, "find_spec", lambda module: None)
    assert not list(large.peers(np.eye(3), np.eye(3)))
    assert "pip install scann" in capsys.readouterr().err


@pytest.mark.slow
def test_synthetic_jobs_are_set_beside_an_exact_pass(script):
    ((row,),) = script(million, "--words 1000")
    assert 99 < row["agreement %"] <= 100
    assert row["exact pass s"] > 0
    assert row["exact NN P@1"] > 30


@pytest.mark.slow
def test_every_solver_reaches_the_same_residual(script, corpora):
    best, _ = script(svd, f"{corpora} --rank 10 --repeats 1")
    assert [row["solver"] for row in best] == ["hnn_dist", "arpack", "propack", "randomized"]
    assert all(row["residual"] <= 1e-3 for row in best)


@pytest.mark.slow
@pytest.mark.usefixtures("corpora")
def test_the_solvers_get_the_matrix_that_embed_counts():
    space = hnn_dist.embed({"a": "a"}, rank=5, preset="paper")
    words, matrix = svd.ppmi_matrix([Path("a")])
    assert sorted(words) == sorted(space.words["a"])
    values = np.linalg.svd(matrix.toarray(), compute_uv=False)[:5]
    np.testing.assert_allclose(space.decomposition.S, values, rtol=1e-4)


@pytest.mark.slow
def test_cores_are_set_beside_one(script, corpora):
    (rows,) = script(cores, f"{corpora} --rank 10 --repeats 1")
    assert [(row["workers"], row["threads"]) for row in rows] == [(1, 1), (2, 1), (1, 2)]
    assert rows[1]["svd speed-up"] == pytest.approx(rows[0]["svd"] / rows[1]["svd"])


def test_the_peers_multiply_in_float32():
    identity = sparse.eye_array(3, dtype="f4", format="csr")
    assert svd.SciPyOperator(identity, identity).matvec(np.ones(3, "f4")).dtype == "f4"


@pytest.mark.slow
def test_generated_text_has_every_word(script):
    (row,), _ = script(embed, "--words 1000 --rank 10")
    assert (row["words"], row["converged"]) == (1000, True)


@pytest.mark.slow
@pytest.mark.usefixtures("pair")
def test_the_readers_are_timed_and_agree(script):
    (table,) = script(read, "aa.vec --repeats 1 --max-words 20")
    assert [row["words"] for row in table] == [20, 20, 20]
    assert len({row["digest"] for row in table}) == 1


@pytest.mark.slow
def test_sparse_vectors_are_timed_beside_scipy(script):
    (table,) = script(tfidf, "--rows 100 --columns 20000 --repeats 1")
    assert [row["vectors"] for row in table[::2]] == list(tfidf.KINDS)
    assert min(row["P@1"] for row in table) > 90


@pytest.mark.slow
def test_catalogues_are_matched_whole_and_thinned(script):
    rng, folder = np.random.default_rng(0), Path("shop")
    names = ["".join(rng.choice(list("abcdefghijkl"), 20)) for _ in range(200)]
    folder.mkdir()
    (folder / "a.txt").write_text("".join(f"{name}\n" for name in names))
    (folder / "b.txt").write_text("".join(f"{name[3:]}\n" for name in names))
    (folder / "gold.tsv").write_text("".join(f"{i}\t{i}\n" for i in range(200)))
    cases, means = script(catalogues, "shop")
    assert (len(cases), len(means)) == (10, 5)
    assert means[0]["--no-match F1"] > 95
    assert means[-1]["--no-match F1"] > means[-1]["mutual NN F1"] + 10


@pytest.mark.slow
def test_whole_jobs_are_plotted_against_the_vocabulary(script, pair):
    jobs, (vecmap,) = script(scale, f"{pair} --test aa-bb.txt --words 300 --method nn")
    assert [(row["run"], row["words"]) for row in jobs] == [("nn, exact", 300)]
    assert min(jobs[0]["P@1"], vecmap["P@1"]) > 50


def test_a_file_that_gensim_cannot_read_is_refused(tmp_path):
    (tmp_path / "a.vec").write_text("cat 1 0\ndog 0 1\n")
    with pytest.raises(hnn_dist.InputError, match="word2vec text with a header"):
        read.gensim(tmp_path / "a.vec", None, "")
