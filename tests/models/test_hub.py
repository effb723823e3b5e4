"""Downloads, through the real client, from a small hub on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import constants

from growdet.errors import ModelError
from growdet.models import hub

REPO, WEIGHTS = "timm/resnet18.a1_in1k", b"weights"
SHA256 = hashlib.sha256(WEIGHTS).hexdigest()


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.path, self.headers["User-Agent"]))
        self.send_response(200)
        self.send_header("ETag", SHA256)
        self.send_header("X-Repo-Commit", hub.REVISIONS[REPO])
        self.send_header("Content-Length", str(len(WEIGHTS)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.server.content)


@pytest.fixture
def server(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests, server.content = [], WEIGHTS
        template = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.delenv(hub.WEIGHTS_FOLDER, raising=False)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_the_pinned_commit_is_fetched_once_and_with_no_telemetry(server):
    assert hub.fetch(REPO, "a").read_bytes() == WEIGHTS
    assert {path for path, _ in server.requests} == {f"/{REPO}/resolve/{hub.REVISIONS[REPO]}/a"}
    assert not any("torch/" in agent for _, agent in server.requests)
    server.requests.clear()
    assert hub.fetch(REPO, "a").read_bytes() == WEIGHTS and not server.requests


@pytest.mark.parametrize("sha256", [SHA256, None])
@pytest.mark.parametrize("link_deleted", [False, True])
def test_a_damaged_copy_is_fetched_again(server, sha256, link_deleted):
    (path := hub.fetch(REPO, "a", sha256=sha256)).resolve().chmod(0o600)
    path.write_bytes(b"damaged")
    if link_deleted:
        path.unlink()
    assert hub.fetch(REPO, "a", sha256=sha256).read_bytes() == WEIGHTS


def test_a_file_that_arrives_damaged_is_refused(server):
    server.content = b"damaged"
    with pytest.raises(ModelError, match="came damaged"):
        hub.fetch(REPO, "a")


def test_a_damaged_file_in_a_local_folder_is_named_and_left(tmp_path, monkeypatch):
    (path := tmp_path / REPO / "a").parent.mkdir(parents=True)
    path.write_bytes(b"damaged")
    monkeypatch.setenv(hub.WEIGHTS_FOLDER, str(tmp_path))
    with pytest.raises(ModelError, match="copy it again"):
        hub.fetch(REPO, "a", sha256=SHA256)
    assert path.read_bytes() == b"damaged"
