"""Made-up languages with inflected words, whose texts are independent and mean alike."""

import numpy as np

CONCEPTS, FORMS = 150, 3
ALPHABETS = {
    "en": "abcdefghijklm",
    "es": "nopqrstuvwxyz",
    "ru": "абвгдежзиклмн",
    "el": "αβγδεζηθικλμν",
}
_NEAR = np.random.default_rng(0).integers(CONCEPTS, size=(CONCEPTS, 4))


def stems(count, alphabet, rng):
    return ["".join(letters) for letters in rng.choice(list(alphabet), (count, 7))]


def forms(language, borrowed=0):
    """Return each concept's words, the last a rare one. The first ``borrowed`` are English."""
    alphabet = ALPHABETS[language]
    own = stems(CONCEPTS, alphabet, np.random.default_rng(ord(alphabet[0])))
    words = [[stem + ending for ending in alphabet[:FORMS]] for stem in own]
    return forms("en")[:borrowed] + words[borrowed:] if borrowed else words


def text(language, borrowed=0, *, shuffled=False):
    """Return random walks over the concepts. If ``shuffled``, the words mean other ones."""
    rng, words = np.random.default_rng(list(language.encode())), np.array(forms(language, borrowed))
    words = rng.permutation(words) if shuffled else words
    walks = [rng.integers(CONCEPTS, size=5000)]
    for _ in range(5):
        walks.append(_NEAR[walks[-1], rng.integers(4, size=5000)])
    chosen = rng.choice(FORMS, (5000, 6), p=[0.6, 0.39, 0.01])
    return [" ".join(line) for line in words[np.transpose(walks), chosen]]


def dictionary(source, target, concepts):
    """Return the pairs of the frequent forms of some concepts."""
    a, b = forms(source), forms(target)
    return [(a[i][form], b[i][other]) for i in concepts for form in (0, 1) for other in (0, 1)]
