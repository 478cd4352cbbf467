import ast
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest

import hnn_dist
from jobs import common
from jobs.common import Output

ROOT = Path(__file__).parents[2]
SCRIPTS = sorted((ROOT / "jobs").rglob("*.py"))


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: str(path.relative_to(ROOT / "jobs")))
def test_scripts_use_only_the_public_api(path):
    used = set()
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        match node:
            case ast.Import():
                used |= {alias.name for alias in node.names}
                assert not any(alias.asname for alias in node.names if alias.name == "hnn_dist")
            case ast.ImportFrom():
                used |= {f"{node.module}.{alias.name}" for alias in node.names}
            case ast.Attribute(value=ast.Name(id="hnn_dist")):
                used.add(f"hnn_dist.{node.attr}")
    public = {f"hnn_dist.{name}" for name in (*hnn_dist.__all__, "__version__")}
    assert {name for name in used if name.startswith("hnn_dist.")} <= public


def test_a_folder_with_other_files_or_with_results_is_refused(tmp_path):
    (tmp_path / "tables.md").write_text("mine")
    with pytest.raises(hnn_dist.InputError, match="choose another --out"):
        Output(Namespace(out=tmp_path))
    assert [path.name for path in tmp_path.iterdir()] == ["tables.md"]
    Output(Namespace(out=tmp_path / "new")).finish({})
    with pytest.raises(hnn_dist.InputError, match="choose another --out"):
        Output(Namespace(out=tmp_path / "new"))


def test_a_file_that_appears_during_the_run_is_kept(tmp_path):
    out = Output(Namespace(out=tmp_path))
    (tmp_path / "tables.md").write_text("mine")
    with pytest.raises(FileExistsError):
        out.finish({"table": [{"a": 1}]})
    assert (tmp_path / "tables.md").read_text() == "mine"


def test_only_the_same_arguments_and_inputs_resume(tmp_path):
    (data := tmp_path / "data").write_text("a")
    out = tmp_path / "out"
    Output(Namespace(out=out, seed=0), [data])  # a run that wrote nothing does not hold the folder
    assert Output(Namespace(out=out, seed=1), [data]).resumed("step", lambda: 1) == 1
    assert Output(Namespace(out=out, seed=1), [data]).resumed("step", lambda: 2) == 1
    with pytest.raises(hnn_dist.InputError):
        Output(Namespace(out=out, seed=2), [data])
    data.write_text("ab")
    with pytest.raises(hnn_dist.InputError):
        Output(Namespace(out=out, seed=1), [data])


def test_the_dictionary_matrix_spreads_each_word_over_its_translations(tmp_path):
    (path := tmp_path / "pairs").write_text("House casa\nhouse hogar\nhome hogar\ndog perro\n")
    words = {"en": ["house", "home"], "es": ["casa", "hogar"]}
    np.testing.assert_array_equal(
        common.dictionary_matrix(words, [("en-es", path)]).toarray(),
        [[0, 0, 0.5, 0.5], [0, 0, 0, 1], [1, 0, 0, 0], [0.5, 0.5, 0, 0]],
    )
    with pytest.raises(hnn_dist.InputError, match="their order"):
        common.dictionary_matrix(words, [("es-en", path)])
    path.write_text("house casa\nhome hogar 0.5\n")
    with pytest.raises(hnn_dist.InputError, match="line 2"):
        common.read_dictionary(path)


def test_bad_input_is_one_line_and_exit_code_2(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        common.run_script(lambda: common.read_dictionary(tmp_path / "absent"))
    assert "absent" in capsys.readouterr().err
