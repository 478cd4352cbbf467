"""Every CuPy name in the package exists, on paths that no test reaches too."""

import ast
from functools import reduce
from pathlib import Path

import numpy as np
import pytest

import hnn_dist

PACKAGE = Path(hnn_dist.__file__).parent


def is_array_module(node):
    if isinstance(node, ast.Call):
        return getattr(node.func, "id", None) in ("module_of", "module_for")
    return getattr(node, "id", None) in ("xp", "cupy") or getattr(node, "attr", None) == "xp"


def names_used(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        parts = []
        while isinstance(node, ast.Attribute) and not is_array_module(node):
            parts.insert(0, node.attr)
            node = node.value
        if parts and is_array_module(node):
            yield tuple(parts)


def test_every_name_exists_in_cupy():
    cupy = pytest.importorskip("cupy", reason="needs CuPy (the dev extra), though no GPU")
    used = {name for path in PACKAGE.rglob("*.py") for name in names_used(path)}
    assert {("exp2",), ("cuda", "runtime", "getDevice")} <= used
    missing = [n for n in used if reduce(lambda o, part: getattr(o, part, None), n, cupy) is None]
    assert not missing


@pytest.mark.parametrize(
    "misuse",
    [
        lambda xp, a: np.asarray(a),
        lambda xp, a: a + np.ones(3),
        lambda xp, a: np.ones(3) @ a,
        lambda xp, a: np.ones(3)[a.astype(int)],
        lambda xp, a: a.__setitem__(slice(None), np.ones(3)),
        lambda xp, a: xp.concatenate([a, np.ones(3)]),
        lambda xp, a: xp.exp(a, where=a > 0),
        lambda xp, a: xp.sort(a, order="name"),
        lambda xp, a: range(a.argmax()),
        lambda xp, a: xp.errstate,
        lambda xp, a: a.max(initial=0),
        lambda xp, a: a.astype(int, casting="unsafe"),
        lambda xp, a: xp.einsum("i->i", a, out=a),
        lambda xp, a: a[::2].sort(),
        lambda xp, a: xp.logaddexp.reduce(a),
        lambda xp, a: xp.argsort(a, kind="mergesort"),
        lambda xp, a: xp.partition(a, np.int64(1)),
        lambda xp, a: xp.zeros(a.argmax()),
    ],
)
def test_the_stand_in_refuses_what_cupy_refuses(cupy, misuse):
    with pytest.raises((TypeError, AttributeError, IndexError, ValueError, NotImplementedError)):
        misuse(cupy, cupy.zeros(3))
