import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy import stats


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def evaluate(cli):
    def run(*arguments):
        outcome = cli("evaluate", *arguments, "--out", "out")
        assert outcome.code == 0, outcome.err
        return json.loads(Path("out/report.json").read_text())

    return run


def write(**files):
    for name, text in files.items():
        Path(name).write_text(text, encoding="utf-8")


def test_a_lexicon_is_scored_as_muse_scores_it(evaluate):
    write(
        lexicon="cat kater katze\ndog hund katze\nowl katze hund\nbee hund katze\n",
        test="cat katze\ndog köter\ndog hund\nowl eule\nbee katze\nfox fuchs\n",
        train="bee biene\n",
        vectors="kater 1 0\nkatze 0 1\nhund 1 1\nbiene 2 1\n",
    )
    report = evaluate("lexicon", "lexicon", "--test", "test", "--train", "train")
    assert (report["words_scored"], report["coverage"]) == (3, 3 / 4)
    assert report["methods"]["lexicon"]["precision"]["5"] == pytest.approx(200 / 3)
    report = evaluate(
        "lexicon", "lexicon", "--test", "test", "--train", "train", "--target", "vectors"
    )
    assert report["methods"]["lexicon"]["precision"] == {"1": 50, "5": 100, "10": 100}


def test_lexicons_are_compared_on_the_words_that_all_list(evaluate):
    write(
        first="owl eule\ncat katze\ndog katze\n",
        second="dog hund\ncat katze\n",
        test="cat katze\ndog hund\nowl eule\n",
    )
    report = evaluate("lexicon", "first", "second", "--test", "test")
    first, second = report["methods"].values()
    assert (report["words_scored"], first["precision"]["1"], second["precision"]["1"]) == (
        2,
        50,
        100,
    )
    assert [each["overall"]["known"]["listed"] for each in (first, second)] == [3, 2]
    assert second["overall"]["known"]["recall"] == pytest.approx(200 / 3)


def test_hubness_of_row_numbers_from_another_tool(evaluate, cli):
    np.save("found.npy", np.array([[2, 0], [2, 1], [2, -1]]))
    write(vectors="a 1 0\nb 0 1\nc 1 1\nd 2 1\n")
    report = evaluate("hubness", "found.npy", "--target", "vectors")
    assert report["hubs"][0] == {"word": "c", "rank": 3, "occurrences": {"found.npy": 3}}
    assert report["lists"]["found.npy"]["never_retrieved"] == 25
    report = evaluate("hubness", "found.npy", "--targets", 10, "--hub-k", 1)
    assert report["lists"]["found.npy"]["distribution"] == [[0, 9], [3, 1]]
    outcome = cli("evaluate", "hubness", "found.npy")
    assert (outcome.code, outcome.out) == (2, "") and "with --targets" in outcome.err
    np.save("found.npy", np.array([[7], [7]]))
    assert "need 8 targets" in cli("evaluate", "hubness", "found.npy", "--targets", 5).err


@pytest.mark.slow
def test_hubness_of_a_lexicon_counts_the_targets_that_its_run_searched(evaluate, cli):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(60, 8)) + 1, rng.normal(size=(200, 8))
    np.save("x.npy", x)
    np.save("y.npy", np.vstack([np.zeros(8), y]))  # a zero vector is not searched
    assert cli("translate", "x.npy", "y.npy", "--aligned", "--method", "nn", "--out", "a").code == 0
    nearest = np.argsort(-x @ (y.T / np.linalg.norm(y, axis=1)))[:, :5]
    expected = stats.skew(np.bincount(nearest.ravel(), minlength=200))
    reported = json.loads(Path("a/report.json").read_text())["hubness"]
    assert (reported["targets"], reported["skewness"]) == (200, pytest.approx(expected))
    for more in (), ("--target", "y.npy"):
        (found,) = evaluate("hubness", "a/lexicon.tsv", *more)["lists"].values()
        assert (found["targets"], found["skewness"]) == (200, pytest.approx(expected))
    outcome = cli("evaluate", "hubness", "a/lexicon.tsv", "--targets", 300)
    assert outcome.code == 2 and "a search of 201 targets" in outcome.err
    shutil.copy("a/lexicon.tsv", "a/edited.tsv")
    assert cli("evaluate", "hubness", "a/edited.tsv").code == 2


def test_preference_of_a_dictionary_alone(evaluate):
    write(gold="the der\nthe die\nwho der\n")
    report = evaluate("preference", "gold")
    assert (report["variance"], report["relative_variance"]) == (1 / 16, 1 / 4)
    assert report["favourites"][0] == {"word": "der", "times_mean": 1.5}


def test_the_report_of_another_command_is_not_replaced(evaluate, cli):
    write(gold="the der\n")
    first = evaluate("preference", "gold")
    outcome = cli("evaluate", "hubness", "gold", "--out", "out")
    assert (outcome.code, "holds the results of evaluate preference" in outcome.err) == (2, True)
    assert json.loads(Path("out/report.json").read_text()) == first


def test_similarity_compares_models_over_sets(evaluate):
    write(
        good="cat 1 0\nlion 9 1\ndog 1 1\ncar 0 1\n",
        bad="cat 1 0\ncar 9 1\ndog 1 1\nlion 0 1\n",
        first="Cat\tlion\t9\ncat\tdog\t5\ncat\tcar\t1\ncat\tyak\t4\n",
        second="car,dog,6\ncar,lion,2\ncar,cat,1\n",
        foreign="a b 1\nc d 2\n",
    )
    report = evaluate(
        "similarity", "first", "second", "foreign", "--vectors", "A=good", "--vectors", "bad"
    )
    assert report["sets"]["first"]["A"]["coverage"] == 0.75
    assert report["mean"] == pytest.approx({"A": 1, "bad": (-1 - 0.5) / 2})
    assert report["tests"][0]["p"] == 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("hubness list --target flat", "'z', which is not among the 2"),
        ("hubness list --targets 1", "the lists need 2"),
        ("hubness list list", "twice"),
        ("hubness missing", "missing"),
        ("lexicon list --test other", "no pair"),
        ("lexicon list other --test list", "no source word in common"),
        ("similarity rated --vectors flat,deep", "share one space"),
        ("similarity rated --vectors flat", "too few pairs"),
        ("similarity rated --vectors a,b,c", "two separated by a comma"),
    ],
)
def test_bad_input_exits_2(cli, arguments, message):
    write(
        list="a y\nb z\n",
        other="p q\n",
        rated="x y 1\n",
        flat="x 1 0\ny 0 1\n",
        deep="x 1 0 0\ny 0 1 0\n",
    )
    outcome = cli("evaluate", *arguments.split())
    assert (outcome.code, message in outcome.err) == (2, True), outcome.err
