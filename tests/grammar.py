"""A toy language in which only the words, not their tags, decide one attachment."""

import numpy as np

from jobs.papers.parsing.treebank import Sentence

CLASSES = {
    "who": "NOUN",
    "does": "VERB",
    "what": "NOUN",
    "with": "ADP",
    "tool": "NOUN",
    "part": "NOUN",
}
WORDS = 12


def sentences(language, count, seed=0):
    """'Who does what with X'. A tool belongs to the verb, and a part to the object."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        last, head, relation = [("tool", 2, "obl"), ("part", 3, "nmod")][rng.integers(2)]
        kinds = ["who", "does", "what", "with", last]
        forms = [f"{language}{kind}{rng.integers(WORDS)}" for kind in kinds]
        tags, relations = (
            [CLASSES[kind] for kind in kinds],
            ["nsubj", "root", "obj", "case", relation],
        )
        yield Sentence(forms, forms, tags, [2, 0, 2, 5, head], relations)


def vectors(language):
    """Return words, and vectors that show their class in a space common to all languages."""
    words = [f"{language}{kind}{i}" for kind in CLASSES for i in range(WORDS)]
    noise = np.random.default_rng(list(language.encode())).normal(
        0, 0.05, (len(words), len(CLASSES))
    )
    return words, (np.repeat(np.eye(len(CLASSES)), WORDS, axis=0) + noise).astype(np.float32)


def write_treebank(path, trees):
    with path.open("w", encoding="utf-8") as file:
        for tree in trees:
            columns = zip(
                tree.forms, tree.lemmas, tree.tags, tree.heads, tree.relations, strict=True
            )
            for i, (form, lemma, tag, head, relation) in enumerate(columns, 1):
                print(i, form, lemma, tag, "_", "_", head, relation, "_", "_", sep="\t", file=file)
            print(file=file)
    return path
