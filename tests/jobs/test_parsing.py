from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from hnn_dist import InputError
from jobs.papers.parsing import __main__ as parsing
from jobs.papers.parsing import network
from jobs.papers.parsing.parser import Examples, attachment_scores, parse, train
from jobs.papers.parsing.transitions import CHILD_SLOTS, WORD_SLOTS, State, oracle
from jobs.papers.parsing.treebank import Sentence
from tests import grammar


def is_projective_tree(heads):
    """One root, no cycle, and no two arcs that cross."""

    def reaches_root(word):
        for _ in heads:
            word = word and heads[word - 1]
        return word == 0

    arcs = [sorted(arc) for arc in enumerate(heads, 1)]
    crossing = any(a < c < b < d for a, b in arcs for c, d in arcs)
    return heads.count(0) == 1 and all(map(reaches_root, range(1, len(heads) + 1))) and not crossing


def test_the_oracle_rebuilds_exactly_the_projective_trees():
    for heads in product(range(6), repeat=5):
        actions = [action for _, action in oracle(heads, range(5))]
        assert (len(actions) == 10) == is_projective_tree(heads)
        if len(actions) == 10:
            state = State(5)
            for action in actions:
                state.apply(action)
            assert (state.heads[1:-1], state.relations[1:-1]) == (list(heads), list(range(5)))


def test_a_state_shows_the_outermost_dependents():
    states = [state.features() for state, _ in oracle([4, 4, 4, 0, 4], [1, 2, 3, 0, 5])]
    assert states[-1] == [4, 0, -1, -1, -1, -1, 1, 2, 5, *[-1] * 5, 1, 2, 5, *[-1] * 5]


def test_gradients_agree_with_finite_differences():
    rng = np.random.default_rng(0)
    weights = {k: v.astype(float) for k, v in network.initial_weights(5, 4, 3, 6, rng).items()}
    vectors, actions = rng.normal(size=(9, 5)), rng.integers(6, size=7)
    shapes = (9, WORD_SLOTS), (4, WORD_SLOTS), (3, CHILD_SLOTS)
    batch = network.Batch(*(rng.integers(size, size=(7, slots)) for size, slots in shapes))

    def evaluate(**changed):
        dropout = np.random.default_rng(1)
        return network.gradients(weights | changed, vectors, batch, actions, dropout)

    for name, slope in evaluate()[1].items():
        step = 1e-7 * rng.normal(size=slope.shape)
        above, below = (evaluate(**{name: weights[name] + sign * step})[0] for sign in (1, -1))
        assert (above - below) / 2 == pytest.approx(np.sum(slope * step), rel=1e-4)


def test_any_weights_give_trees_and_leave_the_vectors_alone():
    lengths = [1, 2, 9, 30]
    trees = [
        Sentence(["w"] * n, ["w"] * n, ["X"] * n, list(range(n)), ["dep"] * n) for n in lengths
    ]
    examples = Examples([*trees, *grammar.sentences("en", 3)])
    vectors = np.ones((len(examples.tokens.spellings) + 1, 4), np.float32)
    weights = train(examples, vectors, epochs=1, seed=0)
    assert (vectors == 1).all()
    for name, values in train(examples, vectors, epochs=1, seed=0).items():
        np.testing.assert_array_equal(values, weights[name])
    weights["output"] = np.random.default_rng(0).normal(size=weights["output"].shape)
    parsed = parse(weights, examples.tokens, vectors)
    assert all(is_projective_tree(sentence.heads) for sentence in parsed)


def test_scores_count_words_and_need_the_head_for_the_label():
    long, short = next(grammar.sentences("en", 1)), Sentence(["."], ["."], ["PUNCT"], [0], ["root"])
    wrong = replace(long, heads=[3, *long.heads[1:]], relations=[*long.relations[:4], "dep"])
    assert attachment_scores([long, short], [wrong, short]) == pytest.approx(
        (100 * 4 / 6, 100 * 5 / 6)
    )


@pytest.mark.slow
def test_shared_vectors_carry_a_parser_to_another_language(script, monkeypatch):
    for name, language, count in (("train", "en", 300), ("dev", "en", 60), ("test", "es", 60)):
        grammar.write_treebank(Path(name), grammar.sentences(language, count, seed=len(name)))
        rows = zip(*grammar.vectors(language), strict=True)
        Path(language).write_text("".join(f"{w} {' '.join(map(str, row))}\n" for w, row in rows))
    line = "--train train --dev dev --test test --vectors shared=en,es --seeds 2 --epochs 10"
    tables = (control, shared), _ = script(parsing, line)
    assert (shared["LAS"], shared["UAS"], shared["Words with a vector, %"]) == (100, 100, 100)
    # Tags alone decide four words of the five, and leave the last to chance.
    assert 85 < control["LAS"] < 95

    Path("out/results.json").unlink()
    monkeypatch.delattr(parsing, "train")
    assert script(parsing, line) == tables
    with pytest.raises(InputError, match="a vector for no word of train"):
        script(parsing, line.replace("en,es", "es,en"), out="swapped")
