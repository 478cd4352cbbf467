import functools
import http.server
import pickle
import sys
import threading
import zipfile
from dataclasses import dataclass
from pathlib import Path

import fsspec
import pytest

from hnn_dist.cli.commands.evaluate import parse_model
from hnn_dist.errors import InputError, StorageError
from hnn_dist.io.cache import local_copy
from hnn_dist.io.corpus import parse_file, parse_files
from hnn_dist.io.files import fingerprint, state
from hnn_dist.io.text import read_text
from hnn_dist.locations import BUFFER_BYTES, Location, Url, locate, redact, remove
from hnn_dist.options import build, flatten, option, rebase


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("https://me:secret@host/a.vec", "https://***@host/a.vec"),
        ("https://secret@host:8443/a.vec", "https://***@host:8443/a.vec"),
        ("sftp://me:se/cr@et@host/a.vec", "sftp://***@host/a.vec"),
        ("https://host/my a.vec?Signature=secret&Key=b/c", "https://host/my a.vec?***"),
        (
            "zip://a.vec::https://me:secret@host/a.zip?k=1",
            "zip://a.vec::https://***@host/a.zip?***",
        ),
        ("https://me:secret@host/a.vec?by=a@b&Signature=secret", "https://***@host/a.vec?***"),
        ("sftp://me:my secret, 'too'@host/a.vec", "sftp://***@host/a.vec"),
        ("sftp://me@host/a.vec", None),
        ("abfs://container@account.net/a.vec", None),
        ("http://host:8080/v@1/a.vec", None),
        ("s3://bucket/12:00@x/a.vec", None),
    ],
)
def test_a_url_prints_without_credentials_and_travels_with_them(address, shown):
    url, shown = locate(address), shown or address
    assert (str(url), repr(url)) == (shown, f"Url({shown!r})")
    assert url.name.endswith("a.vec") and url.suffix == ".vec"
    assert pickle.loads(pickle.dumps(url)).address == address
    assert redact(f"{url}: gone") == f"{shown}: gone"


@pytest.mark.parametrize("odd", [*"'\", \t\n@?#=;)\\é", "::", ",https://other/", "''a, b", "?*"])
def test_no_character_of_a_signed_url_lets_a_part_of_it_out(odd, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("local").touch()
    signed = f"memory://host/lang=en/a,b c.vec?name=secret{odd}secret&Signature=secret"
    url = Url(signed)
    assert str(url) == "memory://host/lang=en/a,b c.vec?***"
    assert parse_model(signed).paths == (url,) and parse_model(signed).label == str(url)
    assert parse_model(f"A={signed},{signed}").paths == (url, url)
    assert parse_files(f"a-b=local,{signed},local").paths == (Path("local"), url, Path("local"))
    Path("config").write_text("command: evaluate preference\n")
    for command in [
        ("evaluate", "preference", signed, "--verbose"),
        ("evaluate", "preference", f"en={signed}"),
        ("evaluate", "preference", "local", signed),
        ("evaluate", "preference", "local", "--max-words", signed),
        ("evaluate", "similarity", signed, "--vectors", signed, "--verbose"),
        ("align", "--vectors", signed, "--out", "out"),
        ("run", "config", signed),
    ]:
        outcome = cli(*command)
        assert outcome.code == 2 and "secret" not in outcome.out + outcome.err, outcome.err
        assert "b c.vec?***" in outcome.err


def test_another_librarys_message_loses_the_whole_query():
    text = "403, url='https://h/a?n=UTF-8''a, b&Signature=secret'\nin s3://b/k: 'what?' is odd"
    assert redact(text) == "403, url='https://h/a?***\nin s3://b/k: 'what?' is odd"
    assert "secret" not in str(Url("https://me:secret?secret@host/a.vec"))


def test_a_recorded_model_at_a_url_keeps_its_name():
    recorded = parse_model(str(parse_model("s3://b/a.vec,s3://b/c.vec")))
    assert recorded == parse_model("s3://b/a.vec,s3://b/c.vec")


def test_a_name_is_joined_to_the_path_and_not_to_the_query():
    assert (Url("https://h/a/b?k=1").parent / "c").address == "https://h/a/c?k=1"
    assert Url("simplecache::s3://b/a/") / "../c" == Url("simplecache::s3://b/c")


@dataclass(frozen=True)
class Options:
    source: Location = option(help="")
    cache: Path | None = option(None, help="")


def test_options_keep_a_url_as_it_is():
    options = rebase(build(Options, {"source": "s3://b//k", "cache": "file:///a%20b"}), Path("/c"))
    assert flatten(options) == {"source": "s3://b//k", "cache": "/a b"}
    assert rebase(Options(Path("k"), Path("/a")), Url("s3://b")) == Options(
        Url("s3://b/k"), Path("/a")
    )
    signed = "https://host/a.vec?sig=1"
    assert parse_file(parse_file(f"en={signed}")).paths == (Url(signed),)
    assert parse_model(signed).paths == parse_model(f"A={signed}").paths == (Url(signed),)
    assert parse_model(signed).label == "https://host/a.vec?***"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"source": "a", "cache": "https://me:secret@h/k"}, "^cache must be a local path"),
        ({"source": "s3://key:secret/more@b/k"}, "AWS_SECRET_ACCESS_KEY"),
        ({"source": "https://h/k?***"}, "recorded without its credentials"),
        ({"source": ["https://h/k?secret"]}, "must be a path or a URL"),
    ],
)
def test_urls_that_cannot_work_are_refused(values, message):
    with pytest.raises(InputError, match=message) as refusal:
        build(Options, values)
    assert "secret" not in str(refusal.value)


