"""Train the parser, parse with it, and score the result."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from jobs.papers.parsing import network
from jobs.papers.parsing.network import Batch
from jobs.papers.parsing.transitions import ABSENT, ROOT, WORD_SLOTS, State, oracle
from jobs.papers.parsing.treebank import Sentence

BATCH = 512
LEARNING_RATE = 4e-3
WORD_DROPOUT = 0.2
"""The share of words hidden in training, so that the parser copes with those that lack a vector."""

_NO_TAG, _ROOT_TAG, _UNKNOWN_TAG = range(3)


class Tokens:
    """The words of a treebank in one array: place 0 is no word, and a root opens each sentence.

    Tags and relations are numbered as they occur in ``training``.

    Attributes
    ----------
    spellings : list of str
        The distinct forms. A table of vectors has a row of zeros, then a row for each of these.
    """

    def __init__(self, sentences: Sequence[Sentence], training: Sequence[Sentence]) -> None:
        self.sentences = sentences
        self.relations = _numbered((name for s in training for name in s.relations), 0)
        known = _numbered((tag for s in training for tag in s.tags), _UNKNOWN_TAG + 1)
        forms = _numbered((form for s in sentences for form in s.forms), 1)
        self.spellings, self.tag_count = list(forms), len(known) + _UNKNOWN_TAG + 1
        words, tags, roots = [0], [_NO_TAG], []
        for sentence in sentences:
            roots.append(len(words))
            words += [0, *(forms[form] for form in sentence.forms)]
            tags += [_ROOT_TAG, *(known.get(tag, _UNKNOWN_TAG) for tag in sentence.tags)]
        self.words, self.tags, self.roots = np.array(words), np.array(tags), np.array(roots)

    def batch(self, sentences: np.ndarray, features: np.ndarray) -> Batch:
        """Look up the :meth:`State.features` of states in the given sentences."""
        slots, relations = features[:, :WORD_SLOTS], features[:, WORD_SLOTS:]
        places = np.where(slots == ABSENT, 0, slots + self.roots[sentences, None])
        return Batch(self.words[places], self.tags[places], relations - ABSENT)


class Examples:
    """The states on the way to each tree that the transitions can build, and the right actions."""

    def __init__(self, sentences: Sequence[Sentence]) -> None:
        self.tokens = Tokens(sentences, sentences)
        trees = [np.empty((0, len(State(0).features()) + 2), np.int32)]
        for number, sentence in enumerate(sentences):
            path = oracle(sentence.heads, [self.tokens.relations[r] for r in sentence.relations])
            steps = [[number, action, *state.features()] for state, action in path]
            if len(steps) == 2 * len(sentence.heads):
                trees.append(np.array(steps, np.int32))
        rows = np.concatenate(trees)
        self.sentences, self.actions, self.features = rows[:, 0], rows[:, 1], rows[:, 2:]


def train(examples: Examples, vectors: np.ndarray, *, epochs: int, seed: int) -> network.Weights:
    """Fit the network, with a rate that falls to zero. ``vectors`` is left as it is."""
    rng = np.random.default_rng(seed)
    tags, relations = examples.tokens.tag_count, len(examples.tokens.relations)
    weights = network.initial_weights(vectors.shape[1], tags, relations + 1, 2 * relations + 1, rng)
    optimiser, batches = network.Adam(weights), math.ceil(len(examples.actions) / BATCH)
    for epoch in range(epochs):
        order = rng.permutation(len(examples.actions))
        for step, rows in enumerate(np.array_split(order, batches), epoch * batches):
            batch = examples.tokens.batch(examples.sentences[rows], examples.features[rows])
            batch.words[rng.random(batch.words.shape) < WORD_DROPOUT] = 0
            _, gradient = network.gradients(weights, vectors, batch, examples.actions[rows], rng)
            optimiser.step(gradient, LEARNING_RATE * (1 - step / (epochs * batches)))
    return weights


def parse(weights: network.Weights, tokens: Tokens, vectors: np.ndarray) -> list[Sentence]:
    """Return the sentences with predicted trees. All of them advance together, a step at a time."""
    names, projected = list(tokens.relations), vectors @ weights["words"]
    kinds = [0, *[1, 2] * len(names)]
    states = [State(len(sentence.forms)) for sentence in tokens.sentences]
    for first in range(0, len(states), BATCH):
        active = list(range(len(states))[first : first + BATCH])
        while active := [i for i in active if not states[i].finished]:
            features = np.array([states[i].features() for i in active])
            scores = network.scores(weights, projected, tokens.batch(np.array(active), features))
            scores[~np.array([states[i].allowed() for i in active])[:, kinds]] = -np.inf
            for i, action in zip(active, scores.argmax(axis=1).tolist(), strict=True):
                states[i].apply(action)
    return [
        replace(
            sentence,
            heads=state.heads[ROOT + 1 : -1],
            relations=[names[number] for number in state.relations[ROOT + 1 : -1]],
        )
        for sentence, state in zip(tokens.sentences, states, strict=True)
    ]


def attachment_scores(gold: Sequence[Sentence], parsed: Sequence[Sentence]) -> tuple[float, float]:
    """Return LAS and UAS in percent, as the CoNLL 2018 shared task counts them on gold words.

    Every syntactic word counts, punctuation included, and relations are compared without subtypes.
    """
    pairs = list(zip(gold, parsed, strict=True))
    heads = np.concatenate([np.equal(a.heads, b.heads) for a, b in pairs])
    relations = np.concatenate([np.equal(a.relations, b.relations) for a, b in pairs])
    return 100 * float((heads & relations).mean()), 100 * float(heads.mean())


def _numbered(names: Iterable[str], first: int) -> dict[str, int]:
    return {name: number for number, name in enumerate(dict.fromkeys(names), first)}
