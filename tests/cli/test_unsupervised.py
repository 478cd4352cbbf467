"""A mapping from the vectors alone, and vectors that share no space."""

import json

import numpy as np
import pytest

import hnn_dist
from hnn_dist import InputError
from hnn_dist.alignment.unsupervised import find_seed
from hnn_dist.kernels.pool import DevicePool
from tests.languages import topical

X, Y = topical()
ORDER = np.random.default_rng(1).permutation(len(Y))


@pytest.fixture
def fit(runtime):
    return lambda *sides, **options: hnn_dist.fit(*sides, client=runtime.client, **options)


@pytest.mark.parametrize("targets", [Y, Y[:640], np.hstack([Y, Y[:, :8] / 50])], ids=np.shape)
def test_bare_arrays_in_any_order_are_matched(fit, targets):
    order = ORDER[len(targets) > ORDER]
    first = fit(X, targets[order], unsupervised=True).search(k=1).indices[:, 0]
    assert np.mean(first[order] == np.arange(len(order))) > 0.97


@pytest.mark.slow
def test_spellings_are_not_used(cli, tmp_path):
    words = [f"w{i}" for i in range(len(X))]
    np.savez(tmp_path / "x.npz", vectors=X, words=words)
    np.savez(tmp_path / "y.npz", vectors=Y[ORDER], words=words)  # every name misleads
    files = tmp_path / "x.npz", tmp_path / "y.npz", "--out", tmp_path / "out"
    assert cli("translate", *files, "--unsupervised").code == 0
    first = hnn_dist.load(tmp_path / "out").search(k=1).indices[:, 0]
    assert np.mean(ORDER[first] == np.arange(len(X))) > 0.97
    facts = json.loads((tmp_path / "out" / "report.json").read_text())["alignment"]["mapping"]
    assert (facts["seed"], facts["agreement"] > 0.9) == ("unsupervised", True)


@pytest.mark.parametrize(
    ("count", "d"), [(700, 32), (300, 8), (500, 3), (100, 64), (12, 4), (1, 3)]
)
@pytest.mark.parametrize("kind", ["topics", "noise"])
@pytest.mark.slow
def test_unrelated_vectors_are_a_failure(kind, count, d):
    sides = [topical(count, d, seed=seed)[0] for seed in (1, 2)]
    if kind == "noise":
        sides = np.random.default_rng(0).standard_normal((2, count, d))
    with pytest.raises(InputError, match="failed to find a mapping"):
        find_seed(*sides, DevicePool())


def test_a_failure_writes_no_lexicon_and_a_refusal_names_the_option(cli, tmp_path):
    for name, seed in ("x", 1), ("y", 2):
        np.save(tmp_path / name, topical(300, seed=seed)[0])
    command = "translate", tmp_path / "x.npy", tmp_path / "y.npy", "--out", tmp_path / "out"
    assert "--unsupervised to do without" in cli(*command).err
    outcome = cli(*command, "--unsupervised")
    assert (outcome.code, "failed to find a mapping" in outcome.err) == (2, True)
    assert not (tmp_path / "out" / "lexicon.tsv").exists()


@pytest.mark.parametrize("given", [{"aligned": True}, {"pairs": [[0, 0], [1, 1]]}])
def test_it_cannot_go_with_a_seed_or_aligned_vectors(fit, given):
    with pytest.raises(InputError, match="cannot go with"):
        fit(X, Y, unsupervised=True, **given)


def test_threads_change_nothing():
    alone, together = (
        find_seed(X[:300], Y[:300], DevicePool("cpu", threads))[0] for threads in (1, 2)
    )
    np.testing.assert_array_equal(alone, together)


def test_aligned_vectors_that_share_no_space_get_a_warning(fit, recwarn):
    noise = np.random.default_rng(0).standard_normal((2, 1000, 64))
    noise[1, :50] = noise[0, :50] + noise[1, :50] / 2
    for x, y in (X[:350], X[350:]), noise:  # no partners but shared topics; few partners
        fit(x, y, method="nn")
    assert "share no space" not in str([each.message for each in recwarn])
    fit(X, Y, method="nn")
    assert "share no space" in str([each.message for each in recwarn])


def with_copies(rows, noise, groups, rng):
    """Put as many copies of a few of the rows, in groups of unequal size, before the rows."""
    copies = rows[rng.zipf(1.5, len(rows)) % groups]
    return np.vstack([copies + noise * rng.standard_normal(rows.shape), rows])


@pytest.mark.parametrize("noise", [0, 0.01, 0.3, 0.6])
@pytest.mark.parametrize(("groups", "copied"), [(1, "x"), (1, "y"), (1, "xy"), (30, "xy")])
@pytest.mark.slow
def test_copies_do_not_make_unrelated_vectors_agree(noise, groups, copied):
    rng = np.random.default_rng(0)
    sides = dict(zip("xy", rng.standard_normal((2, 300, 64)), strict=True))
    sides |= {name: with_copies(sides[name], noise, groups, rng) for name in copied}
    with pytest.raises(InputError, match="failed to find a mapping"):
        find_seed(*sides.values(), DevicePool())


@pytest.mark.parametrize("noise", [0, 0.05])
def test_related_vectors_are_matched_among_copies(noise):
    x, y = X[:300], Y[:300]
    rng = np.random.default_rng(0)
    sides = with_copies(x, noise, 1, rng), with_copies(y[::-1], noise, 1, rng)
    i, j = find_seed(*sides, DevicePool())[0].T
    assert np.sum(i - 300 == 599 - j) > 270


def test_many_copies_of_fewer_vectors_than_dimensions_are_a_failure():
    sides = np.random.default_rng(0).standard_normal((2, 50, 150)).repeat(8, axis=1)
    with pytest.raises(InputError, match="50 distinct words"):
        find_seed(*sides, DevicePool())
