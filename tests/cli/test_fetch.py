"""Every test names its own loopback server, so none reaches the publisher."""

import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from hnn_dist.cli.commands import data as command
from hnn_dist.io.locks import locked

pytestmark = pytest.mark.slow

ENGLISH = "/fasttext/vectors-wiki/wiki.en.vec"


def vectors(prefix):
    return b"900 2\n" + b"".join(b"%s%d 0.5 %d \n" % (prefix, n, n) for n in range(900))


class Publisher(BaseHTTPRequestHandler):
    """Serves ``files``. ``script`` says how to spoil the next answers for the English vectors."""

    def do_GET(self):
        server = self.server
        server.requests.append((self.path, self.headers["Range"]))
        spoil = server.script.pop(0) if self.path == ENGLISH and server.script else None
        body = server.files.get(self.path)
        asked = (
            re.fullmatch(r"bytes=(\d+)-", self.headers["Range"] or "") if server.ranges else None
        )
        start = int(asked[1]) if asked else 0
        if body is None or spoil == "fail" or start >= len(body):
            self.send_error(403 if body is None else 503 if spoil else 416)
            return
        self.send_response(206 if asked else 200)
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        self.send_header("Content-Type", "text/html" if spoil == "login" else "text/plain")
        self.send_header("Content-Length", str(len(body) - start))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.end_headers()
        self.wfile.write(body[start:][: 3000 if spoil == "cut" else None])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(command, "PAUSES", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Publisher) as server:
        server.files = {ENGLISH: vectors(b"en"), ENGLISH.replace(".en.", ".es."): vectors(b"es")}
        for split in ("", ".0-5000", ".5000-6500"):
            server.files[f"/arrival/dictionaries/en-es{split}.txt"] = f"en1 es1{split}\n".encode()
        server.requests, server.script, server.ranges = [], [], True
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def fetch(cli, server, tmp_path):
    mirror = f"http://127.0.0.1:{server.server_port}/"
    return lambda *arguments: cli("fetch", *arguments, "--mirror", mirror, "--cache", tmp_path)


@pytest.fixture
def english(tmp_path):
    return tmp_path / "downloads" / "wiki.en.vec"


def test_files_arrive_once_with_their_licences(fetch, server, english):
    first = fetch("en", "es")
    assert first.code == 0
    assert "CC BY-SA 3.0" in first.err and "CC BY-NC 4.0" in first.err
    assert f"source\t{english}\n" in first.out and "hnn-dist translate" in first.err
    found = {path.name: path.read_bytes() for path in english.parent.iterdir()}
    assert found == {url.rpartition("/")[2]: body for url, body in server.files.items()}
    assert fetch("en", "es").out == first.out and len(server.requests) == 5


@pytest.mark.parametrize("ranges", [True, False])
def test_a_cut_download_carries_on(fetch, server, english, ranges):
    server.script, server.ranges = ["cut", "fail", "cut"], ranges
    assert fetch("en", "es").code == 0
    assert english.read_bytes() == server.files[ENGLISH]
    asked = [header for path, header in server.requests if path == ENGLISH]
    assert asked == [None, "bytes=2999-", "bytes=2999-", f"bytes={5998 if ranges else 2999}-"]


@pytest.mark.parametrize("published", [vectors(b"en"), vectors(b"EN"), b"1 2\na 1 2\n"], ids=len)
def test_the_next_run_resumes_only_the_same_file(fetch, server, english, published):
    server.script = ["cut", "fail", "fail", "fail"]
    failed = fetch("en", "es")
    assert failed.code == 1 and "again to resume" in failed.err and not english.exists()
    same, server.files[ENGLISH] = published == server.files[ENGLISH], published
    server.requests.clear()
    assert fetch("en", "es").code == 0
    assert english.read_bytes() == published
    assert ((ENGLISH, None) not in server.requests) == same
    assert len(list(english.parent.iterdir())) == 5


@pytest.mark.parametrize(
    ("wanted", "kept", "requests"), [(10, 10, 1), (300, 300, 2), (999, 900, 3)]
)
def test_max_words_fetches_only_a_head(fetch, server, english, wanted, kept, requests):
    server.script = ["cut", "cut"]
    assert fetch("en", "es", "--max-words", wanted, "--only", "vectors").code == 0
    header, *lines = english.with_name(f"wiki.en.{wanted}.vec").read_bytes().splitlines()
    assert (header, lines) == (b"%d 2" % kept, server.files[ENGLISH].splitlines()[1 : kept + 1])
    assert len(server.requests) == requests + 1


def test_an_unpublished_pair_stops_before_any_vectors(fetch, server):
    outcome = fetch("en", "xx")
    assert outcome.code == 2 and "check the languages" in outcome.err and len(server.requests) == 1


@pytest.mark.parametrize("languages", [("en", "en"), ("en", "../es"), ("English", "es")])
def test_bad_languages_make_no_request(fetch, server, languages):
    assert fetch(*languages).code == 2 and not server.requests


def test_a_login_page_is_not_kept(fetch, server, english):
    server.script = ["login"]
    assert "web page" in fetch("en", "es").err and not english.exists()


def test_a_file_that_appears_during_its_download_is_kept(fetch, english, monkeypatch):
    def meanwhile(url, path, lines, real=command._fetch):
        if path == english:
            path.write_text("mine")
        return real(url, path, lines)

    monkeypatch.setattr(command, "_fetch", meanwhile)
    assert "appeared meanwhile" in fetch("en", "es").err and english.read_text() == "mine"


def test_two_runs_do_not_write_one_file(fetch, english):
    english.parent.mkdir()
    with locked(english.with_name(".wiki.en.vec.lock"), "", ""):
        assert "another process" in fetch("en", "es").err
