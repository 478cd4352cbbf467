"""``align``, and what can be done with a space."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gensim.models import KeyedVectors

import hnn_dist
from hnn_dist import Embedding, InputError
from hnn_dist.cli.entry import run
from hnn_dist.io.tables.dictionary import read_pairs
from hnn_dist.io.vectors.word2vec import write_vec
from hnn_dist.kernels.geometry import unit
from tests.languages import topical

NAMES, COUNT = ("en", "es", "de", "fr"), 500
RAW = dict(zip(NAMES, topical(COUNT, sides=4), strict=True))
RAW["de"] = np.hstack([RAW["de"] * np.geomspace(2, 0.5, 32), RAW["de"][:, :4]], dtype=np.float32)
WORDS = {name: [f"{name}{i}" for i in range(COUNT)] for name in NAMES}
STORED = Path(__file__).parents[1] / "stored" / "1"


def given(*names):
    return {name: (WORDS[name], RAW[name]) for name in names}


def seeds(*labels):
    return {
        label: [*zip(*(WORDS[n][:120] for n in label.split("-")), strict=True)] for label in labels
    }


def precision(space, a, b):
    cosines = unit(space.vectors(a)) @ unit(space.vectors(b)).T
    return np.mean(cosines.argmax(axis=1) == np.arange(COUNT))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The files of four languages, and in ``space`` three that a chain of seeds has joined."""
    folder = tmp_path_factory.mktemp("spaces")
    for name in NAMES:
        write_vec(folder / f"{name}.vec", WORDS[name], RAW[name])
    for label, pairs in seeds("en-es", "de-es", "de-fr").items():
        (folder / label).write_text("".join(f"{a} {b}\n" for a, b in pairs))
    files = [f"--vectors={name}={folder / name}.vec" for name in NAMES[:3]]
    files += [f"--dictionary={label}={folder / label}" for label in ("en-es", "de-es")]
    assert run(["align", *files, "--out", str(folder / "space"), "--device", "cpu"]) == 0
    return folder


@pytest.fixture
def space(folder):
    return hnn_dist.load(folder / "space")


def test_languages_with_no_dictionary_between_them_are_matched(folder, space, runtime):
    assert precision(space, "en", "de") > 0.97
    links = json.loads((folder / "space" / "report.json").read_text())["links"]
    assert (links["en-de"]["seed_pairs"], links["es-de"]["seed_pairs"]) == (0, 120)
    assert links["en-de"]["induced_pairs"] > 300
    same = hnn_dist.align(given(*NAMES[:3]), seeds("en-es", "de-es"), client=runtime.client)
    cosines = [each.vectors("en") @ each.vectors("de").T for each in (space, same)]
    np.testing.assert_allclose(*cosines, atol=0.02)


def test_a_later_language_leaves_the_others_alone(folder, space, cli, tmp_path):
    more = f"--vectors=fr={folder}/fr.vec", f"--dictionary=de-fr={folder}/de-fr"
    assert cli("align", "--add-to", folder / "space", *more, "--out", tmp_path).code == 0
    for name in NAMES[:3]:
        old, new = (each / f"{name}.vec" for each in (folder / "space", tmp_path))
        assert old.read_bytes() == new.read_bytes()
    assert precision(hnn_dist.load(tmp_path), "fr", "en") > 0.97


def test_later_languages_may_lead_to_one_another(runtime):
    base = hnn_dist.align(given("en", "es"), seeds("en-es"), client=runtime.client)
    more = given("fr", "de"), seeds("de-fr", "es-de")
    assert precision(hnn_dist.align(*more, add_to=base, client=runtime.client), "fr", "en") > 0.97


