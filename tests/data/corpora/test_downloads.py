import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from seqgym import UsageError
from seqgym.data.corpora.downloads import Download

CONTENT = b"published\n"


@pytest.fixture
def site(tmp_path, fresh_cache, monkeypatch):
    """A corpus on a local server: its `Download`, and the served file."""
    monkeypatch.setenv("SEQGYM_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    served = tmp_path / "site" / "train.txt"
    served.parent.mkdir()
    served.write_bytes(CONTENT)
    handler = partial(SimpleHTTPRequestHandler, directory=served.parent)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        yield Download("toy", url, {"train.txt": hashlib.sha256(CONTENT).hexdigest()}), served
        server.shutdown()


def test_a_download_is_kept_and_a_damaged_one_fetched_again(site, fresh_cache):
    download, served = site
    path = download.path("train.txt")
    assert path == fresh_cache / "toy" / "train.txt"
    path.write_bytes(b"cut off")
    assert download.path("train.txt").read_bytes() == CONTENT
    served.unlink()
    assert download.path("train.txt").read_bytes() == CONTENT


def test_the_data_folder_comes_first_and_is_never_changed(site, tmp_path):
    download, _ = site
    own = tmp_path / "data" / "toy" / "train.txt"
    own.parent.mkdir(parents=True)
    own.write_bytes(CONTENT)
    assert download.path("train.txt") == own
    own.write_bytes(b"edited")
    with pytest.raises(UsageError, match="sha256 differs"):
        download.path("train.txt")
    assert own.read_bytes() == b"edited"


@pytest.mark.parametrize("fault", ["missing", "altered"])
def test_a_failed_download_says_where_to_put_the_files(site, fresh_cache, fault):
    download, served = site
    served.unlink() if fault == "missing" else served.write_bytes(b"other")
    with pytest.raises(UsageError) as raised:
        download.path("train.txt")
    for part in (download.url, "train.txt", str(fresh_cache / "toy"), "$SEQGYM_DATA/toy"):
        assert part in str(raised.value)
    assert not (fresh_cache / "toy" / "train.txt").exists()
