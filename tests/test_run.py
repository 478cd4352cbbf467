import json
from pathlib import Path

import numpy as np
import pytest
import yaml

import hnn_dist
from hnn_dist.cli import parser, run
from hnn_dist.errors import InputError
from hnn_dist.io.tables.columns import InputOptions
from hnn_dist.options import build, flatten

CONFIGS = Path(__file__).parents[1] / "configs"
BASE = "command: translate\nsource: x.npy\ntarget: y.npy\nout: out\n"


def resolve(*arguments):
    command, values = run.resolve(*arguments)
    own = {name: value for name, value in values.items() if name != "verbose"}
    InputOptions.taken_from(own)
    return command, build(parser.command_class(command), own)


@pytest.fixture
def config(tmp_path):
    def write(text):
        path = tmp_path / "run.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@pytest.fixture
def vectors(tmp_path):
    for name, rows in (("x.npy", 50), ("y.npy", 40)):
        np.save(tmp_path / name, np.random.default_rng(rows).normal(size=(rows, 8)))


@pytest.mark.parametrize("path", sorted(CONFIGS.rglob("*.yaml")), ids=lambda path: path.stem)
def test_every_shipped_config_is_valid(path):
    command, options = resolve(path)
    assert command == yaml.safe_load(path.read_text())["command"]
    assert options.out.resolve().is_relative_to(CONFIGS.parent / "runs")


