"""What ``embed`` does by default: it joins, grows, smooths and measures."""

import warnings

import numpy as np
import pytest

import hnn_dist
from hnn_dist.embedding import growth, monolingual, smoothing
from tests.inflected import CONCEPTS, dictionary, forms, text

SEEDED, NEW = range(60), range(60, CONCEPTS)
RARE = 2


@pytest.fixture(scope="module")
def embed(runtime):
    def call(corpora, dictionaries=None, **options):
        options = {"rank": 40, "min_count": 1, "client": runtime.client} | options
        with warnings.catch_warnings(action="ignore"):  # the report has them
            return hnn_dist.embed(corpora, dictionaries, **options)

    return call


@pytest.fixture(scope="module")
def space(embed):
    dictionaries = {f"en-{other}": dictionary("en", other, SEEDED) for other in ("ru", "el")}
    return embed({name: text(name) for name in ("en", "ru", "el")}, dictionaries)


def precision(space, source, target, form=0, borrowed=0):
    """Return how often a word outside the dictionaries finds a form of its translation."""
    right, vectors = forms(target, borrowed), space.vectors(target)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9
    words = [(i, forms(source)[i][form]) for i in NEW]
    known = [(i, space[source][word]) for i, word in words if word in space[source]]
    return np.mean([space.words[target][(vectors @ v).argmax()] in right[i] for i, v in known])


def test_new_words_translate_in_any_alphabet_and_the_report_knows_it(space):
    assert space.report["groups"] == [["en", "ru", "el"]]
    assert not space.report["warnings"]
    for source, target in ("en", "ru"), ("en", "el"), ("ru", "el"):
        assert precision(space, source, target) > 0.9
        measured = space.report["held_out"][f"{source}-{target}"]
        assert measured["precision"]["5"] > 85
        assert sum(band["words"] for band in measured["bands"]) == measured["words"] >= 20
    given = {word for word, _ in dictionary("en", "ru", SEEDED)}
    assert not given & set(space.report["samples"]["en"])
    assert not given & {word for word, _ in space.induced["en-ru"]}


def test_rare_words_gain_most_over_the_papers_vectors(space, embed):
    corpora = {name: text(name) for name in ("en", "ru")}
    paper = embed(corpora, {"en-ru": dictionary("en", "ru", SEEDED)}, preset="paper")
    np.testing.assert_array_equal(paper.vectors("en"), paper.decomposition.U[: len(paper["en"])])
    assert not paper.induced
    assert precision(space, "en", "ru", RARE) > max(0.9, precision(paper, "en", "ru", RARE) + 0.2)
    with pytest.raises(KeyError):
        paper["en"][forms("en")[99][0] + "x"]


def test_every_use_of_a_saved_space_places_a_word_never_seen(space, runtime, tmp_path, cli):
    space.save(tmp_path / "model.h5")
    space, word = hnn_dist.load(tmp_path / "model.h5"), forms("en")[99][0] + "x"
    assert word not in space["en"]
    space.model("en", "ru", client=runtime.client)
    with pytest.warns(hnn_dist.DataWarning, match="placed by its spelling"):
        (best,) = space.lookup(word, source="en", target="ru", k=1)[word]
    assert best.word in forms("ru")[99]
    outcome = cli("lookup", tmp_path / "model.h5", word, "0000", "--from", "en", "--to", "ru")
    assert outcome.out.splitlines()[1].split("\t")[2] == best.word
    assert (outcome.code, "'0000' is not among" in outcome.err) == (2, True)

    encoded = space.encode([word, forms("en")[99][0]], "en")
    assert encoded[0] @ encoded[1] > 0.9
    lines = text("en")[:500] + [f"{word} {line}" for line in text("en")[:5]]  # stray contexts
    folded = space.fold_in({"en": lines}, client=runtime.client)
    assert folded["en"][word] @ space["en"][word] > 0.5


def test_identical_strings_join_languages_unless_they_mean_nothing(embed):
    corpora = {"en": text("en"), "es": text("es", 45), "el": text("el", 45, shuffled=True)}
    space = embed(corpora | {"ru": text("ru")})
    assert space.report["groups"] == [["en", "es"], ["el"], ["ru"]]
    assert space.report["held_out"]["en-es"]["identical_strings"]
    assert precision(space, "en", "es", borrowed=45) > 0.9
    assert any("could not be joined" in kind for kind in space.report["warnings"])
    for other in "el", "ru":
        with pytest.raises(hnn_dist.InputError, match=f"joined en and {other}"):
            space.model("en", other)


def test_one_pair_joins_nothing(embed):
    space = embed(
        {name: text(name) for name in ("en", "ru")}, {"en-ru": dictionary("en", "ru", [0])[:1]}
    )
    assert space.report["groups"] == [["en"], ["ru"]]


def test_a_useless_dictionary_is_called_so(embed):
    pairs = [(a[0], b[0]) for a, b in zip(forms("en"), forms("ru")[1:], strict=False)]
    space = embed({name: text(name) for name in ("en", "ru")}, {"en-ru": pairs})
    assert any("translates few words" in kind for kind in space.report["warnings"])


def test_bands_of_any_height_give_the_same_vectors(embed, monkeypatch):
    whole = embed({"en": text("en")}).vectors("en")
    for module in monolingual, smoothing, growth:
        monkeypatch.setattr(module, "HEAD", 200)
    np.testing.assert_allclose(embed({"en": text("en")}).vectors("en"), whole, atol=1e-4)


def test_sentences_and_given_pairs_are_found(space):
    a, b = (np.array(forms(name))[:, 0] for name in ("en", "ru"))
    lines = np.random.default_rng(0).integers(CONCEPTS, size=(200, 5))
    x, y = space.encode(a[lines].tolist(), "en"), space.encode(b[lines].tolist(), "ru")
    assert np.mean((x @ y.T).argmax(axis=1) == np.arange(200)) > 0.95
    assert min(space["en"][a[i]] @ space["ru"][b[i]] for i in SEEDED) > 0.95
