import gzip
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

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
    def do_GET(self):
        if self.path not in FILES:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(FILES[self.path]) + 9 * ("nips" in self.path)))
        self.end_headers()
        self.wfile.write(FILES[self.path])


@pytest.fixture
def mirror(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_what_is_fetched_can_be_read(tmp_path, mirror):
    path = hpcml("data", "fetch", "kos", "-o", tmp_path / "new", "--mirror", mirror).stdout.strip()
    assert read(path) == [("1", ["bee"] * 3)]
    assert read(fetch("text8", tmp_path, mirror)) == [("1", ["anarchism", "originated"])]


@pytest.mark.parametrize(("name", "cause"), [("nips", "only 9 of 18 bytes"), ("pubmed", "404")])
def test_a_failed_download_leaves_nothing(tmp_path, mirror, name, cause):
    with pytest.raises(InputError, match=cause):
        fetch(name, tmp_path, mirror)
    assert not list(tmp_path.iterdir())
