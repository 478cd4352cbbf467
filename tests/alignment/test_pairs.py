import numpy as np

from hnn_dist.alignment.pairs import (
    NO_PAIRS,
    among,
    clear_winner,
    hits,
    hold_out,
    identical_pairs,
    merged,
)


def test_row_numbers_are_not_spellings():
    words = ["0", "berlin", "house", "1"], ["berlin", "1", "haus", "0"]
    assert identical_pairs(words).tolist() == [[1, 0]]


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


def test_any_gold_translation_is_a_hit():
    gold = np.array([[7, 1], [3, 5], [7, 2], [9, 5]])
    assert hits(gold, np.array([5, 2, 1])).tolist() == [True, True, False]


def test_a_lucky_lead_does_not_displace_the_usual_values():
    usual = np.arange(200) < 100
    lucky, clear = (np.arange(200) >= 20) & (np.arange(200) < 130), np.arange(200) < 108
    assert lucky.sum() > clear.sum() > usual.sum()
    assert clear_winner([usual, lucky], 0) == 0
    assert clear_winner([usual, lucky, clear], 0) == 2


def test_pairs_are_merged_and_compared_as_wholes():
    first, second = np.array([[5, 1], [0, 2]]), np.array([[0, 2], [1, 5], [0, 1]])
    assert merged([first, second]).tolist() == [[5, 1], [0, 2], [1, 5], [0, 1]]
    assert among(second, first).tolist() == [True, False, False]
    assert merged([]).shape == (0, 2)
