import json
from dataclasses import fields

import numpy as np
import pytest
from scipy.linalg import orthogonal_procrustes
from scipy.stats import ortho_group

from hnn_dist.alignment import self_learning
from hnn_dist.alignment.linear import Mapping, Moments
from hnn_dist.alignment.pairs import NO_PAIRS
from hnn_dist.alignment.projection import fit_normalization
from hnn_dist.alignment.self_learning import SampleIndex
from hnn_dist.alignment.settings import AlignmentOptions
from hnn_dist.errors import InputError
from hnn_dist.io.vectors.word2vec import write_vec
from hnn_dist.kernels.pool import DevicePool
from hnn_dist.options import build
from hnn_dist.retrieval.prepare import AlignmentProblem, fit_alignment, prepare
from hnn_dist.retrieval.settings import RetrievalOptions
from hnn_dist.retrieval.tuning import TuningProblem
from tests.languages import Languages, languages

SEED, UNSEEN = slice(300), slice(300, None)
RETRIEVAL = {field.name for field in fields(RetrievalOptions)}


@pytest.fixture(scope="module")
def data():
    return languages(noise=0.4, stretch=0.6)


@pytest.fixture
def run(runtime):
    def run(data, pairs, *, words=None, aligned=False, rivals=(), held_out=False, **options):
        retrieval = {name: options.pop(name) for name in RETRIEVAL & set(options)}
        return prepare(
            runtime,
            data.x,
            data.y,
            pairs=pairs,
            words=words,
            aligned=aligned,
            alignment=build(AlignmentOptions, options),
            retrieval=build(RetrievalOptions, retrieval),
            rivals=rivals,
            held_out_mapping=held_out,
        )

    return run


def precision(data, prepared):
    return data.precision(prepared.source, prepared.target, UNSEEN)


def problem_of(data, seed, metric="cosine"):
    shape = len(data.x), len(data.y)
    methods = [RetrievalOptions(method=method, metric=metric) for method in ("hnn", "isf", "csls")]
    return AlignmentProblem(
        SampleIndex.choose(shape, data.pairs(slice(seed)), NO_PAIRS),
        Mapping(*(fit_normalization("unit,center,unit", side) for side in (data.x, data.y))),
        AlignmentOptions(),
        Moments.of(data.x, data.y, NO_PAIRS),
        TuningProblem(methods, None, shape),
        has_dictionary=True,
    )


@pytest.mark.slow
def test_the_number_of_threads_changes_no_bit():
    data = languages(3200, 16, noise=0.3, stretch=0.6)  # enough pairs for half precision
    one, three = (
        fit_alignment(problem_of(data, 400), (data.x, data.y), DevicePool("cpu", threads))
        for threads in (1, 3)
    )
    assert (one.facts, one.tuned, one.contrast) == (three.facts, three.tuned, three.contrast)
    assert np.array_equal(one.mapping.source.apply(data.x), three.mapping.source.apply(data.x))
    assert one.facts["kind"] == "contrastive"


@pytest.mark.parametrize("method", ["hnn", "nn"])  # with and without tuning
def test_the_held_out_mapping_is_fitted_to_the_other_pairs(run, data, method):
    options = {"mapping": "procrustes", "normalize": "none", "method": method}
    found = run(data, data.pairs(SEED), held_out=True, **options).held_out_mapping
    assert found.held_out.tolist() == list(range(225, 300))
    expected = orthogonal_procrustes(data.x[:225], data.y[data.truth[:225]])[0]
    np.testing.assert_allclose(found.source.apply(np.eye(24)), expected, atol=1e-4)


def test_the_defaults_beat_procrustes_and_say_what_they_chose(run, data):
    ours = run(data, data.pairs(SEED), rivals=("isf", "csls"))
    plain = run(data, data.pairs(SEED), mapping="procrustes", method="nn")
    assert precision(data, ours) > max(90, precision(data, plain) + 15)
    report = json.loads(json.dumps(ours.report))
    assert report["mapping"]["fitted_pairs"] > 500
    assert report["tuning"]["hnn"]["chosen"]["epsilon"] == ours.settings.epsilon
    assert "75 held-out words" in report["tuning"]["csls"]["why"]
    assert [each.method for each in ours.rivals] == ["isf", "csls"]


@pytest.mark.parametrize("mapping", ["least-squares", "cca", "reweighted", "contrastive"])
def test_a_stated_mapping_is_fitted_to_the_whole_seed_and_nothing_else(run, data, mapping):
    prepared = run(data, data.pairs(SEED), mapping=mapping)
    facts = prepared.report["mapping"]
    assert (facts["kind"], facts["self_learning"], facts["fitted_pairs"]) == (mapping, 0, 300)
    assert precision(data, prepared) > 70


def test_the_paper_preset_is_procrustes_on_raw_vectors(run, data):
    prepared = run(data, data.pairs(SEED), preset="paper")
    expected = orthogonal_procrustes(data.x[SEED], data.y[data.truth[SEED]])[0]
    np.testing.assert_allclose(prepared.source.apply(np.eye(24)), expected, atol=1e-4)
    assert (prepared.settings.epsilon, prepared.settings.balance) == (1 / 30, 1)
    assert (prepared.target.steps, prepared.target_weights) == ((), None)
    assert run(data, data.pairs(SEED), preset="paper", balance=0.5).settings.balance == 0.5


def test_a_stated_balance_means_uniform_marginals_unless_others_are_stated(run):
    data = languages(untranslated=0.8)

    def weights(**options):
        return run(data, data.pairs(SEED), mapping="reweighted", **options).target_weights

    assert weights() is not None
    assert weights(balance=0.9) is None
    assert np.all(np.diff(weights(balance=0.9, marginals="rank")) < 0)


