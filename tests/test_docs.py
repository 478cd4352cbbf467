"""The examples of the README, the manual and ``--help`` are true of the code.

========== =====================================================================================
``sh``     Run. It holds only ``hnn-dist`` commands and comments.
``python`` Run. The blocks of a page share their names.
``bash``   Not run, as it needs data, hardware or a network. Its ``hnn-dist`` options are checked.
``py``     Not run. It is compiled, and the names that it takes from ``hnn_dist`` are checked.
``yaml``   Parsed.
========== =====================================================================================

Each page runs, from top to bottom, in its own copy of the folder that ``samples`` makes. A
script's example, ``python -m jobs...`` in a block or in a sentence, is checked against its help.
"""

import ast
import itertools
import lzma
import random
import re
import runpy
import shlex
import shutil
import sys
import textwrap
from importlib import import_module
from pathlib import Path

import pytest
import yaml

import hnn_dist
from hnn_dist.cli.commands import COMMANDS, GROUPS
from hnn_dist.cli.parser import command_class

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *sorted(ROOT.glob("docs/*.md")),
    ROOT / "hnn_dist/data/README.md",
]
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
SCRIPT = re.compile(r"python -m (jobs(?:\.[a-z_0-9]+)+)(?![\w.])([^`#\n]*)")
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")
WORDS = 300

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, *languages):
    """Yield the language, the first line's number and the text of fenced blocks."""
    text = page.read_text("utf-8")
    for block in FENCE.finditer(text):
        if block[2] in languages:
            yield block[2], text.count("\n", 0, block.start(3)), textwrap.dedent(block[3])


