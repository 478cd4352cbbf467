import numpy as np

from hnn_dist.embedding.text.parallel import LONGEST_SENTENCE, count_links
from hnn_dist.kernels.links import NULL_SHARE, TENSION, Sentences, expected_links


def packed(lines):
    return Sentences(np.concatenate(lines).astype(np.int32), np.cumsum([0, *map(len, lines)]))


def test_posteriors_follow_the_model():
    rng = np.random.default_rng(0)
    table = rng.random((3, 4, 2)).astype(np.float32)
    source_null, target_null = rng.random(3), rng.random(4)
    distance = np.abs(np.subtract.outer((np.arange(3) + 0.5) / 3, (np.arange(4) + 0.5) / 4))
    prior = np.exp(-TENSION * distance)
    forward = (1 - NULL_SHARE) * prior / prior.sum(axis=0) * table[..., 0]
    backward = (1 - NULL_SHARE) * prior / prior.sum(axis=1, keepdims=True) * table[..., 1]
    forward /= forward.sum(axis=0) + NULL_SHARE * target_null
    backward /= (backward.sum(axis=1) + NULL_SHARE * source_null)[:, None]

    texts, cells = (packed([range(3)]), packed([range(4)])), np.arange(12, dtype=np.int32)
    found = expected_links(*texts, cells, table.reshape(12, 2), source_null, target_null, False)
    np.testing.assert_allclose(found.reshape(3, 4), forward * backward, rtol=1e-5)


def test_recovers_a_cipher_through_reordering_and_extra_words(runtime):
    rng = np.random.default_rng(0)
    size, particle = 150, 150
    zipf, cipher = 1 / np.arange(3, size + 3), rng.permutation(size)
    source = [rng.choice(size, rng.integers(3, 12), p=zipf / zipf.sum()) for _ in range(1500)]
    target = []
    for line in source:
        order = np.argsort(np.arange(len(line)) + rng.normal(0, 1.5, len(line)))
        target.append(np.insert(cipher[line[order]], rng.integers(len(line), size=1), particle))
    frequencies = np.bincount(np.concatenate(source))
    source += [[], [0] * (LONGEST_SENTENCE + 1)]
    target += [[1], [2]]

    links = count_links(runtime, packed(source), packed(target), (size, size + 1)).toarray()
    np.testing.assert_array_equal(links.argmax(axis=1), cipher)
    right = links[np.arange(size), cipher].sum()
    assert right > 0.97 * links.sum()
    assert right > 0.9 * frequencies.sum()
