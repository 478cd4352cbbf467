import logging
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hnn_dist
from hnn_dist import errors

KINDS = ["InputError", "ClusterError", "StorageError", "ConvergenceError", "ConvergenceWarning"]


@pytest.mark.parametrize("kind", KINDS)
def test_python_is_told_the_keyword_and_a_command_the_flag(kind):
    message = "--tol is 0.1 (--max-passes 3): give --train"
    error = pickle.loads(pickle.dumps(getattr(errors, kind)(message)))
    assert str(error) == "tol is 0.1 (max_passes 3): give pairs"
    with errors.command_line(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(str, error).result() == message


@pytest.mark.parametrize(
    "message",
    [
        "start `dask scheduler --scheduler-file x`",
        "the word 'a --b' is repeated",
        "cannot read models/--org--name and a--b",
        "name the --out of a finished run",
    ],
)
def test_command_lines_and_the_users_own_text_are_left_alone(message):
    assert str(errors.InputError(message)) == message


def test_an_apostrophe_starts_no_quotation():
    assert str(errors.InputError("a worker's --memory isn't 0")) == "a worker's memory isn't 0"


def test_the_log_names_keywords_too(caplog):
    logging.getLogger("hnn_dist").warning("raise --max-words for %s", "--file")
    assert caplog.messages == ["raise max_words for --file"]


def test_a_call_and_a_command_word_one_fault_for_their_own_users(cli, tmp_path):
    with pytest.raises(hnn_dist.InputError, match=r"^epsilon must be greater than 0"):
        hnn_dist.fit(np.eye(3), np.eye(3), epsilon=-1)
    failed = cli("translate", "a.vec", "b.vec", "--epsilon=-1", "--out", tmp_path)
    assert "error: --epsilon must be greater than 0" in failed.err
