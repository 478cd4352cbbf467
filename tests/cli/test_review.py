"""A precision from labels, what a seed cannot promise, and the report of a matching."""

import csv
import json
import re

import numpy as np
import pandas as pd
import pytest

import hnn_dist
from hnn_dist import InputError
from hnn_dist.cli.entry import run
from hnn_dist.io.tables.lexicon import read_lexicon

COUNT, PAIRED = 1200, 400
X, Y = np.random.default_rng(1).standard_normal((2, COUNT, 32), np.float32)
Y[:PAIRED] = X[:PAIRED] + 0.8 * Y[:PAIRED]
SEED = np.arange(PAIRED).repeat(2).reshape(-1, 2)


@pytest.fixture(scope="module")
def fit(runtime):
    return lambda x=X, y=Y, **options: hnn_dist.fit(x, y, client=runtime.client, **options)


@pytest.fixture(scope="module")
def model(fit):
    return fit()


def labelled(review, size=200):
    sample = review.to_frame(size)
    right = (sample["source_row"] == sample["target_row"]) & (sample["source_row"] < PAIRED)
    return sample.assign(match=right.astype(int))


def hits(pairs):
    return sum(pair.source == pair.target and int(pair.source) < PAIRED for pair in pairs)


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "nn"}, {"method": "csls"}, {"metric": "sqeuclidean"}, {"no_match": 0.15}],
    ids=str,
)
def test_labels_give_any_model_the_precision_that_was_asked_for(fit, options):
    model = fit(**options)
    labels = labelled(model.review())
    kept = model.review().select(labels, 0.9)
    assert hits(kept.pairs) / len(kept.pairs) >= kept.lower_bound >= 0.87
    assert hits(kept.pairs) > 0.75 * PAIRED
    assert model.dictionary(min_precision=0.9, labels=labels) == kept.pairs
    sources = {pair.source for pair in kept.pairs}
    assert labels["source"].isin(sources).tolist() == (labels["match"] == 1).tolist()


def test_a_selection_keeps_pins_zero_rows_and_one_to_one_as_they_are(fit):
    x = X.copy()
    x[5] = 0
    with pytest.warns(hnn_dist.DataWarning, match="zero"):
        model = fit(x, no_match=0.15, one_to_one=True, pin=np.array([[1000, 7], [1000, 1100]]))
    labels = labelled(model.review(), COUNT)
    pairs = model.dictionary(min_precision=0.6, labels=labels.assign(match=1))
    assert not {"5", "1000"} & set(labels["source"])
    assert [pair.target for pair in pairs if pair.source == "1000"] == ["7", "1100"]
    firsts = [pair.target for pair in pairs if pair.rank == 1]
    assert len(set(firsts)) == len(firsts) > PAIRED


SAVED = {
    "sorted": lambda frame: frame.sort_values("target").to_csv(index=False),
    "semicolons": lambda frame: frame.to_csv(sep=";", decimal=",", index=False),
    "tabs and an index": lambda frame: frame.to_csv(sep="\t"),
    "words": lambda frame: frame.replace({"match": {1: "Yes", 0: "no "}}).to_csv(index=False),
    "booleans": lambda frame: frame.astype({"match": bool}).to_csv(index=False),
    "more columns": lambda frame: frame.assign(note="a, b", label="mine").to_csv(index=False),
    "ids rewritten": lambda frame: frame.assign(source="1.2E+18").to_csv(index=False),
    "ids alone": lambda frame: frame[["source", "target", "match"]].to_csv(index=False),
    "twice": lambda frame: 2 * frame.to_csv(index=False),
}


@pytest.mark.parametrize("way", SAVED)
def test_labels_are_read_as_people_save_them(model, tmp_path, way):
    review = model.review()
    (tmp_path / "saved.csv").write_text(SAVED[way](labelled(review)))
    assert review.select(tmp_path / "saved.csv", 0.9) == review.select(labelled(review), 0.9)


