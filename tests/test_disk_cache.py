import os
import stat
import sys

import pytest

from growdet import disk_cache
from growdet.disk_cache import DiskCache, Section


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GROWDET_CACHE", str(tmp_path))


@pytest.mark.skipif(sys.platform == "win32", reason="a user's cache folder is private there")
def test_only_its_user_can_enter_even_a_folder_that_was_open(tmp_path):
    (tmp_path / "features").mkdir(0o755)
    DiskCache("features").put("photo", b"pixels")
    assert stat.S_IMODE((tmp_path / "features").stat().st_mode) == 0o700


def test_a_damaged_entry_is_made_again(tmp_path):
    cache = DiskCache("features")
    assert (
        cache.get_or_make("key", lambda: b"first") == cache.get_or_make("key", lambda: b"second") == b"first"
    )
    (entry,) = (tmp_path / "features").iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert cache.get_or_make("key", lambda: b"third") == b"third"


def test_old_entries_make_room_and_the_cap_holds(tmp_path, monkeypatch):
    monkeypatch.setitem(disk_cache.SECTIONS, "features", Section(1000, ""))
    DiskCache("features").put("old", bytes(900))
    os.utime(*(tmp_path / "features").iterdir(), (0, 0))
    cache = DiskCache("features")
    for key in "abcde":
        cache.put(key, bytes(300))
    assert [key for key in ["old", *"abcde"] if cache.get(key)] == ["a", "b", "c"]


def test_clearing_leaves_other_files(tmp_path):
    (tmp_path / "mine.txt").write_text("notes")
    DiskCache("engines").put("key", bytes(96))
    disk_cache.clear()
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]