def test_a_protocol_that_is_unknown_or_not_installed_is_named(monkeypatch):
    with pytest.raises(InputError, match="not known: s4"):
        read_text(Url("s4://b/k"))
    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "s3", raising=False)
    with pytest.raises(InputError, match=r"pip install s3fs$"):
        read_text(Url("s3://b/k"))


def test_a_replaced_file_has_another_identity_and_another_copy(tmp_path):
    url, seen = Url(f"memory:/{tmp_path}/a"), []
    for content in (b"one", None, b"two"):
        if content:
            fsspec.filesystem("memory").pipe_file(url.address, content)
        with local_copy(url) as copy:
            seen.append((state(url), fingerprint(url), copy, copy.read_bytes()))
    assert seen[0] == seen[1] and seen[2][3] == b"two"
    assert all(before != after for before, after in zip(seen[0], seen[2], strict=True))
    with pytest.raises(InputError, match=f"^{url} is bad"), local_copy(url) as copy:
        raise InputError(f"{copy} is bad")


def test_a_member_of_an_archive_is_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("one", "a b\n")
        archive.writestr("two", "c d\n")
    assert read_text(Url(f"zip://two::local://{tmp_path}/all.zip")) == "c d\n"


def test_a_name_is_never_taken_for_a_pattern_to_delete(tmp_path):
    (tmp_path / "run1").touch()
    with pytest.raises(InputError, match="choose a name without"):
        remove(Url(f"local://{tmp_path}/run[1]"))
    assert (tmp_path / "run1").exists()


@pytest.mark.slow
def test_a_web_server_is_read_and_its_failures_are_told_apart(tmp_path):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            return super().send_head() if self.path.endswith("?secret") else self.send_error(403)

    (tmp_path / "small").write_text("a b\n")
    (tmp_path / "large").write_bytes(b"a b\n" * (BUFFER_BYTES // 3))
    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.handle_error = lambda *request: None  # The client hangs up on a large file.
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        root = f"http://me:secret@127.0.0.1:{server.server_port}"

        def fails(name, kind, message):
            with pytest.raises(kind, match=message) as failure:
                read_text(Url(f"{root}/{name}"))
            assert "secret" not in str(failure.value)

        try:
            assert read_text(Url(f"{root}/small?secret")) == "a b\n"
            fails("none?secret", InputError, "does not exist")
            fails("small?secret-expired", StorageError, "403")
            fails("small?a='b' c::secret,secret", StorageError, "403")
            fails("large?secret", InputError, "sends no parts of files")
        finally:
            server.shutdown()
    fails("small?secret", StorageError, "Cannot connect")
