import sys
from pathlib import Path

import pytest

from growdet.data.live import live_source
from growdet.data.sources import find_media
from growdet.errors import DataError


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in ("a.jpg", "[b].PNG", "in/c.jpg", "in/d.mp4", "in/notes.md", ".hidden.jpg", "7/e.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "in/list.txt").write_text("\ufeffc.jpg\r\n# d.mp4\n\na.jpg\n", "utf-8")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("in", ["in/c.jpg", "in/d.mp4"]),
        ("**/*.jpg", ["7/e.jpg", "a.jpg", "in/c.jpg"]),
        ("[b].PNG", ["[b].PNG"]),
        ("in/list.txt", ["in/c.jpg", "a.jpg"]),
        (["a.jpg", [Path("in/d.mp4")]], ["a.jpg", "in/d.mp4"]),
        ("7", ["7/e.jpg"]),  # a name that exists is never a camera
    ],
)
def test_what_a_source_names(folder, source, expected):
    assert find_media([source]) == list(map(Path, expected))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("*.gif", "no image or video at"),
        ([], "no image"),
        (1.5, "a float"),
        ("gopher://a:b@localhost/c", "//localhost/c"),
    ],
)
def test_a_source_that_names_nothing(folder, source, message):
    with pytest.raises(DataError, match=message):
        find_media([source])


@pytest.mark.parametrize(
    ("platform", "source", "expected"),
    [
        ("linux", 0, ("/dev/video0", "v4l2")),
        ("linux", "/dev/video2", ("/dev/video2", "v4l2")),
        ("darwin", "camera:1", ("1:none", "avfoundation")),
        ("win32", "camera:USB cam", ("video=USB cam", "dshow")),
    ],
)
def test_cameras_as_ffmpeg_names_them(monkeypatch, platform, source, expected):
    monkeypatch.setattr(sys, "platform", platform)
    camera = live_source(source)
    assert (camera.address, camera.format) == expected
