"""The architecture of docs/architecture.md. Its layers are the contracts in pyproject.toml."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import hnn_dist


def test_imports_point_down():
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    outcome = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stdout


def test_no_modules_or_packages_import_in_a_cycle():
    graph = grimp.build_graph("hnn_dist", cache_dir=None, exclude_type_checking_imports=True)
    imports = [(a, b) for a in graph.modules for b in graph.find_modules_directly_imported_by(a)]
    for depth in range(2, max(name.count(".") for name in graph.modules) + 2):
        order = TopologicalSorter()
        for pair in imports:
            importer, imported = (".".join(name.split(".")[:depth]) for name in pair)
            if importer != imported and "hnn_dist" not in (importer, imported):
                order.add(importer, imported)
        assert list(order.static_order())  # a cycle raises, and is named


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, hnn_dist; print({'dask', 'numba', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_every_public_name_resolves():
    assert all(hasattr(hnn_dist, name) for name in hnn_dist.__all__)
    assert set(hnn_dist.__all__) <= set(dir(hnn_dist))


def test_an_editor_sees_every_public_name():
    tree = ast.parse(Path(hnn_dist.__file__).read_text("utf-8"))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    assert set(hnn_dist.__all__) <= {alias.name for node in imports for alias in node.names}
