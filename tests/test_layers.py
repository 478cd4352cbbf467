"""The architecture of docs/architecture.md, as far as imports show it."""

import ast
import subprocess
import sys
from pathlib import Path

import hnn_dist

PACKAGE = Path(hnn_dist.__file__).parent
LAYERS = [
    {"cli", "api", "pipelines", "bench", "report"},
    {"retrieval", "alignment", "tilsa", "evaluation"},
    {"operators"},
    {"runtime"},
    {"kernels"},
    {"formats"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imports():
    """Yield each subpackage's files with the dotted names that they import."""
    for path in PACKAGE.glob("*/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                yield path.relative_to(PACKAGE), node.module.split(".")
            elif isinstance(node, ast.Import):
                yield from ((path.relative_to(PACKAGE), a.name.split(".")) for a in node.names)


def test_imports_point_down():
    upward = [
        f"{path} imports {'.'.join(name)}"
        for path, name in imports()
        if name[0] == "hnn_dist" and name[1:] and DEPTH.get(name[1], 99) < DEPTH[path.parts[0]]
    ]
    assert upward == []


def test_only_the_runtime_imports_distributed():
    assert {path.parts[0] for path, name in imports() if name[0] == "distributed"} == {"runtime"}


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, hnn_dist; print({'dask', 'numba', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_every_public_name_resolves():
    assert all(hasattr(hnn_dist, name) for name in hnn_dist.__all__)
    assert set(hnn_dist.__all__) <= set(dir(hnn_dist))
