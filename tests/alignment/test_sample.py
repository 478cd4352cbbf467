import numpy as np

from hnn_dist.alignment.sample import NO_PAIRS, Sample, hold_out, spelt_alike


def test_a_sample_is_bounded_and_loses_no_seed_pair():
    rng = np.random.default_rng(0)
    numbered = np.arange(100_000, dtype=np.float32)[:, None]
    seed = np.unique(rng.integers(100_000, size=(9000, 2)), axis=0)
    sample = Sample.of(numbered, numbered, seed, np.array([[1, 2], [3, 70]]), head=50)
    inside = np.column_stack([sample.sources[sample.seed[:, 0]], sample.targets[sample.seed[:, 1]]])
    assert np.array_equal(np.unique(np.concatenate([inside, sample.left_out]), axis=0), seed)
    assert len(sample.sources) <= 6050
    assert np.array_equal(sample.sources[:50], numbered[:50])
    assert sample.alike.tolist() == [[1, 2]]


def test_row_numbers_are_not_spellings():
    words = ["0", "berlin", "house", "1"], ["berlin", "1", "haus", "0"]
    assert spelt_alike(words).tolist() == [[1, 0]]


def test_the_last_words_are_held_out_with_all_their_translations():
    seed = np.array([(i, j) for i in reversed(range(100)) for j in (i, i + 1)])
    kept, held = hold_out(seed)
    assert set(kept[:, 0]) == set(range(75))
    assert set(held[:, 0]) == set(range(75, 100))
    assert len(kept) + len(held) == len(seed)


def test_a_small_seed_is_kept_whole():
    seed = np.arange(60).reshape(30, 2)
    kept, held = hold_out(seed)
    assert np.array_equal(kept, seed)
    assert np.array_equal(held, NO_PAIRS)
