"""No command replaces or deletes a file that is not its own, that was edited, or that it reads."""

import json
import os
import re
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import yaml

import hnn_dist
from hnn_dist.cli.commands import COMMANDS
from hnn_dist.cli.commands.job import Job
from hnn_dist.cluster.context import Context
from hnn_dist.errors import InputError
from hnn_dist.locations import Url
from tests.cli.test_job import Options, State, finish

PAIR = "en.vec de.vec --train train --mapping procrustes --epsilon 0.1 --balance 1"
VECTORS = "--vectors en=en.vec --vectors de=de.vec"
TEXT = "--corpus en=en.txt --corpus de=de.txt --dictionary en-de=train"
TRANSLATE = f"translate {PAIR}"
ALIGN = f"align {VECTORS} --dictionary en-de=train --self-learning 0"
EMBED = f"embed {TEXT} --rank 4 --min-count 1 --pretokenized"
EARLIER = {"model": TRANSLATE, "space": EMBED}

RUN_WHOLE = [
    TRANSLATE,
    f"compare {PAIR}",
    f"{EMBED} --grow 1",
    ALIGN,
    "align --add-to space --vectors fr=fr.vec --dictionary en-fr=train --self-learning 0",
    f"baseline cca {VECTORS} --dictionary en-de=train",
    "fold space --corpus en=en.txt",
    "search model --reverse",
    "export model --format index --format muse --format csv --format vec",
    "export space",
    "export space --format vec --format muse --from en --to de",
    "evaluate lexicon model/lexicon.tsv --test test",
    "evaluate hubness model/lexicon.tsv --target de.vec",
    "evaluate preference test",
    "evaluate similarity rated --vectors en.vec",
    "generate --words 100 --dimension 4",
    "run job.yaml",
]
TOO_SLOW = {
    "bench gpu --device cpu": "gpu.json",
    "bench scaling": "scaling.json",
}
WRITE_NOTHING = {"demo", "lookup", "diff"}
HAVE_OWN_TESTS = {"encode", "keygen", "fetch"}


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch, runtime):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Context, "start", lambda context, options: None)
    monkeypatch.setattr(Context, "connect", lambda context, options=None: runtime)
    rng = np.random.default_rng(0)
    shared, sentences = rng.normal(size=(60, 4)), rng.integers(60, size=(400, 6))
    for language in ("en", "de", "fr"):
        rows = shared + 0.1 * rng.normal(size=shared.shape)
        lines = (f"w{i} {' '.join(map(str, row))}\n" for i, row in enumerate(rows))
        Path(f"{language}.vec").write_text("60 4\n" + "".join(lines))
        np.savetxt(f"{language}.txt", sentences, "w%d")
    for name, rows in {"train": range(40), "test": range(40, 60)}.items():
        Path(name).write_text("".join(f"w{i} w{i}\n" for i in rows))
    Path("rated").write_text("".join(f"w{i} w{i + 1} {i}\n" for i in range(20)))
    Path("job.yaml").write_text("command: evaluate preference\ndictionary: test\n")


def snapshot(folder="."):
    files = (path for path in Path(folder).rglob("*") if path.name != "hnn-dist.log")
    return {path: path.read_bytes() for path in files if path.is_file()}


@pytest.fixture
def ok(cli):
    def run(line):
        outcome = cli(*line.split())
        assert outcome.code == 0, outcome.err

    return run


@pytest.fixture
def refused(cli):
    def run(line, named):
        before, outcome = snapshot(), cli(*line.split())
        assert outcome.code == 2 and str(named) in outcome.err, outcome.err
        assert set(re.findall(r"(\w+): started", outcome.err)) <= {"load"}
        assert snapshot() == before

    return run


@pytest.fixture(params=["path", "url"])
def out(request, tmp_path):
    return Path("out") if request.param == "path" else Url(f"local://{tmp_path}/out")


def test_every_command_is_accounted_for():
    lines = [*RUN_WHOLE, *TOO_SLOW, *WRITE_NOTHING, *HAVE_OWN_TESTS]
    assert all(any(f"{line} ".startswith(f"{name} ") for line in lines) for name in COMMANDS)