def test_paths_are_relative_to_the_config_and_overrides_to_the_shell(config, tmp_path):
    text = "command: embed\nout: o\ncorpus:\n  no: no.txt\n  en: /en.txt\ndictionary: [no-en=d]\n"
    values = flatten(resolve(config(text), ["--out", "here"])[1])
    assert values["corpus"] == [f"no={tmp_path}/no.txt", "en=/en.txt"]
    assert values["dictionary"] == [f"no-en={tmp_path}/d"]
    assert values["out"] == "here"


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("", {"tol": 1e-4, "epsilon": 1 / 30, "aligned": True, "top_k": 3, "min_workers": 4}),
        ("--tol 0.5 --top-k=7 epsilon=auto", {"tol": 0.5, "top_k": 7, "epsilon": "auto"}),
        ("--no-aligned --approximate", {"aligned": False, "approximate": True}),
        ("source=z.vec top_k=", {"source": "z.vec", "top_k": 10}),
        (
            "--aligned=no approximate=true --top_k 4",
            {"aligned": False, "approximate": True, "top_k": 4},
        ),
        ("tol=0.5 --tol 0.25 --out a=b", {"tol": 0.25, "out": "a=b"}),
        ("--workers 2", {"workers": 2, "scheduler": None, "min_workers": 1}),
    ],
)
def test_overrides_take_precedence(config, overrides, expected):
    more = "tol: 1e-4\nepsilon: 1/30\naligned: yes\ntop-k: 3\nscheduler: a:1\nmin_workers: 4\n"
    values = flatten(resolve(config(BASE + more), overrides.split())[1])
    assert {name: values[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "epsilom: 1\n", "line 5: .*'epsilom'; did you mean 'epsilon'"),
        (BASE + "tol: -1\n", "line 5: tol must be greater than 0"),
        (BASE + "top-k: 1\ntop_k: 2\n", "line 6: top_k is already set on line 5"),
        (BASE + "tol: [1, 2]\n", "line 5: tol takes one value"),
        (BASE + "\ttol: 1\n", "line 5: .*no tabs"),
        (BASE + "tol: !!python/object/apply:os.getcwd []\n", "line 5: expected a plain value"),
        (BASE + "tol: &a [*a]\n", "line 5: expected a plain value"),
        (BASE + "format_version: 2\n", "line 5: .*upgrade"),
        (BASE + "---\n" + BASE, "line 5: .*another document"),
        (BASE.replace("translate", "translat"), "line 1: .*did you mean 'translate'"),
        (BASE.replace("translate", "run"), "line 1: no command 'run'"),
        (BASE.replace("out: out", "out:"), "needs a line `out: "),
        ("out: out\n", "no line `command: NAME`"),
        ("", "is not a config"),
        pytest.param("[" * 5000, "is not YAML", marks=pytest.mark.slow, id="deeply nested"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_bad_config_is_refused_with_its_line(config, text, message):
    with pytest.raises(InputError, match=rf"run\.yaml.*{message}"):
        resolve(config(text))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [("--wokers 2", "workers"), ("--tol", "requires an argument"), ("2", "unexpected extra")],
)
def test_a_bad_override_is_refused(config, overrides, message):
    with pytest.raises(InputError, match=message):
        resolve(config(BASE), overrides.split())


def test_an_empty_override_drops_the_values_before_it(config):
    path = config("command: embed\nout: o\ncorpus: en=a\n")
    overrides = ["corpus=fr=b", "corpus=", "corpus=de=c", "corpus=es=d"]
    assert flatten(resolve(path, overrides)[1])["corpus"] == ["de=c", "es=d"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [("--out --aligned", "--out needs a value"), ("aligned=1", "must be true or false")],
)
def test_a_flag_is_no_value_and_a_switch_takes_only_truth(config, overrides, message):
    with pytest.raises(InputError, match=message):
        resolve(config(BASE), overrides.split())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_reads_the_same(config, encoding):
    expected = resolve(config(BASE))
    assert resolve(config(BASE.replace("\n", "\r\n").encode(encoding))) == expected


@pytest.mark.slow
@pytest.mark.usefixtures("vectors")
def test_the_recorded_config_repeats_the_run(config, cli, tmp_path):
    assert cli("run", config(BASE + "aligned: true\n"), "--top-k", 2).code == 0
    first, second = tmp_path / "out", tmp_path / "again"
    assert json.loads((first / "report.json").read_text())["settings"]["top_k"] == 2
    assert cli("run", first / "config.yaml", "--out", second).code == 0
    assert (second / "lexicon.tsv").read_text() == (first / "lexicon.tsv").read_text()


@pytest.mark.slow
def test_a_stated_encoding_is_used_recorded_and_repeated(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ru.vec").write_bytes("да 1 0\nнет 0 1\n".encode("koi8-r"))
    line = "translate ru.vec ru.vec --aligned --method nn --encoding KOI8-R --out a"
    assert cli(*line.split()).code == cli("run", "a/config.yaml", "--out", "b").code == 0
    assert cli("run", "a/config.yaml", "--encoding", "cp1251", "--out", "c").code == 0
    fitted = hnn_dist.fit("ru.vec", "ru.vec", aligned=True, method="nn", encoding="koi8-r")
    assert hnn_dist.load("b").source_words == fitted.source_words == ["да", "нет"]
    assert hnn_dist.load("c").source_words != fitted.source_words
    Path("ru.vec").write_text("да 1 0\nнет 0 1\n", "utf-8")
    assert "looks like UTF-8" in cli(*line.split()).err


@pytest.mark.usefixtures("vectors")
def test_a_dry_run_plans_without_a_cluster_or_a_folder(config, cli, tmp_path):
    text = BASE + "aligned: true\nscheduler-file: none.json\nmemory: 1GiB\n"
    plan = yaml.safe_load(cli("run", config(text), "--dry-run").out)["plan"]
    assert plan["matrix"].startswith("50 x 40 words of 8 dimensions")
    assert plan["blocks"] == "1 of up to 50 rows"
    assert plan["memory a worker"].endswith("of 1.00 GiB")
    assert plan["bytes moved"]["a pass, to and from the driver"] == f"{2 * 40 * 8} B"
    assert not (tmp_path / "out").exists()


def test_a_dry_run_names_missing_inputs(config, cli, tmp_path):
    assert cli("run", config(BASE), "--dry-run").code == 2
    result = cli("run", config(BASE), "--dry-run", "--max-words", "1e6", "--device", "cuda")
    plan = yaml.safe_load(result.out)["plan"]
    assert plan["missing"] == [str(tmp_path / "x.npy"), str(tmp_path / "y.npy")]
    assert plan["matrix"].startswith("1,000,000 x 1,000,000")


def test_a_config_of_a_papers_experiment_names_its_script(cli, tmp_path):
    (config := tmp_path / "config.yaml").write_text("command: paper mixture")
    outcome = cli("run", config)
    assert outcome.code == 2 and "python -m jobs.papers.mixture" in outcome.err
