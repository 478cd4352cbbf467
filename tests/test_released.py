"""What programs written against a release rely on: names, arguments, flags and report keys.

``released/VERSION.json`` is what :func:`surface` gave at that release. A later release may add to
it and nothing else, so add a file for each release and never edit one.
"""

import dataclasses
import inspect
import io
import json
import re
from contextlib import chdir, redirect_stdout
from pathlib import Path

import pytest

import hnn_dist
from hnn_dist.cli.entry import run

STORED = Path(__file__).with_name("stored") / "1"
RELEASES = sorted(Path(__file__).with_name("released").glob("*.json"))
VECTORS = "{stored}/source.h5 {stored}/target.h5 --test test.txt"
TEXT = "--corpus en={stored}/embed/en.txt --corpus es={stored}/embed/es.txt --rank 4"
RUNS = {
    "translate": f"translate {VECTORS} --train train.txt",
    "approximate": f"translate {VECTORS} --aligned --approximate",
    "compare": f"compare {VECTORS} --aligned",
    "embed": f"embed {TEXT} --dictionary en-es={{stored}}/embed/en-es.txt --grow 1",
    "export": "export translate",
    "lexicon": "evaluate lexicon translate/lexicon.tsv --test test.txt",
    "hubness": "evaluate hubness translate/lexicon.tsv",
}
# Defaults that changed for the user's sake. Every call that worked still does.
CHANGED = {"keyword_only: max_sweeps=100": "keyword_only: max_sweeps=None"}


def arguments(function):
    """List each argument with its default, and with its position if it has one."""
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        position = place if each.kind is each.POSITIONAL_OR_KEYWORD else each.kind.name.lower()
        yield f"{position}: {each.replace(annotation=each.empty)}"


def names():
    found = {}
    for name in hnn_dist.__all__:
        value = getattr(hnn_dist, name)
        if inspect.isfunction(value):
            found[name] = list(arguments(value))
        elif issubclass(value, BaseException):
            found[name] = [base.__name__ for base in value.__mro__]
        else:
            found[name] = list(arguments(value)) if dataclasses.is_dataclass(value) else []
            for member, kind in inspect.getmembers(value):
                if not member.startswith("_"):
                    is_method = inspect.isfunction(kind)
                    found[f"{name}.{member}"] = list(arguments(kind)) if is_method else []
    return found


def printed(*line):
    with redirect_stdout(io.StringIO()) as out:
        assert run(line) == 0
    return out.getvalue()


def commands(*path):
    """Map each command to its positional arguments and flags, which are its config keys too."""
    text, _, listing = printed(*path, "--help").partition("\nCommands:\n")
    usage = re.sub(r"\s+", " ", text.partition("\n\n")[0]).partition("[OPTIONS]")[2]
    flags = re.findall(r"(?:^  (?:-\w, )?| / )(--[\w-]+)", text.partition("\nOptions:")[2], re.M)
    found = {" ".join(path): [usage.strip(), *flags]}
    for name in re.findall(r"^  (\w+)", listing, re.M):
        found |= commands(*path, name)
    return found


def key_paths(value, path=""):
    """List the keys at every depth, but for the kinds of warning, which are sentences."""
    if isinstance(value, dict) and path != ".warnings":
        for key, item in value.items():
            yield from key_paths(item, f"{path}.{key}")
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        yield from key_paths(value[0], f"{path}[]")
    else:
        yield path[1:]


def reports(folder):
    found = {}
    with chdir(folder):
        pairs = (STORED / "lexicon.tsv").read_text().splitlines()[1:]
        pairs = [" ".join(line.split("\t")[0:3:2]) + "\n" for line in pairs]
        Path("train.txt").write_text("".join(pairs[:70]))
        Path("test.txt").write_text("".join(pairs[70:]))
        for name, line in RUNS.items():
            printed(*(word.format(stored=STORED) for word in line.split()), "--out", name)
            report = json.loads(Path(name, "report.json").read_text())
            found[name] = [*key_paths(report), *(f"file {file}" for file in report["files"])]
    return found


def surface(folder):
    return {"names": names(), "commands": commands(), "reports": reports(folder)}


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    return surface(tmp_path_factory.mktemp("surface"))


@pytest.mark.parametrize("part", ["names", "commands", "reports"])
@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_nothing_that_was_released_is_gone(release, part, today):
    released = json.loads(release.read_text())[part]
    assert released.keys() <= today[part].keys()
    gone = {
        name: {CHANGED.get(item, item) for item in items} - set(today[part][name])
        for name, items in released.items()
    }
    assert {name: items for name, items in gone.items() if items} == {}
