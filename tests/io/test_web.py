"""HTTP and S3 as real servers have them, against a server on loopback."""

import gzip
import http.server
import io
import os
import re
import threading
from urllib.parse import parse_qs, urlsplit

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hnn_dist import locations, read_vectors
from hnn_dist.errors import StorageError
from hnn_dist.io.files import fingerprint
from hnn_dist.locations import Url

pytestmark = pytest.mark.slow

TEXT = "".join(f"w{n} {n}.5 1.0\n" for n in range(9000)).encode()


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves ranges of ``server.files``, gzipped if it may, and lists them as an S3 bucket."""

    def do_GET(self):
        server, parts = self.server, urlsplit(self.path)
        server.requests.append(self.path)
        span = re.findall(r"\d+", self.headers.get("Range", ""))
        fault = server.faults.pop(0) if server.faults and span else None
        if server.status or fault in (429, 503):
            return self.send_error(server.status or fault)
        if parts.path == "/moved":
            return self.reply(302, b"", Location=server.moved)
        if "list-type" in parts.query:
            prefix = "/bucket/" + parse_qs(parts.query).get("prefix", [""])[0]
            entry = "<Contents><Key>{}</Key><Size>{}</Size><ETag>1</ETag></Contents>".format
            found = [entry(k[8:], len(v)) for k, v in server.files.items() if k.startswith(prefix)]
            listing = f"<KeyCount>{len(found)}</KeyCount>{''.join(found)}"
            return self.reply(200, f"<ListBucketResult>{listing}</ListBucketResult>".encode())
        if parts.path not in server.files:
            return self.send_error(404)
        body, headers = server.files[parts.path], {"ETag": server.etag}
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            body, headers["Content-Encoding"] = gzip.compress(body), "gzip"
        body = body[int(span[0]) : int(span[1]) + 1] if span[1:] else body
        return self.reply(206 if span else 200, body, cut=fault == "cut", **headers)

    do_HEAD = do_GET

    def reply(self, status, body, cut=False, **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:3] if cut else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def web(monkeypatch, tmp_path):
    for name in [name for name in os.environ if re.search(r"(?i)_proxy$|^AWS_|^FSSPEC_", name)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("NETRC", str(tmp_path / "none"))
    monkeypatch.setattr(locations, "PAUSES", (0, 0, 0))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.faults = {"/a.vec": TEXT}, [], []
        server.status, server.etag = None, "1"
        server.root = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def content(address):
    with Url(address).open() as file:
        return file.read(5) + file.read()


def test_a_compressing_server_gives_the_files_own_bytes(web):
    assert content(f"{web.root}/a.vec") == TEXT
    assert len(read_vectors(f"{web.root}/a.vec")[0]) == 9000


def test_passing_failures_are_retried_and_lasting_ones_named(web):
    web.faults = [503, "cut", 429]
    assert content(f"{web.root}/a.vec") == TEXT and not web.faults
    for web.status, remedy, attempts in (503, "again later", 4), (403, "credentials", 1):
        web.requests.clear()
        with pytest.raises(StorageError, match=remedy) as failure:
            content(f"{web.root}/a.vec?sig=é secret%2Fsecret")
        assert "secret" not in str(failure.value) and len(web.requests) == 2 * attempts


def test_the_proxy_of_the_environment_is_used(web, monkeypatch):
    monkeypatch.setenv("http_proxy", web.root.replace("//", "//me:secret@"))
    assert content(f"{web.root}/a.vec") == TEXT
    assert set(web.requests) == {f"{web.root}/a.vec"}  # only a proxy is sent the whole address
    web.status = 407
    with pytest.raises(StorageError) as failure:
        content(f"{web.root}/a.vec")
    assert "secret" not in str(failure.value)


def test_a_signed_link_is_sent_as_it_is_written(web):
    web.moved = signed = "/a.vec?type=text%2Fplain%3A%2A%27&Signature=a~b%2B_"
    assert content(web.root + signed) == content(f"{web.root}/moved") == TEXT
    assert set(web.requests) == {signed, "/moved"}
    web.files["/my%20%C3%A9.vec"] = TEXT
    assert content(f"{web.root}/my é.vec?a=b c") == content(f"{web.root}/my é.vec") == TEXT


def test_a_renewed_link_is_the_same_file_and_another_query_is_not(web):
    def identity(query):
        return fingerprint(Url(f"{web.root}/a.vec?{query}"))

    first = identity("id=1&Expires=1&X-Amz-Signature=a")
    assert first == identity("id=1&Expires=2&X-Amz-Signature=b")
    assert first != identity("id=2&Expires=1&X-Amz-Signature=a")
    web.etag = "2"
    assert first != identity("id=1&Expires=1&X-Amz-Signature=a")


def test_a_folder_of_parts_takes_few_requests(web, monkeypatch):
    pytest.importorskip("s3fs")
    access = {"endpoint_url": web.root, "key": "a", "secret": "b", "skip_instance_cache": True}
    monkeypatch.setitem(fsspec.config.conf, "s3", access)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for part in range(20):
        table = pa.table({"id": [f"w{part}"], "vector": [[1.0, part]]})
        pq.write_table(table, file := io.BytesIO())
        web.files[f"/bucket/parts/part-{part}.parquet"] = file.getvalue()
    for most in 4 * 20 + 10, 10:  # The second time, the vectors are in the cache.
        web.requests.clear()
        assert np.array_equal(read_vectors("s3://bucket/parts")[1][:, 1], range(20))
        assert len(web.requests) <= most
