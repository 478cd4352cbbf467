"""One context serves several calls."""

from collections import deque
from contextlib import suppress
from dataclasses import dataclass

import dask.array
import numpy as np
import pytest

import hnn_dist
from hnn_dist.cluster.context import Context, open_call
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.data_warnings import warn_about_data
from hnn_dist.errors import DataWarning, InputError

USUAL = ClusterOptions()


@dataclass(frozen=True)
class Total:
    value: float


def add_up(rows, context, *, fail=False):
    """A public function in miniature."""
    with open_call(context, "add", USUAL, inputs=(rows,)) as call:
        with call.stage("solve"):
            total = call.resumed(Total, "total", (), lambda: Total(float(rows.sum())))
        found_file = (call.work / "file").exists()
        (call.work / "file").touch()
        if fail:
            raise KeyboardInterrupt
        return call.report({"total": total.value, "found_file": found_file})


def test_calls_share_one_cluster_which_ends_with_the_context():
    with Context(threads=1, device="cpu") as context:
        runtimes = []
        for command in "first", "second":
            with open_call(context, command, USUAL) as call:
                runtimes.append(runtime := call.connect(USUAL))
                assert runtime.gather([runtime.submit(abs, -1)]) == [1]
                assert call.report({})["command"] == command
        assert runtimes[0] is runtime and runtime.threads == 1
        with pytest.raises(InputError, match="threads is 2 in this call but 1 in its context"):
            context.connect(ClusterOptions(threads=2))
    assert runtime.client.status == "closed"
    with pytest.raises(InputError, match="is closed"):
        context.connect(USUAL)


def test_a_given_client_is_left_running(runtime):
    context = Context(client=runtime.client)
    assert context.connect(USUAL).client is runtime.client
    context.close()
    assert runtime.client.status == "running"


def test_each_call_has_its_own_report_and_the_context_has_the_sums():
    with Context() as context:
        for _ in range(2):
            with open_call(context, "read", USUAL) as call, call.stage("load"):
                with pytest.warns(DataWarning):
                    warn_about_data("odd rows", "line 3", 2)
                assert call.report({})["warnings"]["odd rows"]["count"] == 2
        reports = [add_up(np.ones(3), context) for _ in range(2)]
    assert context.warnings == {"odd rows": {"count": 4, "example": "line 3"}}
    assert list(context.seconds) == ["load", "solve", "other", "total"]
    assert not any(r["warnings"] or r["found_file"] or "load" in r["seconds"] for r in reports)


def test_a_call_resumes_only_with_the_same_arrays(tmp_path):
    with suppress(KeyboardInterrupt), Context(checkpoints=tmp_path) as context:
        add_up(np.ones(3), context, fail=True)
    with Context(checkpoints=str(tmp_path)) as context:
        other, same = add_up(np.full(3, 2.0), context), add_up(np.ones(3), context)
    assert (other["total"], other["resumed"], other["found_file"]) == (6, False, False)
    assert (same["total"], same["resumed"], same["found_file"]) == (3, True, True)
    assert not list(tmp_path.rglob("file"))


def test_a_call_that_names_no_inputs_saves_nothing(tmp_path):
    with Context(checkpoints=tmp_path) as context, open_call(context, "add", USUAL) as call:
        call.resumed(Total, "total", (), lambda: Total(1))
    assert not list(tmp_path.iterdir())


def test_bad_arguments_are_refused(tmp_path, runtime):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="is a file"):
        Context(checkpoints=tmp_path / "file")
    with pytest.raises(InputError, match=r"^workers must be greater than 0"):
        Context(workers=0)
    with pytest.raises(InputError, match="did you mean 'threads'"):
        Context(thread=1)
    with pytest.raises(InputError, match="either context or client"):
        open_call(Context(), "add", USUAL, runtime.client)


def test_fits_of_other_arrays_never_share_a_checkpoint(tmp_path, runtime):
    x, y, z = np.random.default_rng(0).standard_normal((3, 60, 8))
    options = {"epsilon": 0.2, "solver": "anderson"}
    with hnn_dist.Context(client=runtime.client, checkpoints=tmp_path) as context:
        models = [hnn_dist.fit(x, targets, context=context, **options) for targets in (y, z, y)]
    assert not any(tmp_path.glob("*.npz"))  # a call that succeeds leaves none
    for model, targets in zip(models, (y, z, y), strict=True):
        alone = hnn_dist.fit(x, targets, client=runtime.client, **options)
        np.testing.assert_allclose(model.bias, alone.bias, atol=1e-6)


def interrupted(folder, inputs, compute):
    """Return what a call computes or resumes, and leave its checkpoint behind."""
    with (
        suppress(KeyboardInterrupt),
        Context(checkpoints=folder) as context,
        open_call(context, "add", USUAL, inputs=inputs) as call,
    ):
        result = call.resumed(Answer, "answer", (), lambda: Answer(compute()))
        raise KeyboardInterrupt
    return result.value


@dataclass
class Answer:
    value: str


def test_a_file_that_has_changed_is_another_input(tmp_path):
    (names := tmp_path / "names.txt").write_text("old")
    assert interrupted(tmp_path / "c", ({"en": names},), names.read_text) == "old"
    assert interrupted(tmp_path / "c", ({"en": names},), str) == "old"
    names.write_text("new")
    assert interrupted(tmp_path / "c", ({"en": names},), names.read_text) == "new"


@pytest.mark.parametrize("lazy", [dask.array.ones((2, 2)), {"en": deque(["a sentence"])}])
def test_lazy_inputs_are_never_resumed(tmp_path, lazy):
    assert [interrupted(tmp_path, (lazy,), text.lower) for text in "AB"] == ["a", "b"]


def test_a_resumed_stage_warns_as_it_did(tmp_path):
    for compute in (lambda: warn_about_data("the seed is poor", "here") or ""), None:
        with pytest.warns(hnn_dist.DataWarning, match="the seed is poor"):
            interrupted(tmp_path, (), compute)