def test_seed_pairs_beyond_the_sample_still_count(run, monkeypatch):
    monkeypatch.setattr(self_learning, "_PAIRS_BEYOND_HEAD", 50)
    monkeypatch.setattr("hnn_dist.retrieval.prepare._PAIRS_PER_TASK", 700)
    big = languages(21_000, 4)
    pairs = big.pairs(slice(None))
    prepared = run(big, pairs, mapping="procrustes", normalize="none", method="nn")
    expected = orthogonal_procrustes(big.x.astype(float), big.y[big.truth].astype(float))[0]
    np.testing.assert_allclose(prepared.source.apply(np.eye(4)), expected, atol=1e-6)


@pytest.mark.parametrize("seeded", [False, True])
def test_aligned_vectors_are_untouched_and_epsilon_follows_their_scale(run, seeded):
    near = languages(rotate=False)
    far = Languages(near.x * 1024, near.y * 1024, near.truth)
    pairs = near.pairs(SEED) if seeded else None
    small, large = (run(each, pairs, aligned=True, metric="sqeuclidean") for each in (near, far))
    assert small.source.steps == small.target.steps == ()
    assert large.settings.epsilon == pytest.approx(2**20 * small.settings.epsilon, rel=0.01)
    assert ("fixed values" in small.report["tuning"]["hnn"]["why"]) != seeded


def test_unsorted_vectors_get_uniform_marginals(run):
    shuffled = languages(shuffle=100)
    prepared = run(shuffled, shuffled.pairs(SEED), metric="sqeuclidean")
    assert (prepared.report["marginals"], prepared.target_weights) == ("uniform", None)
    assert precision(shuffled, prepared) > 98


def test_procrustes_is_kept_when_it_is_clearly_best(run):
    noisy = languages(600, 64, noise=1.0)
    noisy.x[UNSEEN] = languages(600, 64, seed=1).x[UNSEEN]  # words with no translation
    prepared = run(noisy, noisy.pairs(SEED), method="nn")
    scores = prepared.report["mapping"]["held_out_nn_precision"]
    assert prepared.report["mapping"]["kind"] == "procrustes"
    assert scores["procrustes"] > scores["contrastive"]


@pytest.mark.parametrize("wider", ["x", "y"])
@pytest.mark.parametrize("mapping", ["auto", "procrustes", "least-squares", "cca", "contrastive"])
def test_sides_of_different_dimensions_are_mapped(run, mapping, wider):
    data = languages(400, 12, noise=0.05)
    wide = getattr(data, wider) @ ortho_group.rvs(17, random_state=0)[:12].astype(np.float32)
    data = Languages(*((wide, data.y) if wider == "x" else (data.x, wide)), data.truth)
    assert precision(data, run(data, data.pairs(SEED), mapping=mapping)) > 95
    with pytest.raises(
        InputError, match=r"dimensions and targets have 1., so they are not aligned"
    ):
        run(data, None, aligned=True)


def test_identical_spellings_are_a_seed(run, data):
    source = [f"name{i}" if i % 8 == 0 else f"s{i}" for i in range(800)]
    target = [source[i].replace("s", "t") for i in np.argsort(data.truth)]
    prepared = run(data, None, words=(source, target))
    assert prepared.report["mapping"]["seed_pairs"] == 100
    assert precision(data, prepared) > 90


def test_a_wrong_seed_draws_a_warning(notes, run, data):
    run(data, np.arange(300).repeat(2).reshape(-1, 2), method="nn", self_learning=0)
    assert "translates few words" in str(notes)


@pytest.mark.parametrize(("m", "n"), [(1, 1), (12, 12), (3, 800), (800, 3), (250, 800)])
@pytest.mark.parametrize("options", [{}, {"mapping": "contrastive", "self_learning": 2}])
def test_any_shape_gives_finite_results(run, m, n, options):
    exact = languages(800, 4, noise=0, shuffle=0)
    part = Languages(exact.x[:m], exact.y[:n], exact.truth[:m])
    prepared = run(part, part.pairs(slice(min(m, n, 8))), **options)
    assert np.isfinite(prepared.source.apply(part.x)).all()
    assert 0 < prepared.settings.epsilon < np.inf
    if m == n == 12 and not options:
        assert part.precision(prepared.source, prepared.target) == 100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "with pairs"),
        ({"words": ([*map(str, range(800))],) * 2}, "only 0 words"),
        ({"aligned": True, "mapping": "cca"}, "not mapped"),
        ({"aligned": True, "self_learning": 2}, "not mapped"),
        ({"aligned": True, "method": "csls", "marginals": "rank"}, "only HNN"),
    ],
)
def test_contradictions_are_refused(run, data, options, message):
    with pytest.raises(InputError, match=message):
        run(data, None, **options)


@pytest.mark.slow
def test_a_weights_file_sets_how_much_each_target_receives(cli, tmp_path):
    rng = np.random.default_rng(0)
    write_vec(tmp_path / "s.vec", [f"s{i}" for i in range(40)], rng.standard_normal((40, 5)))
    write_vec(tmp_path / "t.vec", ["a", "b", "c"], rng.standard_normal((3, 5)))
    (tmp_path / "w.txt").write_text("c 1\na 6\nb 3\n")
    options = "--aligned", "--balance", 1, "--epsilon", 0.2, "--target-weights", tmp_path / "w.txt"
    outcome = cli("translate", tmp_path / "s.vec", tmp_path / "t.vec", *options, "--out", tmp_path)
    assert outcome.code == 0
    rows = [line.split("\t") for line in (tmp_path / "lexicon.tsv").read_text().splitlines()[1:]]
    received = [sum(float(row[4]) for row in rows if row[2] == word) / 40 for word in "abc"]
    np.testing.assert_allclose(received, [0.6, 0.3, 0.1], atol=2e-3)
