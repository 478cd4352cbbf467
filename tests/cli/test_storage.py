"""Commands on URLs. ``local://`` is the local disk, treated as any other storage."""

import itertools
import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import fsspec
import numpy as np
import pytest
import yaml
from scipy import sparse

import hnn_dist
from hnn_dist.cli.commands.job import Job
from hnn_dist.cluster.context import Context
from hnn_dist.embedding.svd.solver import Manifest
from hnn_dist.errors import InputError
from hnn_dist.io.stored.checkpoint import Checkpoint
from hnn_dist.io.stored.folder import require_whole
from hnn_dist.locations import Url, contents
from hnn_dist.retrieval.solvers.hnn import State
from tests.cli.test_job import Options, finish

SETTINGS = ("--mapping", "procrustes", "--epsilon", 0.1, "--balance", 1)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch, runtime):
    """The working folder as a URL, with two noisy copies of some vectors in it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Context, "start", lambda context, options: None)
    monkeypatch.setattr(Context, "connect", lambda context, options=None: runtime)
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(90, 8))
    for name in "ed":
        rows = shared + 0.3 * rng.normal(size=shared.shape)
        lines = (f"{name}{i} {' '.join(map(str, row))}\n" for i, row in enumerate(rows))
        Path(f"{name}.vec").write_text("90 8\n" + "".join(lines))
    for name, rows in {"train": range(40), "test": range(40, 90)}.items():
        Path(name).write_text("".join(f"e{i} d{i}\n" for i in rows))
    return Url(f"local://{tmp_path}")


@pytest.fixture
def ok(cli):
    def run(*arguments):
        outcome = cli(*arguments)
        assert outcome.code == 0, outcome.err
        return outcome

    return run


def translate(folder, out, *more):
    files = folder / "e.vec", folder / "d.vec", "--train", folder / "train"
    return "translate", *files, "--out", out, *SETTINGS, *more


def names(folder):
    return {each.name for each in contents(folder)} - {"hnn-dist.log"}


def report(folder):
    return json.loads((folder / "report.json").read_bytes())


def move_to_another_machine(monkeypatch, tmp_path):
    monkeypatch.setenv("HNN_DIST_CACHE", str(tmp_path / f"cache{time.monotonic_ns()}"))


@pytest.mark.slow
def test_every_file_of_retrieval_may_be_a_url(ok, here, tmp_path):
    Path("words").write_text("e3\ne50\n")
    Path("weights").write_text("".join(f"d{i} {1 + i % 3}\n" for i in range(90)))
    Path("rated").write_text("".join(f"e{i} e{i + 1} {i}\n" for i in range(20)))

    def outputs(folder, out):
        run, lexicon, test = out / "run", out / "run" / "lexicon.tsv", folder / "test"
        more = "--test", test, "--words", folder / "words", "--target-weights", folder / "weights"
        ok(*translate(folder, run, *more))
        ok("export", run, "--out", out / "export")
        ok("run", run / "config.yaml", "--out", out / "again")
        hnn_dist.load(str(run)).save(str(out / "new" / "model.h5"))
        fitted = hnn_dist.fit(
            *(str(folder / name) for name in ("e.vec", "d.vec")),
            pairs=str(folder / "train"),
            method="nn",
        )
        files = lexicon, out / "again" / "lexicon.tsv", out / "export" / "index.npy"
        commands = [
            ("lookup", out / "new", "e3"),
            ("evaluate", "lexicon", lexicon, "--test", test, "--target", folder / "d.vec"),
            ("evaluate", "hubness", lexicon, "--target", folder / "d.vec"),
            ("evaluate", "preference", test, "--source", folder / "e.vec"),
            ("evaluate", "similarity", folder / "rated", "--vectors", f"A={folder / 'e.vec'}"),
        ]
        printed = [ok(*command).out for command in commands]
        return names(run), [file.read_bytes() for file in files], printed, fitted.lookup("e3")

    assert outputs(here, Url(f"memory:/{tmp_path}")) == outputs(Path(), Path("plain"))


def test_a_config_at_a_url_has_its_files_beside_it(ok, cli, here):
    Path("configs").mkdir()
    config = "command: evaluate preference\ndictionary: ../test\nout: ../run\n"
    Path("configs/a.yaml").write_text(config)
    ok("run", here / "configs/a.yaml")
    assert report(Path("run"))["settings"]["dictionary"] == str(here / "test")
    Path("configs/a.yaml").write_text(f"{config}cache: c\n")
    assert "line 4: --cache must be a local path" in cli("run", here / "configs/a.yaml").err


def test_credentials_reach_no_file_and_no_message(ok, cli, tmp_path):
    folder = Url(f"memory://me:secret@host{tmp_path}")
    for name in ("e.vec", "d.vec", "train"):
        (folder / name).upload(Path(name))
    Url(signed := f"{folder.address}/test?name=UTF-8''a, b&signature=secret").upload(Path("test"))
    command = [getattr(each, "address", each) for each in translate(folder, "run", "--verbose")]
    outcomes = [
        ok(*command, "--test", signed),
        ok(*command, "--test", signed, "--dry-run"),
        cli(*command, "--test", f"{signed}2"),
        cli(*command, signed),
        cli(*command, "--top-k", signed),
        cli("run", "run/config.yaml"),
    ]
    assert [each.code for each in outcomes[2:]] == [2] * 4
    assert "recorded without its credentials" in outcomes[-1].err
    assert not any("secret" in each.out + each.err for each in outcomes)
    assert not any(b"secret" in path.read_bytes() for path in Path("run").iterdir())
    assert yaml.safe_load(Path("run/config.yaml").read_text())["test"] == str(Url(signed))
    whole = {"source": command[1], "target": command[2], "train": command[4], "test": signed}
    ok("run", "run/config.yaml", *(f"{name}={url}" for name, url in whole.items()))


@pytest.mark.slow
def test_a_run_killed_at_any_write_leaves_one_whole_result(here, monkeypatch, tmp_path):
    old, new = {"a": "1", "b": "1", "gone": "1"}, {"a": "2", "b": "2"}
    system, seen = fsspec.get_filesystem_class("local"), set()

    def held():
        return {name: Path("run", name).read_text() for name in names(Path("run")) & set(old)}

    def dying(write):
        def wrapped(*arguments, **keywords):
            if next(left) <= 0:
                raise KeyboardInterrupt
            return write(*arguments, **keywords)

        return wrapped

    for writes in itertools.count():
        finish(here / "run", **old)
        left = itertools.count(writes, -1)
        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            for name in ("put_file", "mv", "rm"):
                patch.setattr(system, name, dying(getattr(system, name)))
            finish(here / "run", **new)
            break
        try:
            require_whole(here / "run")
            assert held() in (old, new)
            seen.add("old" if held() == old else "new")
        except InputError as refusal:
            assert "incomplete" in str(refusal)
            seen.add("refused")
            move_to_another_machine(monkeypatch, tmp_path)
            with Job("translate", Options(here / "run")):
                require_whole(here / "run")
                assert held() == new
    assert seen == {"old", "refused", "new"}
    assert names(Path("run")) == {*new, "config.yaml", "report.json"}


def test_a_role_that_may_not_delete_is_refused_before_any_work(ok, cli, here, monkeypatch):
    ok(*translate(here, here / "run"))
    before = Path("run/lexicon.tsv").read_bytes()
    monkeypatch.setattr(fsspec.get_filesystem_class("local"), "rm", lambda *_, **__: None)
    outcome = cli(*translate(here, here / "run", "--top-k", 2))
    assert outcome.code == 1 and "s3:DeleteObject" in outcome.err and "load" not in outcome.err
    assert Path("run/lexicon.tsv").read_bytes() == before


def test_results_that_could_not_be_deleted_never_come_back(here):
    finish(here / "old", a="old")
    finish(here / "run", a="new")
    shutil.copytree("old", "run/.work/finished/0123abcd")
    Path("run/hnn-dist.log").touch()
    with Job("translate", Options(here / "run")):
        assert Path("run/a").read_text() == "new"
    assert ".work" not in names(Path("run"))


def test_readers_refuse_a_part_or_a_mixture(ok, cli, here):
    ok(*translate(here, here / "whole"))
    ok(*translate(here, here / "other", "--epsilon", 0.2))
    lookup, export = ("lookup", here / "run", "e3"), ("export", here / "run", "--out", "export")
    evaluate = ("evaluate", "lexicon", here / "run/lexicon.tsv", "--test", "test")
    lexicon, other = Path("run/lexicon.tsv"), Path("other/model.h5")
    faults = [
        (lambda: shutil.copy(other, "run"), [lookup, export]),
        (
            lambda: lexicon.write_text(lexicon.read_text().replace("d1\t", "d2\t")),
            [export, evaluate],
        ),
        (lambda: Path("run/report.html").unlink(), [lookup, export, evaluate]),
        (lambda: Path("run/report.json").unlink(), [lookup, export]),
    ]
    for damage, readers in faults:
        shutil.copytree("whole", "run", dirs_exist_ok=True)
        damage()
        for command in readers:
            outcome = cli(*command)
            assert outcome.code == 2 and "is incomplete" in outcome.err
    with pytest.raises(InputError, match="is incomplete"):
        hnn_dist.load(str(here / "run"))
    assert hnn_dist.load(str(here / "run/model.h5")).lookup("e3")
    shutil.copy("other/report.json", "run")
    ok("export", here / "run/model.h5", "--out", "export", "--format", "index")


def test_a_url_is_refused_if_it_is_busy_a_file_or_another_commands(here, monkeypatch, tmp_path):
    finish(here / "run", "embed")
    with pytest.raises(InputError, match="holds the results of embed"):
        finish(here / "run")
    with pytest.raises(InputError, match="it is a file"):
        finish(here / "train")
    with (
        Job("embed", Options(here / "run")),
        pytest.raises(InputError, match=f"{here}/run is in use"),
    ):
        move_to_another_machine(monkeypatch, tmp_path)
        finish(here / "run", "embed")


@pytest.mark.parametrize("kind", ["translate", "corpus", "matrix"])
@pytest.mark.slow
def test_another_machine_resumes(kind, ok, cli, here, monkeypatch, tmp_path):
    sparse.save_npz("X", sparse.random_array((500, 400), density=0.02, rng=0))
    np.savetxt("text", np.random.default_rng(0).integers(400, size=(1500, 8)), "w%d")
    embed = "embed", "--rank", 12, "--tol", 1e-7, "--out", here / "run"
    command, result = {
        "translate": (translate(here, here / "run"), "lexicon.tsv"),
        "corpus": ((*embed, "--pretokenized", "--corpus", f"en={here / 'text'}"), "en.vec"),
        "matrix": ((*embed, "--matrix", here / "X.npz"), None),
    }[kind]

    def found():
        if result:
            return Path("run", result).read_bytes()
        return hnn_dist.load(str(here / "run")).decomposition.U.tobytes()

    def save(checkpoint, state, real=Checkpoint.save):
        real(checkpoint, state)
        if isinstance(state, State | Manifest):
            raise KeyboardInterrupt

    ok(*command)
    undisturbed = found()
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", save)
        assert cli(*command).code == 130
    assert found() == undisturbed
    move_to_another_machine(monkeypatch, tmp_path)
    solver = "hnn" if kind == "translate" else "lanczos"
    messages = ok(*command).err
    assert f"resuming from the checkpoint {here}/run/.work/checkpoints/{solver}" in messages
    assert "damaged" not in messages
    assert found() == undisturbed and ".work" not in names(Path("run"))


class SeaweedFS:
    """An S3 server on loopback, with dummy credentials."""

    def __init__(self, folder):
        self.folder = folder
        identity = {
            "name": "test",
            "credentials": [{"accessKey": "dummy", "secretKey": "dummy-secret"}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        folder.mkdir()
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        parts = itertools.product(("master", "volume", "filer", "s3"), ("port", "port.grpc"))
        with ExitStack() as stack:
            self.ports = {
                f"{part}.{port}": stack.enter_context(
                    socket.create_server(("127.0.0.1", 0))
                ).getsockname()[1]
                for part, port in parts
            }

    def start(self):
        flags = self.ports | {
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "dir": ".",
            "s3": "true",
            "s3.config": "s3.json",
            "s3.port.iceberg": 0,
            "master.telemetry": "false",
            "master.raftHashicorp": "true",
            "master.electionTimeout": "200ms",
            "master.heartbeatInterval": "50ms",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 40,
        }
        command = ["weed", "server", *(f"-{name}={value}" for name, value in flags.items())]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        for _ in range(600):
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.ports["s3.port"])):
                return
            time.sleep(0.1)
        pytest.fail((self.folder / "log").read_text()[-2000:])

    def kill(self):
        self.process.kill()
        self.process.wait()
        for port in self.ports.values():
            for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                path.unlink()


@pytest.fixture
def s3(tmp_path, monkeypatch):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed` on PATH, which conda-forge has")
    system = fsspec.get_filesystem_class("s3")
    server = SeaweedFS(tmp_path / "server")
    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": "/dev/null",
        "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
        "AWS_MAX_ATTEMPTS": "1",
        "no_proxy": "127.0.0.1",
    }
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_S3"))]:
        monkeypatch.delenv(name)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delitem(fsspec.config.conf, "s3", raising=False)
    system.clear_instance_cache()
    monkeypatch.setattr(system, "retries", 1)
    try:
        server.start()
        system().mkdir("bucket")
        yield server
    finally:
        server.kill()
        system.clear_instance_cache()


@pytest.mark.slow
def test_s3_gives_a_folder_to_one_run_and_keeps_what_others_put_there(s3, monkeypatch, tmp_path):
    out = Url("s3://bucket/run")
    (out / "notes").write_bytes(b"mine", exclusive=True)
    with pytest.raises(FileExistsError):
        (out / "notes").write_bytes(b"lost", exclusive=True)
    with Job("translate", Options(out)), pytest.raises(InputError, match="is in use"):
        move_to_another_machine(monkeypatch, tmp_path)
        finish(out)
    finish(out, a="1", b="1")
    finish(out, a="2")
    assert not (out / "b").exists()
    (out / "a").write_bytes(b"3")
    with pytest.raises(InputError, match="run/a has changed"):
        finish(out, a="4")
    assert [(out / name).read_bytes() for name in ("a", "notes")] == [b"3", b"mine"]


@pytest.mark.slow
def test_s3_with_a_server_that_dies_mid_write(s3, ok, cli, monkeypatch, tmp_path):
    bucket, upload = Url("s3://bucket"), Url.upload
    for name in ("e.vec", "d.vec", "train"):
        (bucket / name).upload(Path(name))
    command, lookup = translate(bucket, bucket / "run"), ("lookup", bucket / "run", "e3")
    ok(*command)
    earlier = ok(*lookup).out

    def die(url, file):
        if url.name == "model.h5":
            s3.kill()
        upload(url, file)

    with monkeypatch.context() as patch:
        patch.setattr(Url, "upload", die)
        failed = cli(*command, "--epsilon", 0.2)
    assert failed.code == 1 and "check the endpoint" in failed.err
    s3.start()
    move_to_another_machine(monkeypatch, tmp_path)
    assert ok(*lookup).out == earlier
    ok(*command, "--epsilon", 0.2)
    assert report(bucket / "run")["resumed"] and ok(*lookup).out != earlier

    assert "the bucket of" in cli(*translate(bucket, "s3://missing/run")).err
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    refused = cli(*command)
    assert refused.code == 1 and "credentials" in refused.err and "secret" not in refused.err