def logical_lines(script):
    lines = (line.strip() for line in script.replace("\\\n", " ").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def invocations(script):
    """Yield the arguments of each use of ``hnn-dist``, with 1 for any shell variable."""
    for line in logical_lines(script):
        if "hnn-dist " not in line:
            continue
        lexer = shlex.shlex(re.sub(r"\$\{?\w+\}?| 2>\S+", "1", line), None, True, True)
        lexer.whitespace_split = True
        for is_operator, words in itertools.groupby(lexer, lambda word: word[:1] in "|&;<>()"):
            words = list(words)
            starts = [n for n, word in enumerate(words) if re.fullmatch(r"(\S*/)?hnn-dist", word)]
            if starts and not is_operator and words[starts[-1] + 1 :]:
                yield words[starts[-1] + 1 :]


def script_examples():
    """Return the module and the arguments of each ``python -m jobs...`` in the manual."""
    text = "\n".join(page.read_text("utf-8") for page in PAGES)
    return sorted(set(SCRIPT.findall(text.replace("\\\n", " "))))


@pytest.fixture
def parses(cli, monkeypatch):
    """Check a command line against the declared options, without running it."""

    def check(arguments):
        for name in COMMANDS:
            if name.split()[0] == arguments[0]:
                monkeypatch.setattr(command_class(name), "run", lambda options: None)
        outcome = cli(*arguments)
        assert outcome.code == 0, f"hnn-dist {shlex.join(arguments)}\n{outcome.err}"

    return check


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """Make en.vec, de.vec, train.txt, test.txt, en.txt and de.txt from the demo's data."""
    folder, data = tmp_path_factory.mktemp("samples"), Path(hnn_dist.__file__).parent / "data"
    lines = {}
    for language in ("en", "de"):
        rows = lzma.decompress((data / f"{language}.vec.xz").read_bytes()).decode().split("\n")
        lines[language] = {row.partition(" ")[0]: row for row in rows[1:-1]}
    listed = "".join(path.read_text("utf-8") for path in sorted(data.glob("en-de.*.txt")))
    pairs = {"house": "haus", "water": "wasser"}
    for english, german in map(str.split, listed.splitlines()):
        known = english in lines["en"] and german in lines["de"]
        if known and len(pairs) < WORDS and german not in pairs.values():
            pairs.setdefault(english, german)

    rng = random.Random(0)
    topics = [list(pairs.items())[start : start + 30] for start in range(0, WORDS - 15, 15)]
    sentences = [rng.choices(rng.choice(topics), k=8) for _ in range(1500)]
    files = {
        "train.txt": map(" ".join, list(pairs.items())[50:]),
        "test.txt": map(" ".join, list(pairs.items())[:50]),
    }
    for side, language in enumerate(lines):
        rows = [lines[language][pair[side]] for pair in pairs.items()]
        files[f"{language}.vec"] = [f"{len(rows)} {len(rows[0].split()) - 1}", *rows]
        files[f"{language}.txt"] = [" ".join(pair[side] for pair in each) for each in sentences]
    for name, content in files.items():
        (folder / name).write_text("\n".join(content) + "\n", "utf-8")
    return folder


@pytest.mark.slow
@every_page
def test_examples_run(page, samples, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(samples, tmp_path / "work"))
    names = {"__name__": "example"}
    for language, line, text in blocks(page, "sh", "python"):
        if language == "python":
            exec(compile("\n" * line + text, page, "exec"), names)
            continue
        for command in logical_lines(text):
            program, *arguments = shlex.split(command, comments=True)
            assert program == "hnn-dist", f"line {line}: mark a block that cannot run as bash"
            assert arguments[0] != "fetch", f"line {line}: tests use no network; mark it as bash"
            outcome = cli(*arguments)
            assert outcome.code == 0, f"{command}\n{outcome.err}"


@every_page
def test_examples_that_cannot_run_here_are_well_formed(page, parses):
    for language, line, text in blocks(page, "bash", "py", "yaml"):
        if language == "bash":
            for arguments in invocations(text):
                parses(arguments)
        elif language == "yaml":
            yaml.safe_load(text)
        else:
            for node in ast.walk(ast.parse("\n" * line + text, page)):
                if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "hnn_dist":
                    assert node.attr in [*hnn_dist.__all__, "__version__"]
                elif isinstance(node, ast.ImportFrom) and node.module.startswith("hnn_dist"):
                    assert all(hasattr(import_module(node.module), a.name) for a in node.names)


@pytest.mark.filterwarnings("ignore:.*found in sys.modules:RuntimeWarning")
@pytest.mark.parametrize(("module", "arguments"), script_examples())
def test_a_script_has_the_options_of_its_example(module, arguments, cli, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [module, "--help"])
    with pytest.raises(SystemExit) as stopped:
        runpy.run_module(module, run_name="__main__")
    assert not stopped.value.code
    shown = capsys.readouterr().out
    for command in re.findall(r"`hnn-dist (\w+)`", shown):  # a script may pass flags on to it
        shown += cli(command, "--help").out
    for word in shlex.split(arguments):
        if word.startswith("@"):
            flags = shlex.split((ROOT / word[1:]).read_text("utf-8"), comments=True)
            arguments += " " + " ".join(flags)
    assert set(FLAG.findall(arguments)) <= set(FLAG.findall(shown))


@pytest.mark.parametrize("name", COMMANDS)
def test_the_reference_has_every_command_and_option(name, cli):
    reference = (ROOT / "docs/commands.md").read_text("utf-8")
    declared = re.findall(r"^  (--[a-z-]+)", cli(*name.split(), "--help").out, re.MULTILINE)
    assert re.search(rf"(`|hnn-dist ){name}\b", reference)
    assert set(declared) <= set(FLAG.findall(reference))


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/api.md").read_text("utf-8")
    members = [name for name in dir(hnn_dist.Model) if not name.startswith("_")]
    assert {*hnn_dist.__all__, *members} <= set(re.findall(r"`(\w+)", reference))


def test_the_architecture_names_real_files_and_functions():
    """It writes them as `path.py`, `folder/` or `path.py:Class.member`."""
    text, package = prose(ROOT / "docs/architecture.md"), ROOT / "hnn_dist"
    places = re.findall(r"`([\w/]+(?:\.py|/))(?::([\w.]+))?`", text)
    assert places
    for path, name in places:
        if path.endswith("/"):  # it may be inside the folder that its row names
            assert (ROOT / path).is_dir() or any(package.rglob(path.rstrip("/"))), path
            continue
        assert (package / path).is_file() or (ROOT / path).is_file(), path
        scope = ast.parse((package / path).read_text("utf-8")) if name else None
        for part in filter(None, name.split(".")):
            scope = definitions(scope).get(part)
            assert scope, f"{path}:{name}"


def definitions(scope):
    """Return the functions, classes and variables of a module or a class, by name."""
    found = {}
    for node in scope.body:
        targets = getattr(node, "targets", [getattr(node, "target", node)])
        found |= {getattr(each, "id", getattr(each, "name", None)): node for each in targets}
    return found


@every_page
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.+)", prose(target), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]
            assert anchor in slugs, link


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


@pytest.mark.parametrize("name", ["", *GROUPS, *COMMANDS])
def test_help_shows_an_example_that_parses(name, cli, parses):
    outcome = cli(*name.split(), "--help")
    example = re.search(r"Examples?:\n(.*?)\n\n", outcome.out, re.DOTALL)
    assert outcome.code == 0 and example
    shown = list(invocations(example[1]))
    assert any(arguments[: len(name.split())] == name.split() for arguments in shown)
    for arguments in shown:
        parses(arguments)


def test_nothing_says_to_install_this_package_by_its_name():
    """It is on no index, so that name could fetch a stranger's package."""
    by_name = re.compile(r"hnn[_-]dist\[|install\s+(-\S+\s+)*[\"'`]*hnn[_-]dist\b", re.IGNORECASE)
    root = Path(__file__).parents[1]
    folders = ("hnn_dist", "docs", "jobs", "configs")
    files = [*root.glob("*.md"), *(file for each in folders for file in (root / each).rglob("*"))]
    texts = (file for file in files if file.is_file() and "__pycache__" not in file.parts)
    assert [str(file) for file in texts if by_name.search(file.read_text("latin-1"))] == []