def test_the_index_of_a_frame_is_its_words(runtime):
    frames = {name: pd.DataFrame(RAW[name], WORDS[name]) for name in ("en", "es")}
    options = {"self_learning": 0, "client": runtime.client}
    space = hnn_dist.align(frames, seeds("en-es"), **options)
    same = hnn_dist.align(given("en", "es"), seeds("en-es"), **options)
    assert space.words == same.words
    np.testing.assert_allclose(space.vectors("es"), same.vectors("es"), atol=1e-5)
    with pytest.raises(InputError, match="set_index"):
        hnn_dist.align({name: frame.reset_index(drop=True) for name, frame in frames.items()})


@pytest.mark.slow
def test_a_language_is_linked_by_spellings_or_by_its_vectors(runtime):
    named_alike = {name: (WORDS["en"], RAW[name]) for name in ("en", "de")}
    assert precision(hnn_dist.align(named_alike, client=runtime.client), "en", "de") > 0.97
    three = given("en", "de", "fr"), seeds("en-de")
    space = hnn_dist.align(*three, unsupervised=True, client=runtime.client)
    assert precision(space, "de", "fr") > 0.97


@pytest.mark.parametrize(
    ("names", "labels", "message"),
    [
        (NAMES, ("en-es", "de-fr"), "no dictionaries lead from en to de, fr"),
        (NAMES[:2], ("en-de",), "given for de"),
        (NAMES[:2], ("en-es", "en-en"), "links no new language"),
        (NAMES[:2], (), "too few to start from"),
        (NAMES[:1], (), "two languages or more"),
    ],
)
def test_languages_that_cannot_be_joined_are_refused(runtime, names, labels, message):
    with pytest.raises(InputError, match=message):
        hnn_dist.align(given(*names), seeds(*labels), client=runtime.client)


def test_lookup_is_hubless_across_languages_and_plain_within(folder, space, cli, runtime):
    outcome = cli("lookup", folder / "space", "de7", "--from", "de", "--to", "en", "--top-k", 3)
    header, *rows = (line.split("\t") for line in outcome.out.splitlines())
    sides = space.vectors("de"), space.vectors("en")
    expected = hnn_dist.fit(*sides, marginals="rank", client=runtime.client).lookup(7, k=3)[7]
    assert header[-1] == "probability"
    assert [row[2] for row in rows] == [f"en{each.word}" for each in expected]
    np.testing.assert_allclose([float(r[3]) for r in rows], [t.score for t in expected], atol=1e-3)
    assert "solving" not in cli("lookup", folder / "space", "de8").err  # the same two languages

    near = space.lookup("es7", target="es", k=4)["es7"]
    cosines = space.vectors("es") @ space.vectors("es")[7]
    assert [each.word for each in near] == [f"es{i}" for i in np.argsort(-cosines)[1:5]]
    assert near[0].score == pytest.approx(np.sort(cosines)[-2], abs=1e-5)
    for wrong, message in (("--to", "it"), "use one of en, es, de"), (("--reverse",), "--from"):
        assert message in cli("lookup", folder / "space", "en1", *wrong).err


def test_a_space_is_exported_and_read_by_gensim(folder, space, cli, tmp_path):
    assert cli("export", folder / "space", "--out", tmp_path / "all").code == 0
    for keyed in KeyedVectors.load_word2vec_format(tmp_path / "all/es.vec"), space.to_gensim("es"):
        assert keyed.index_to_key == WORDS["es"]
        np.testing.assert_allclose(keyed.vectors, space.vectors("es"), atol=1e-4)
    cli("export", folder / "space", "--from", "de", "--to", "es", "--mutual", "--out", tmp_path)
    pairs = list(read_pairs(tmp_path / "dictionary.txt"))
    assert sum(pair.source == "de" + pair.target[2:] for pair in pairs) > 480


def test_a_released_space_can_be_searched(cli):
    path = STORED / "embedding.h5"
    space = hnn_dist.load(path)
    language, words = next(iter(space.words.items()))
    outcome = cli("lookup", path, words[0], "--to", language, "--top-k", 2)
    assert (outcome.code, len(outcome.out.splitlines())) == (0, 3)


SMALL = Embedding.from_vectors({"en": ["the", "cat", "dog", "café"]}, {"en": np.eye(4)})