@pytest.mark.slow
@pytest.mark.parametrize("line", RUN_WHOLE, ids=lambda line: line[:30])
def test_a_command_replaces_only_its_own_unchanged_files(line, ok, refused):
    for folder in EARLIER.keys() & line.replace("/", " ").split():
        ok(f"{EARLIER[folder]} --out {folder}")
    ok(f"{line} --out out")
    ok(f"{line} --out out")
    for file, content in snapshot("out").items():
        if file.name != "config.yaml":
            if file.suffix == ".json":
                file.write_text(json.dumps(json.loads(content) | {"note": "mine"}))
            else:
                file.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
            refused(f"{line} --out out", file)
            Path("other").mkdir()
            Path("other", file.name).write_text("mine")
            refused(f"{line} --out other", f"other/{file.name}")
            shutil.rmtree("other")
            file.write_bytes(content)


@pytest.mark.parametrize("line", TOO_SLOW, ids=lambda line: line[:30])
def test_a_benchmark_is_refused_at_once(line, refused):
    Path("out").mkdir()
    for name in TOO_SLOW[line].split():
        Path("out", name).write_text("mine")
        refused(f"{line} --out out", f"out/{name}")
        Path("out", name).unlink()


@pytest.mark.slow
def test_single_files_share_a_folder_and_are_guarded(ok, refused, out):
    ok(f"{EMBED} --out space")
    encode = f"encode space en.txt --language en --out {out}"
    for name in "a", "b", "a":
        ok(f"{encode}/{name}.npy")
    assert len(np.load("out/a.npy")) == 400
    for name in "a", "c":
        np.save(f"out/{name}.npy", np.eye(2))
        refused(f"{encode}/{name}.npy", f"out/{name}.npy")
    refused("keygen train", "train")


@pytest.mark.slow
@pytest.mark.parametrize("way", ["relative", "link", "linked folder", "hard link", "url"])
@pytest.mark.parametrize("more", ["", "--lexicon-format parquet"], ids=["replaced", "deleted"])
def test_an_input_is_known_by_any_of_its_names(way, more, ok, refused, tmp_path):
    ok(f"{TRANSLATE} --out out")
    Path("link").symlink_to("out/lexicon.tsv")
    Path("folder").symlink_to("out")
    Path("hard").hardlink_to("out/lexicon.tsv")
    pins = {
        "relative": "out/../out/lexicon.tsv",
        "link": "link",
        "linked folder": "folder/lexicon.tsv",
        "hard link": "hard",
        "url": f"simplecache::local://{tmp_path}/out/lexicon.tsv",
    }[way]
    refused(f"{TRANSLATE} {more} --pin {pins} --out out", "lexicon.tsv is an input")


@pytest.mark.slow
def test_a_model_the_log_and_the_work_folder_are_inputs_too(ok, refused):
    ok(f"{TRANSLATE} --out model")
    ok("search model --reverse --out back")
    refused("search back --out back", "is an input")
    refused(f"{TRANSLATE} --words model/hnn-dist.log --out model", "hnn-dist.log is an input")
    Path("model/.work").mkdir()
    shutil.copy("train", "model/.work")
    refused(f"{TRANSLATE} --pin model/.work/train --out model", ".work/train is an input")
    refused(f"{TRANSLATE} --out model", ".work was not written by")


def test_links_and_folders_under_a_results_name_are_kept():
    finish(Path("out"), a="1")
    Path("out/a").rename("moved")
    Path("out/a").symlink_to("../moved")
    with pytest.raises(InputError, match="a is a link"):
        finish(Path("out"), a="2")
    Path("other/a").mkdir(parents=True)
    with pytest.raises(InputError, match="a was not written"):
        finish(Path("other"), a="2")


def test_another_commands_checkpoints_are_kept(out):
    with Job("embed", Options(out)) as job:
        job.checkpoint("solve").save(State(1))
    with pytest.raises(InputError, match="unfinished work of embed"):
        finish(out)
    with Job("embed", Options(out)) as job:
        assert job.checkpoint("solve").load(State) == State(1)


