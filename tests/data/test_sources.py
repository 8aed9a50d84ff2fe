import gzip
import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from fairdrift import UserError
from fairdrift.data.sources import SOURCES, Source, fetch, locate


@pytest.fixture
def published(tmp_path, monkeypatch):
    """A folder served on loopback as the address of the dataset "toy"."""
    served = tmp_path / "served"
    served.mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    files = {"rows.gz": hashlib.sha256(b"rows").hexdigest()}
    monkeypatch.setitem(
        SOURCES, "toy", Source("us", f"http://127.0.0.1:{server.server_port}/", files)
    )
    monkeypatch.setenv("FAIRDRIFT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("FAIRDRIFT_DATA", str(tmp_path / "own"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield served
    server.shutdown()
    server.server_close()


def test_a_download_is_checked_after_unzipping_and_kept(published, tmp_path):
    (published / "rows.gz").write_bytes(gzip.compress(b"rows", mtime=5))
    assert locate("toy") is None
    assert gzip.decompress((fetch("toy") / "rows.gz").read_bytes()) == b"rows"
    (published / "rows.gz").unlink()
    assert fetch("toy") == tmp_path / "cache" / "toy"


def test_other_content_is_refused_and_not_kept(published, tmp_path):
    (published / "rows.gz").write_bytes(gzip.compress(b"other"))
    with pytest.raises(UserError, match="SHA-256"):
        fetch("toy")
    assert not list((tmp_path / "cache" / "toy").iterdir())


def test_a_failed_download_says_where_to_put_the_files(published, tmp_path):
    with pytest.raises(UserError, match="FAIRDRIFT_DATA"):
        fetch("toy")
    (tmp_path / "own" / "toy").mkdir(parents=True)
    (tmp_path / "own" / "toy" / "rows.gz").touch()
    assert fetch("toy") == tmp_path / "own" / "toy"