def test_a_blank_is_no_label(model, tmp_path):
    review = model.review()
    labels = labelled(review)
    blanked = labels.assign(match=labels["match"][:150])
    blanked.to_csv(tmp_path / "saved.csv")
    expected = review.select(labels[:150], 0.9)
    assert review.select(tmp_path / "saved.csv", 0.9) == review.select(blanked, 0.9) == expected
    assert expected.labels == 150


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.assign(match=None), "no pair is labelled"),
        (lambda f: f.assign(match="maybe"), "must be 1 for a match"),
        (lambda f: f.assign(match=2), "must be 1 for a match"),
        (lambda f: f.assign(match=f["match"].where(f["match"] == 1)), "a blank may mean"),
        (lambda f: pd.concat([f, f.assign(match=0)]), "both 1 and 0"),
        (lambda f: f.drop(columns="match"), "needs one column `match`"),
        (lambda f: f.assign(match=0), "vouch for no threshold.*better vectors"),
        (lambda f: f[:20], "vouch for no threshold.*lower min_precision.*label more"),
    ],
)
def test_labels_that_cannot_be_used_are_refused(model, change, message):
    with pytest.raises(InputError, match=message):
        model.dictionary(min_precision=0.95, labels=change(labelled(model.review())))


def test_labels_belong_to_one_model_and_one_filter(fit, model, tmp_path):
    labels = labelled(model.review())
    model.save(tmp_path)
    again = hnn_dist.load(tmp_path).dictionary(min_precision=0.9, labels=labels)
    assert again == model.dictionary(min_precision=0.9, labels=labels)
    for other in fit(method="nn"), model.reversed(), fit(X[:300]):
        for given in labels, labels.drop(columns="review_key"):
            with pytest.raises(InputError, match="not from a review of this model"):
                other.dictionary(min_precision=0.9, labels=given)
    for filters in {}, {"min_precision": 0.9, "mutual": True}, {"min_precision": 0.9, "k": 2}:
        with pytest.raises(InputError, match=r"^labels"):
            model.dictionary(labels=labels, **filters)


def test_a_spreadsheet_runs_and_rewrites_nothing(fit, tmp_path):
    risky = ["=1+1", "@A1", "007", "1234567890123456789", "1E5", "3-4"]
    ids = [*risky, "12", 'Größe, "5"\nXL']
    review = fit(X[:8], Y[:8], source_words=ids).review()
    review.save(file := tmp_path / "review.csv", target_words=["-2"] * 8)
    assert file.read_bytes().startswith(b"\xef\xbb\xbf")
    with file.open(encoding="utf-8-sig", newline="") as text:
        rows = list(csv.DictReader(text))
    assert {row["source"] for row in rows} == {*(f"'{each}" for each in risky), *ids[6:]}
    assert {(row["target_name"], row["match"]) for row in rows} == {("'-2", "")}
    for labels in pd.DataFrame(rows), pd.DataFrame(rows).drop(columns="review_key"):
        assert [pair.source for pair in review.select(labels.assign(match=1), 1).pairs] == ids
    with pytest.raises(InputError, match="would be lost"):
        review.save(file)


def test_the_commands_review_in_one_folder_and_keep_the_labels(model, cli, tmp_path):
    model.save(file := tmp_path / "model.h5")
    export, review = ("export", file, "--out", tmp_path / "out"), tmp_path / "out" / "review.csv"
    (tmp_path / "names.txt").write_text("".join(f"item no. {i} a\n" for i in range(COUNT)))
    sample = "--format", "review", "--size", 150, "--source-words", tmp_path / "names.txt"
    assert cli(*export, *sample).code == 0
    frame = pd.read_csv(review)
    assert frame["source_name"].tolist() == [f"item no. {i} a" for i in frame["source"]]
    frame.assign(match=labelled(model.review(), 150)["match"]).to_csv(review, index=False)
    content = review.read_bytes()
    assert cli(*export, *sample).code == 2
    for _ in range(2):
        outcome = cli(*export, "--min-precision", 0.9, "--labels", review)
        assert re.search(r"150 labels.*at least \d\d\.\d% with 95% confidence", outcome.out)
    pairs = list(read_lexicon(tmp_path / "out" / "lexicon.csv"))
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    assert hits(pairs) / len(pairs) >= report["review"]["lower_bound"] >= 0.87
    assert [cli(*export, *more).code for more in ((), sample, ("--size", 9))] == [0, 2, 2]
    assert review.read_bytes() == content


