"""The cache of compiled code. Whole installs are tried on a small copy of the package."""

import ast
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import platformdirs
import pytest

from hnn_dist import progress
from hnn_dist.io import jit


def double(x):
    return 2 * x


def cached(value=1):
    """Call ``double`` as a new process would, and say whether its code came from the cache."""
    compiled = jit.jit()(double)
    assert compiled(value) == 2 * value
    return bool(compiled.stats.cache_hits)


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """The folder of compiled code in a fresh user's cache."""
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    numba.core.config.reload_config()
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name: tmp_path / "user" / name)
    monkeypatch.setattr(jit, "PACKAGE", tmp_path / "package")
    yield tmp_path / "user/hnn_dist/compiled"
    monkeypatch.undo()
    numba.core.config.reload_config()


def test_each_signature_is_compiled_once_wherever_the_data_cache_is(compiled, monkeypatch):
    assert [cached(1), cached(0.25)] == [False, False]
    monkeypatch.setenv("HNN_DIST_CACHE", str(compiled / "elsewhere"))
    assert [cached(1), cached(0.25)] == [True, True]
    assert len(list(compiled.glob("*/*"))) == 2


def test_numbas_folder_is_used_if_named_and_the_hosts_cache_stays(compiled, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "named"))
    numba.core.config.reload_config()
    assert [cached(), cached()] == [False, True]
    assert list(tmp_path.glob("named/hnn_dist/compiled/*/*"))
    assert not compiled.exists()
    assert Path(numba.njit(cache=True)(double).stats.cache_path).parent == tmp_path / "named"


def test_without_a_home_the_package_keeps_it_and_without_either_it_still_runs(compiled, tmp_path):
    (tmp_path / "user").touch()  # a file in the way stops root too
    (tmp_path / "package").touch()
    assert [cached(), cached()] == [False, False]
    (tmp_path / "package").unlink()
    assert [cached(), cached()] == [False, True]


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:99] + b[:98:-1]])
def test_a_damaged_file_is_replaced(compiled, damage):
    cached()
    (path,) = compiled.glob("*/*")
    path.write_bytes(damage(path.read_bytes()))
    assert [cached(), cached()] == [False, True]


def test_unlike_processors_share_no_file(compiled, monkeypatch):
    cached()
    monkeypatch.setattr(jit, "_processor", lambda: ("another", "processor", ""))
    assert not cached()
    assert len(list(compiled.iterdir())) == 2


def test_only_folders_long_unused_are_removed(compiled, monkeypatch):
    for software in ("abandoned", "used"):
        monkeypatch.setattr(jit, "_SOFTWARE", software)
        cached()
    for folder in compiled.iterdir():
        os.utime(folder, (0, 0))
    assert cached()
    (used,) = (folder for folder in compiled.iterdir() if folder.stat().st_mtime)
    monkeypatch.setattr(jit, "_SOFTWARE", "new")
    cached()
    assert used.exists()
    assert len(list(compiled.iterdir())) == 2


def test_closures_do_not_take_each_others_code(compiled):
    def times(factor):
        return jit.jit()(lambda x: factor * x)

    assert [times(2)(1), times(3)(1)] == [2, 3]


@pytest.mark.slow
def test_a_change_in_an_inlined_file_is_compiled_and_the_user_is_told(tmp_path):
    package = tmp_path / "hnn_dist"
    (package / "kernels").mkdir(parents=True)
    (package / "io").mkdir(parents=True)
    shutil.copy(jit.__file__, package / "io")
    shutil.copy(progress.__file__, package)
    (package / "__init__.py").write_text("__version__ = '1'")
    (package / "kernels/outer.py").write_text(
        "from hnn_dist.io.jit import jit\n"
        "from hnn_dist.kernels.inner import STRIDE\n"
        "print(jit()(lambda: STRIDE)())"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    for stride, compiles in (16, True), (16, False), (32, True):
        (package / "kernels/inner.py").write_text(f"STRIDE = {stride}")
        command = [sys.executable, "-B", "-m", "hnn_dist.kernels.outer"]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
        assert (int(done.stdout), b"compiling the CPU kernels" in done.stderr) == (stride, compiles)
    assert len(list(tmp_path.glob("cache/hnn_dist/compiled/*/*"))) == 2


def test_all_compiled_code_and_all_that_it_imports_is_in_the_key():
    keyed = {*jit.SOURCES, Path(jit.__file__)}
    for path in set(jit.PACKAGE.rglob("*.py")) - {Path(jit.__file__)}:
        text = path.read_text("utf-8")
        assert "njit" not in text, path
        if any(mark in text for mark in ("@kernel\n", "@inlined\n", "@intrinsic\n", "io.jit ")):
            assert path in keyed
            for node in ast.walk(ast.parse(text)):
                if isinstance(node, ast.ImportFrom) and node.module.startswith("hnn_dist"):
                    module = jit.PACKAGE.parent / node.module.replace(".", "/")
                    assert {module.with_suffix(".py"), module / "__init__.py"} & keyed, path


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize("setting", [{"NUMBA_CPU_NAME": "nocona"}, {"NUMBA_ENABLE_AVX": "0"}])
@pytest.mark.slow
def test_no_feature_is_claimed_that_numba_turned_off(setting):
    script = "from hnn_dist.io.jit import has_feature as h; print(h('avx2'), h('sse2'))"
    environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")} | setting
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed == "False True\n"
