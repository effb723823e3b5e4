import sys
from pathlib import Path

import pytest
from PIL import Image
from video_files import numbered, video

from growdet.data.live import live_source
from growdet.data.sources import find_media, media_paths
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
        ("**/*.jpg", ["a.jpg", "7/e.jpg", "in/c.jpg"]),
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


def test_frames_go_in_natural_order(tmp_path):
    paths = [tmp_path / f"take{take}/frame{number}.jpg" for take in (2, 10) for number in (1, 2, 10, 100)]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    assert (
        find_media([tmp_path])
        == find_media([tmp_path / "*/*.jpg"])
        == find_media([tmp_path / "take*"])
        == paths
    )


def test_a_folder_gives_whatever_ffmpeg_plays_and_no_other_file(tmp_path):
    clip = video(tmp_path / "camera.264", [numbered(0)] * 3, format="h264")
    Image.new("RGB", (32, 32)).save(tmp_path / "camera.thm", "JPEG")
    (tmp_path / "notes.nfo").write_text("FFmpeg can draw this as a video.\n" * 999)
    (tmp_path / "weights.bin").write_bytes(bytes(range(256)) * 125)
    (tmp_path / "list.txt").write_text("camera.264\nnotes.nfo\n" + "long" * 999)
    assert (
        find_media([tmp_path])
        == find_media([tmp_path / "*.*"])
        == find_media([tmp_path / "list.txt"])
        == [clip]
    )


def test_a_name_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "~scan.jpg").touch()
    assert [path.name for path in media_paths("~scan.jpg")] == ["~scan.jpg"]