@pytest.mark.parametrize("name", ["kept", "stale", "new", "report.json"])
def test_a_file_that_changes_meanwhile_is_kept_and_so_are_the_results(name, out):
    finish(out, kept="1", stale="1")
    with Job("translate", Options(out), "kept", "new") as job:
        for each in "kept", "new":
            job.output(each).write_text("2")
        Path("out", name).write_text("x")
        before = {p: data for p, data in snapshot("out").items() if p.parts[1][0] != "."}
        with pytest.raises(FileExistsError, match=f"out/{name} .* results are in"):
            job.finish({})
    (aside,) = Path("out").glob("results-*")
    assert before.items() <= snapshot("out").items()
    assert {path.name for path in aside.iterdir()} == {"kept", "new", "config.yaml", "report.json"}
    assert (aside / "new").read_text() == "2"


@pytest.mark.slow
def test_a_folder_is_rerun_from_its_config_which_stays_as_it_is(ok, out):
    ok(f"{TRANSLATE} --out {out}")
    config = Path("out/config.yaml")
    before = config.read_bytes(), config.stat().st_ino
    ok(f"run {out}/config.yaml")
    assert list(Path("out").glob("*.yaml")) == [config]
    ok(f"run {out}/config.yaml --top-k 2")
    ok(f"run {out}/config.recorded.yaml --top-k 3")
    assert (config.read_bytes(), config.stat().st_ino) == before
    recorded = (Path(f"out/config.recorded{n}.yaml").read_text() for n in ("", ".2"))
    assert [yaml.safe_load(text)["top_k"] for text in recorded] == [2, 3]


def test_an_edited_config_is_kept(out):
    finish(out)
    edited = Path("out/config.yaml").read_text() + "top_k: 3\n"
    Path("out/config.yaml").write_text(edited)
    assert "config.recorded.yaml" in finish(out)["files"]
    assert Path("out/config.yaml").read_text() == edited


@pytest.mark.slow
@pytest.mark.parametrize("first", [EMBED, ALIGN], ids=["embed", "align"])
def test_a_space_is_updated_in_place(first, ok, refused, out):
    ok(f"{first} --out {out}")
    add = f"align --add-to {out} --dictionary en-fr=train --self-learning 0 --out {out} --vectors"
    refused(f"{add} fr={out}/de.vec", "de.vec is an input")
    ok(f"{add} fr=fr.vec")
    Path("news").write_text(Path("en.txt").read_text().replace("w7 ", "fresh "))
    ok(f"fold {out}/model.h5 --corpus en=news --out {out}")
    words = hnn_dist.load("out").words
    assert list(words) == ["en", "de", "fr"] and "fresh" in words["en"]
    Path("out/de.vec").write_text("mine")
    refused(f"fold {out} --corpus en=news --out {out}", "de.vec has changed")


@pytest.mark.slow
@pytest.mark.parametrize("copied", [False, True])
def test_a_folder_from_before_checksums_is_rerun_unless_it_was_edited(copied, ok, refused):
    ok(f"{TRANSLATE} --out out")
    report = json.loads(Path("out/report.json").read_text())
    del report["checksums"], report["xxh3"]
    Path("out/report.json").write_text(json.dumps(report))
    written = time.time() - 100
    for name in sorted(report["files"], key=lambda name: name == "report.json"):
        os.utime(f"out/{name}", (written, written))
    shutil.copytree("out", "edited")
    Path("edited/lexicon.tsv").write_text("mine")
    refused(f"{TRANSLATE} --out edited", "lexicon.tsv has changed")
    if copied:
        Path("out").rename("original")
        Path("out").mkdir()
        for name in reversed(report["files"]):
            time.sleep(0.02)
            shutil.copyfile(f"original/{name}", f"out/{name}")
    ok(f"{TRANSLATE} --lexicon-format parquet --out out")
    assert not Path("out/lexicon.tsv").exists()
