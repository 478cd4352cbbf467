import ast
import inspect
import logging
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import hnn_dist
from hnn_dist import errors
from hnn_dist.embedding.settings import EmbeddingOptions
from hnn_dist.io.tables.columns import InputOptions
from hnn_dist.options import declared
from hnn_dist.retrieval.fit import ModelOptions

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
        "the word " + repr("it's \" --rank ") + " is repeated",
        "the columns are --id, --rank.x and --score",
    ],
)
def test_command_lines_and_the_users_own_text_are_left_alone(message):
    assert str(errors.InputError(message)) == message


def test_a_path_that_holds_a_flag_is_left_alone(tmp_path):
    path = tmp_path / "my run --rank 300" / "a --tol b.vec"
    with pytest.raises(hnn_dist.InputError) as caught:
        hnn_dist.read_vectors(path)
    assert str(path) in str(caught.value)


@pytest.mark.parametrize(
    ("message", "worded"),
    [
        ("no --vectors is given for de", "no vectors are given for de"),
        ("such as --dictionary en-de=FILE", "such as dictionaries['en-de']"),
        ("use --method hnn, or raise --max-words.", "use method='hnn', or raise max_words."),
        ("segment it, and pass --pretokenized", "segment it, and pass pretokenized=True"),
    ],
)
def test_sentences_are_reworded_for_python(message, worded):
    assert str(errors.InputError(message)) == worded


def test_only_real_keywords_are_named():
    real = {
        each.name
        for cls in (ModelOptions, EmbeddingOptions, InputOptions)
        for each in declared(cls)
    }
    functions = hnn_dist.fit, hnn_dist.embed, hnn_dist.decompose, hnn_dist.read_vectors
    for function in (*functions, hnn_dist.Model.dictionary):
        real |= set(inspect.signature(function).parameters)
    assert real >= errors.KEYWORDS


def test_every_flag_in_a_message_of_the_library_has_a_keyword():
    """But for those of the commands alone, and those that a phrase rewords."""
    others = {"out", "lexicon-format", "format", "corpus", "vectors", "dictionary", "train"}
    package, flags = Path(hnn_dist.__file__).parent, set()
    for path in package.glob("*/**/*.py"):
        if path.relative_to(package).parts[0] not in ("cli", "bench", "report"):
            for node in ast.walk(ast.parse(path.read_text("utf-8"))):
                if isinstance(node, ast.Raise):
                    flags |= set(re.findall(r" --([a-z][a-z-]*)", ast.unparse(node)))
    assert {flag.replace("-", "_") for flag in flags - others} <= errors.KEYWORDS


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
