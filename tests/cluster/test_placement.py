from collections import Counter

from hnn_dist.cluster.placement import REVIEWS_BEFORE_RETRIAL, Placement, TaskRecord


def owners(placement, homes):
    return "".join(placement.address(home) for home in range(homes))


def play(placement, homes, seconds, rounds=1):
    """Run rounds in which a task takes ``seconds[worker]``."""
    for _ in range(rounds):
        records = [TaskRecord("pass", w, seconds[w]) for w in owners(placement, homes)]
        placement.review(list(seconds), homes, records)
    return owners(placement, homes)


def test_noise_moves_nothing():
    assert play(Placement("abc"), 7, {"a": 1.0, "b": 1.4, "c": 0.9}, rounds=5) == "abcabca"
    assert play(Placement("ab"), 4, {"a": 0.001, "b": 0.01}, rounds=5) == "abab"


def test_one_bad_round_moves_nothing():
    placement = Placement("ab")
    play(placement, 4, {"a": 1, "b": 9})
    assert play(placement, 4, {"a": 1, "b": 1}) == "abab"


def test_a_slow_worker_keeps_a_share_in_proportion():
    found = play(Placement("ab"), 16, {"a": 1, "b": 3}, rounds=2)
    assert Counter(found) == {"a": 12, "b": 4}
    assert set(found[::2]) == {"a"}


def test_a_worker_that_recovers_gets_its_own_blocks_back():
    placement = Placement("abc")
    assert "c" not in play(placement, 6, {"a": 1, "b": 1, "c": 50}, rounds=2)
    recovered = dict.fromkeys("abc", 1)
    assert play(placement, 6, recovered, rounds=REVIEWS_BEFORE_RETRIAL + 1) == "abcabc"


def test_no_worker_takes_over_two_shares():
    seconds = {"a": 1, "b": 1, "c": 90, "d": 90}
    placement = Placement("abcd")
    assert max(Counter(play(placement, 4, seconds | {"a": 0.2}, rounds=2)).values()) == 2


def test_only_the_homes_of_a_worker_that_left_move():
    placement = Placement("abcd")
    placement.review("acd", 12, [])
    found = owners(placement, 12)
    assert Counter(found) == {"a": 4, "c": 4, "d": 4}
    assert all(now == was for now, was in zip(found, "abcd" * 3, strict=True) if was != "b")


def test_a_newcomer_takes_a_share_and_nothing_else_moves():
    placement = Placement("ab")
    placement.review("abc", 6, [])
    assert owners(placement, 6) == "ababcc"


def test_homes_survive_an_empty_cluster():
    placement = Placement("ab")
    placement.review([], 4, [])
    assert placement.address(0) is None
    placement.review("xy", 4, [])
    assert owners(placement, 4) == "xyxy"
