import gzip
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import ClassVar

import pytest

from hpcml.data.fetch import fetch
from hpcml.errors import InputError
from tests.helpers import hpcml, read


def zipped(name, text):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr(name, text)
    return data.getvalue()


FILES = {
    "/vocab.kos.txt": b"ant\nbee\n",
    "/docword.kos.txt.gz": gzip.compress(b"1\n2\n1\n1 2 3\n"),
    "/vocab.nips.txt": b"cut short",
    "/text8.zip": zipped("text8", " anarchism originated"),
}


class Mirror(BaseHTTPRequestHandler):
    asked: ClassVar[list[str]] = []

    def do_GET(self):
        self.asked.append(self.path)
        if self.path not in FILES:
            return self.send_error(404)
        body = FILES[self.path]
        if "kos.txt.gz" in self.path and self.asked.count(self.path) == 1:
            body = body[:-8] + bytes(8)  # the first time, its checksum is wrong
        self.send_response(200)
        self.send_header("Content-Length", str(len(body) + 9 * ("nips" in self.path)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def mirror(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time.sleep", lambda _: None)  # between its tries
    Mirror.asked.clear()
    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_what_is_fetched_can_be_read(tmp_path, mirror):
    path = hpcml("data", "fetch", "kos", "-o", tmp_path / "new", "--mirror", mirror).stdout.strip()
    assert read(path) == [("1", ["bee"] * 3)]
    assert Mirror.asked.count("/docword.kos.txt.gz") == 2
    assert read(fetch("text8", tmp_path, mirror)) == [("1", ["anarchism", "originated"])]


@pytest.mark.parametrize(
    ("name", "cause"), [("nips", "9 bytes read, 9 more expected"), ("pubmed", "404")]
)
def test_a_failed_download_leaves_nothing(tmp_path, mirror, name, cause):
    with pytest.raises(InputError, match=cause):
        fetch(name, tmp_path, mirror)
    assert not list(tmp_path.iterdir())


def test_a_file_that_has_changed_is_refused(tmp_path, mirror, monkeypatch):
    monkeypatch.setattr(
        "hpcml.data.fetch._CHECKSUMS", {f"{mirror}/text8.zip": "sha256:" + 64 * "0"}
    )
    with pytest.raises(InputError, match="SHA256"):
        fetch("text8", tmp_path, mirror)
