import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from hnn_dist.io.stored.checkpoint import Checkpoint


@dataclass(frozen=True)
class Step:
    size: float


@dataclass(frozen=True)
class State:
    bias: np.ndarray
    passes: int
    error: float
    steps: tuple[Step, ...]
    last: Step | None
    extras: dict


STATE = State(
    np.linspace(0, 1, 300, dtype=np.float32),
    7,
    float("inf"),
    (Step(0.1), Step(1 / 3)),
    None,
    {"folder": Path("a/b"), "words": ["x", "ÿ"], "scale": np.float32(2)},
)


def test_a_state_comes_back_exactly(tmp_path):
    Checkpoint(tmp_path, "solve", "inputs").save(STATE)
    checkpoint = Checkpoint(tmp_path, "solve", "inputs")
    state = checkpoint.load(State)
    assert state.bias.dtype == np.float32
    assert np.array_equal(state.bias, STATE.bias)
    assert replace(state, bias=None) == replace(STATE, bias=None)
    assert checkpoint.resumed


@pytest.mark.parametrize(
    "other",
    [
        ("abd", Step(1.0), np.zeros((2, 3))),
        ("abc", Step(1.0000001), np.zeros((2, 3))),
        ("abc", Step(1.0), np.zeros((3, 2))),
        ("abc", Step(1.0), np.zeros((2, 3), np.int64)),
        ("abc", Step(1.0), np.eye(2, 3)),
    ],
)
def test_another_identity_never_loads_it(tmp_path, other):
    saved = Checkpoint(tmp_path, "solve", "abc", Step(1.0), np.zeros((2, 3)))
    saved.save(STATE)
    stranger = Checkpoint(tmp_path, "solve", *other)
    assert stranger.load(State) is None
    saved.path.rename(stranger.path)
    assert stranger.load(State) is None


def test_damage_anywhere_gives_the_true_state_or_none(tmp_path):
    checkpoint = Checkpoint(tmp_path, "solve")
    checkpoint.save(STATE)
    whole = checkpoint.path.read_bytes()
    for at in range(0, len(whole), 7):
        checkpoint.path.write_bytes(whole[:at])
        assert checkpoint.load(State) is None
        checkpoint.path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        state = checkpoint.load(State)
        assert state is None or (np.array_equal(state.bias, STATE.bias) and state.passes == 7)


def test_a_pickle_inside_is_not_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "sprung",)

    checkpoint = Checkpoint(tmp_path, "solve")
    with zipfile.ZipFile(checkpoint.path, "w") as archive, archive.open("header.npy", "w") as file:
        np.save(file, np.array([Trap()], dtype=object))
    assert checkpoint.load(State) is None
    assert not (tmp_path / "sprung").exists()


def test_an_interrupted_save_keeps_the_last_state(tmp_path, monkeypatch):
    def interrupted(file, **arrays):
        file.write(b"PK")
        raise KeyboardInterrupt

    checkpoint = Checkpoint(tmp_path, "solve")
    checkpoint.save(STATE)
    monkeypatch.setattr(np, "savez", interrupted)
    with pytest.raises(KeyboardInterrupt):
        checkpoint.save(replace(STATE, passes=8))
    assert checkpoint.load(State).passes == 7
    assert list(tmp_path.iterdir()) == [checkpoint.path]


def test_a_save_is_due_after_twenty_times_its_cost(tmp_path, monkeypatch):
    moments = iter([0, 0, 1, 1, 20, 22])
    monkeypatch.setattr("hnn_dist.io.stored.checkpoint.monotonic", lambda: next(moments))
    checkpoint = Checkpoint(tmp_path, "solve")
    assert checkpoint.due
    checkpoint.save(STATE)
    assert not checkpoint.due
    assert checkpoint.due


def test_another_release_computes_it_again(tmp_path, monkeypatch):
    Checkpoint(tmp_path, "solve").save(STATE)
    monkeypatch.setattr("hnn_dist.io.stored.checkpoint.__version__", "99.0")
    assert Checkpoint(tmp_path, "solve").load(State) is None


def test_a_limit_on_iterations_is_saved_but_is_no_part_of_the_key(tmp_path):
    state = replace(STATE, extras={"max_passes": 5})
    Checkpoint(tmp_path, "solve", state).save(state)
    later = Checkpoint(tmp_path, "solve", replace(STATE, extras={"max_passes": None}))
    assert later.load(State).extras == {"max_passes": 5}


def test_an_array_of_objects_is_keyed_by_its_contents(tmp_path):
    def path(*words):
        return Checkpoint(tmp_path, "solve", np.array([w.upper() for w in words], object)).path

    kept = [path("ab", "cd"), path("ab", "ce")]
    assert path("ab", "cd") == kept[0] != kept[1]