@pytest.mark.parametrize("no_match", [None, True])
def test_known_matches_promise_nothing_among_partnerless_rows(fit, tmp_path, no_match):
    fit(pairs=SEED[:300], aligned=True, confidence=True, no_match=no_match).save(tmp_path)
    with pytest.raises(InputError, match=r"no partner.*--format review"):
        hnn_dist.load(tmp_path).dictionary(min_precision=0.9)


def test_nor_do_they_under_a_mapping(fit):
    x, y = np.random.default_rng(0).standard_normal((2, 2700, 16))
    y[:1200] = x[:1200] + 0.3 * y[:1200]
    pairs = np.arange(900).repeat(2).reshape(-1, 2)
    with pytest.raises(InputError, match="no partner"):
        fit(x, y, pairs=pairs, mapping="procrustes", confidence=True).dictionary(min_precision=0.9)


def test_margins_promise_nothing_beside_a_reranker(fit):
    model = fit(X[:PAIRED], Y[:PAIRED], pairs=SEED[:250], aligned=True, rerank=True, no_match=True)
    with pytest.raises(InputError, match="by their margins"):
        model.dictionary(min_precision=0.9)


def test_known_matches_speak_for_rows_that_all_have_partners(fit):
    model = fit(X[:PAIRED], Y[:PAIRED], pairs=SEED[:250], aligned=True, confidence=True)
    for k in 1, 10:
        pairs = model.dictionary(k=k, min_precision=0.9)
        assert hits(pairs) >= 0.95 * max(PAIRED, 0.95 * len(pairs))


def test_more_ranks_to_choose_from_give_no_fewer_pairs(fit):
    y = X + 1.4 * np.random.default_rng(2).standard_normal(X.shape)
    model = fit(X, y, pairs=SEED, aligned=True, confidence=True)
    sizes = [len(model.dictionary(k=k, min_precision=0.8)) for k in (1, 3, 10)]
    assert COUNT / 2 < sizes[0] <= sizes[1] <= sizes[2]


def test_a_source_with_no_match_has_candidates(fit):
    model = fit(no_match=True)
    first, best = model.search(k=1).indices[:, 0], model.candidates(k=2)
    assert (best.indices >= 0).all()
    np.testing.assert_array_equal(
        np.where(best.confidences[:, 0] >= 0.5, best.indices[:, 0], -1), first
    )
    row = int(np.argmin(first))
    assert model.lookup(row) == {row: []}
    assert model.candidates(row).to_frame()["target"].tolist() == [best.indices[row, 0]]
    assert model.candidates(rows=[]).indices.shape == (0, 1)


@pytest.mark.parametrize(
    ("options", "measure"),
    [(["--no-match"], "confidence"), (["--no-match", "0.3"], "distance"), ([], "score")],
)
def test_the_report_of_a_matching_shows_counts_scores_and_pairs(
    cli, capsys, tmp_path, options, measure
):
    np.save(tmp_path / "x", X[200:600])
    np.save(tmp_path / "y", Y[200:600])
    files, out = [str(tmp_path / name) for name in ("x.npy", "y.npy")], tmp_path / "out"
    assert run(["translate", *files, "--aligned", "--out", str(out), *options]) == 0
    printed, page = capsys.readouterr().out, (out / "report.html").read_text("utf-8")
    matches = json.loads((out / "report.json").read_text())["matches"]
    firsts = {
        e.source: getattr(e, measure) for e in read_lexicon(out / "lexicon.tsv") if e.rank < 2
    }
    assert matches["matched"] == sum(matches["histogram"]["matched"]) == len(firsts)
    assert matches["unmatched"] == sum(matches["histogram"]["unmatched"]) == 400 - len(firsts)
    weakest = (max if measure == "distance" else min)(firsts, key=firsts.get)
    assert matches["weakest_matched"][-1]["source"] == weakest
    assert f"{len(firsts)} of 400 sources have a match" in printed
    assert "<dt>Sources matched" in page and "<dt>Largest" not in page
    if options:
        best = matches["best_unmatched"][0]
        assert best["source"] not in firsts and "The best with no match" in page
        assert f"{best['source']} -> {best['target']}" in printed
        line = cli("lookup", out, best["source"]).out.splitlines()[1]
        assert line.split("\t")[:3] == [best["source"], "no match", best["target"]]
        if measure == "confidence":
            assert best["value"] < matches["threshold"] <= firsts[weakest]