def test_a_line_is_a_weighted_mean_in_which_frequent_words_count_little():
    lines = [
        "The cat.",
        "the CAT",
        "",
        "unknown",
        "dog",
        ["the", "dog"],
        "the",
        "cafe\u0301",
        "café",
    ]
    rows = SMALL.encode(lines, "en")
    np.testing.assert_allclose(np.linalg.norm(rows, axis=1), [1, 1, 0, 0, 1, 1, 1, 1, 1], atol=1e-6)
    np.testing.assert_array_equal(rows[[0, 7]], rows[[1, 8]])
    assert rows[5] @ rows[4] > 0.9 > rows[5] @ rows[6]


@pytest.mark.parametrize(
    "cluster", [(), pytest.param(("--workers", 1, "--device", "cpu"), marks=pytest.mark.slow)]
)
def test_encode_keeps_a_row_for_each_line(cli, tmp_path, cluster):
    SMALL.save(tmp_path)
    lines = ["cat dog", "", "the\u2028cat\x0cdog", "café"] * 1500
    (tmp_path / "text.txt").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    outcome = cli("encode", tmp_path, tmp_path / "text.txt", "--out", tmp_path / "x.npy", *cluster)
    assert "1,500 times" in outcome.err
    np.testing.assert_allclose(np.load(tmp_path / "x.npy"), SMALL.encode(lines, "en"), atol=1e-6)


def test_an_empty_text_is_not_encoded(cli, tmp_path):
    SMALL.save(tmp_path)
    (tmp_path / "text.txt").touch()
    outcome = cli("encode", tmp_path, tmp_path / "text.txt", "--out", tmp_path / "x.npy")
    assert (outcome.code, "is empty" in outcome.err) == (2, True)
    assert not (tmp_path / "x.npy").exists()


def test_a_new_word_is_folded_in_beside_the_word_that_it_replaces(cli, tmp_path, runtime):
    rng = np.random.default_rng(0)
    topics = [[f"{letter}{'x' * i}" for i in range(8)] for letter in "abcdef"]
    text = [" ".join(rng.choice(topics[i % 6], 6)) for i in range(900)]
    space = hnn_dist.embed({"en": text}, rank=6, client=runtime.client)
    space.save(tmp_path)
    (tmp_path / "new.txt").write_text("\n".join(text).replace("cxxxxxxx", "novel"))
    outcome = cli("fold", tmp_path, f"--corpus=en={tmp_path}/new.txt", "--out", tmp_path / "out")
    assert "49 words, 1 new" in outcome.out
    larger = hnn_dist.load(tmp_path / "out")
    np.testing.assert_array_equal(larger.vectors("en")[:-1], space.vectors("en"))
    assert {each.word for each in larger.lookup("novel", k=8)["novel"]} == set(topics[2])
    same = space.fold_in({"en": tmp_path / "new.txt"}, client=runtime.client)
    np.testing.assert_allclose(same.vectors("en"), larger.vectors("en"), atol=1e-5)


def test_models_are_compared_on_the_pairs_that_all_cover(cli, tmp_path):
    write_vec(tmp_path / "all.vec", WORDS["en"][:20], RAW["en"][:20])
    write_vec(tmp_path / "few.vec", WORDS["en"][:10], RAW["en"][:10])
    (tmp_path / "set.txt").write_text("".join(f"en{i} en{i + 1} {i * 7 % 19}\n" for i in range(19)))
    models = [f"--vectors={name}={tmp_path / name}.vec" for name in ("all", "few")]
    differ = []
    for more in (), ("--common",):
        cli("evaluate", "similarity", tmp_path / "set.txt", *models, *more, "--out", tmp_path / "o")
        (scores,) = json.loads((tmp_path / "o" / "report.json").read_text())["sets"].values()
        differ.append(scores["all"]["spearman"] != pytest.approx(scores["few"]["spearman"]))
    assert differ == [True, False]
