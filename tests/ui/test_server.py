import io
import os
import socket
import subprocess
import sys
import zipfile
from urllib.parse import urlsplit

import httpx
import pytest
from label_files import image, put

ADD = {"type": "add", "id": "add", "name": "a"}
DONE = {"type": "edit", "id": "done", "photo": "0.jpg", "done": True}


def client_of(address):
    return httpx.Client(base_url=f"http://127.0.0.1:{urlsplit(address).port}", trust_env=False, timeout=120)


@pytest.fixture
def client(serve):
    with client_of(serve()[1]) as client:
        yield client


def test_a_foreign_host_or_origin_is_refused(client):
    own = str(client.base_url).rstrip("/")
    foreign = [
        {"Host": "other.example"},
        {"Host": "localhost.other.example"},
        {"Host": "["},
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ]
    for headers in foreign:
        assert client.get("/api/picture?photo=0.jpg", headers=headers).status_code == 403, headers
        assert client.post("/api/change", json=ADD, headers=headers).status_code == 403, headers
    assert client.get("/", headers=foreign[0]).status_code == 403
    assert client.post("/api/state", json={}, headers={"Origin": own}).json()["classes"] == []
    page = client.get(
        "/", headers={"Host": "localhost:9000", "Sec-Fetch-Site": "cross-site"}
    )  # a link, a tunnel
    assert page.status_code == 200 and "default-src 'self'" in page.headers["content-security-policy"]


def test_nothing_outside_the_folder_is_given_out(serve, folder, tmp_path):
    secret = image(tmp_path / "private/secret.jpg")
    (folder / "link.jpg").symlink_to(secret)
    (folder / "linked").symlink_to(secret.parent)
    put(folder / "notes.md", "no photo")
    workspace, address = serve()
    (folder / "1.jpg").unlink()
    (folder / "1.jpg").symlink_to(secret)
    names = ["../private/secret.jpg", str(secret), "link.jpg", "linked/secret.jpg", "1.jpg", "notes.md"]
    with client_of(address) as client:
        for name in names:
            assert client.get("/api/picture", params={"photo": name}).status_code == 400, name
            assert client.post("/api/change", json=DONE | {"photo": name}).status_code == 400, name
        for path in "/%2e%2e/app.py", "/api/downloads/%2e%2e", "/0.jpg", "/.growdet/edits.sqlite":
            assert client.get(path).status_code == 404, path
        card = client.post("/api/state", json={"photos": ["link.jpg"]}).json()["cards"]["link.jpg"]
        assert "leads out of the folder" in card["fault"] and "width" not in card
        assert client.get("/api/picture?photo=0.jpg").headers["content-type"] == "image/jpeg"
    assert not workspace.labels.touched()


def test_beyond_loopback_every_request_needs_the_token(serve):
    _, address = serve("0.0.0.0")
    with client_of(address) as client:
        for path in "/", "/?token=wrong", "/?token=é", "/main.js", "/api/folder", "/api/picture?photo=0.jpg":
            assert client.get(path).status_code == 401, path
        assert client.post("/api/change", json=ADD).status_code == 401
        entry = client.get(f"/?{urlsplit(address).query}")
        assert entry.headers["location"] == "/" and "HttpOnly" in entry.headers["set-cookie"]
        assert len(client.get("/api/folder").json()["photos"]) == 5
        assert client.get("/api/folder", headers={"Host": "other.example"}).status_code == 403


def test_a_tab_of_another_folder_changes_nothing(client):
    key = client.get("/api/folder").json()["key"]
    assert client.post("/api/change", json=DONE, headers={"Growdet-Folder": "another"}).status_code == 409
    assert client.post("/api/change", json=DONE, headers={"Growdet-Folder": key}).json()["records"]["0.jpg"][
        "done"
    ]


def test_a_change_that_is_sent_again_does_nothing_more(client):
    def send(change):
        return client.post("/api/change", json=change).raise_for_status().json()

    send(DONE)
    send(DONE | {"id": "open", "done": False})
    assert send(DONE)["records"]["0.jpg"] == {"marks": [], "done": False, "revision": 2}
    send(ADD)
    send({"type": "rename", "id": "rename", "label": ADD["id"], "name": "b"})
    assert [each["name"] for each in send(ADD)["classes"]] == ["b"]


def test_a_bad_request_gets_a_reason(client):
    mark = {"id": "m", "label": 5, "box": [1, 1, 9, 9]}
    requests = [
        ("change", DONE | {"put": [mark]}, "no such class"),
        ("change", DONE | {"put": [mark | {"label": "never made"}]}, "not saved"),
        ("change", DONE | {"put": [mark | {"box": [1, 1, 9, 1e30]}]}, "less than"),
        ("change", ADD | {"name": ""}, "one line"),
        ("change", ADD | {"type": "rename", "label": 3}, "no such class"),
        ("model", {"run": "runs/9"}, "no longer kept"),
        ("train", {"minutes": -1}, "more than 0"),
        ("downloads", {"what": "model"}, "still loading"),
        ("downloads", {"what": "labels"}, "no labels yet"),
        ("downloads", {"what": "report"}, "no report"),
    ]
    for path, body, reason in requests:
        response = client.post(f"/api/{path}", json=body)
        assert response.is_client_error and reason in response.json()["detail"], path
    assert client.get("/api/picture?photo=0.jpg&box=900&box=900&box=999&box=999").status_code == 400


def test_a_download_stores_photos_as_they_are_whatever_their_names(serve, folder):
    name = os.fsdecode(b"caf\xe9")
    image(folder / f"{name}.jpg"), put(folder / f"{name}.txt", "0 0.5 0.5 0.2 0.4")
    with client_of(serve()[1]) as client:
        url = client.post("/api/downloads", json={"what": "labels", "format": "yolo"}).json()["url"]
        archive = zipfile.ZipFile(io.BytesIO(client.get(url).content))
    assert archive.read("caf%E9.txt") == b"0 0.5 0.5 0.2 0.4"
    assert archive.getinfo("caf%E9.jpg").compress_type == zipfile.ZIP_STORED


def test_the_command_refuses_bad_input_in_one_line(cli, folder, truth, tmp_path):
    (tmp_path / "empty").mkdir()
    damaged = put(tmp_path / "damaged.safetensors", "no model")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cases = [
            ([tmp_path / "none", "--port", 0], "not a folder"),
            ([tmp_path / "empty", "--port", 0], "no image"),
            ([folder, "--port", 70000], "--port"),
            ([folder, "--port", taken.getsockname()[1]], "cannot listen"),
            ([folder, "--port", 0, "--model", tmp_path / "none"], "no model"),
            ([folder, "--port", 0, "--model", damaged], "damaged"),
        ]
        for arguments, message in cases:
            code, _, err = cli("ui", *arguments, "--no-browser")
            assert code == 1 and message in err.splitlines()[-1]


def test_a_folder_opens_before_pytorch_loads(folder, truth):
    code = "import sys, growdet.ui.app as a; a.Workspace(sys.argv[1]); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, folder]).returncode == 0
