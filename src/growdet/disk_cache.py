"""What can be computed again, kept on disk where only its user can read it.

Processes share the folder. An entry is one file with a checksum, so one that is missing or damaged is only a miss.
The diskcache library is not used, since it unpickles what it reads and checks none of it.
"""

import hashlib
import os
import shutil
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from growdet.files import cache_folder, write_atomic

GB = 2**30
SPARE_BYTES = 2 * GB  # of the disk, left free for checkpoints and for everything else
CHECKSUM_BYTES = 4


class Section(NamedTuple):
    most_bytes: int
    holds: str


SECTIONS = {
    "features": Section(
        24 * GB, "small copies of the photos that were trained on or enrolled, with their features"
    ),
    "proposals": Section(4 * GB, "the boxes that the labelling page found, with their embeddings"),
    "sights": Section(4 * GB, "the same, as growdet 0.1.0 kept them"),
    "engines": Section(2 * GB, "compiled copies of models"),
    "ancestors": Section(GB, "where the run that a saved model came from lies"),
    "unpacked": Section(200 * GB, "the photos and labels of each zip that was given as DATA"),
}


class Usage(NamedTuple):
    name: str
    folder: Path
    bytes: int
    holds: str


def _files(folder: Path) -> list[tuple[os.stat_result, Path]]:
    """Least recently used first."""
    found = []
    for parent, _, names in folder.walk():
        for path in map(parent.joinpath, names):
            with suppress(FileNotFoundError):  # another process has evicted it
                found.append((path.lstat(), path))
    return sorted(found, key=lambda each: each[0].st_mtime)


def usage() -> list[Usage]:
    return [
        Usage(
            name, cache_folder(name), sum(status.st_size for status, _ in _files(cache_folder(name))), holds
        )
        for name, (_, holds) in SECTIONS.items()
    ]


def clear() -> None:
    for name in SECTIONS:
        with suppress(FileNotFoundError):
            shutil.rmtree(cache_folder(name))


class DiskCache:
    """One section. Near its cap the least recently used entries go, but none that was used since it was opened.

    An epoch visits every entry in turn, so evicting those would turn every read into a miss.
    """

    def __init__(self, name: str) -> None:
        self.folder, self.most_bytes = cache_folder(name), SECTIONS[name].most_bytes
        self.opened, self.room, self.full = time.time(), 0, False
        with suppress(OSError):  # a read-only cache only costs time
            self._make_folder()

    def _make_folder(self) -> None:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        self.folder.chmod(0o700)

    def _path(self, key: str) -> Path:
        return self.folder / hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:32]

    @staticmethod
    def _checksum(path: Path, content: bytes) -> bytes:
        return zlib.crc32(content, zlib.crc32(path.name.encode())).to_bytes(CHECKSUM_BYTES)

    def get(self, key: str) -> bytes | None:
        path = self._path(key)
        try:
            with path.open("rb", buffering=0) as file:
                checksum, content = file.read(CHECKSUM_BYTES), file.readall()
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)
        return content if checksum == self._checksum(path, content) else None

    def put(self, key: str, content: bytes) -> None:
        with suppress(OSError):  # a full disk only costs time
            self._make_folder()  # it may have been cleared since
            if len(content) > self.room and not self.full:
                self.room = self._make_room()
                self.full = len(content) > self.room
            if not self.full:
                path = self._path(key)
                write_atomic(path, self._checksum(path, content) + content, durable=False)
                self.room -= len(content)

    def get_or_make(self, key: str, make: Callable[[], bytes]) -> bytes:
        if (content := self.get(key)) is None:
            self.put(key, content := make())
        return content

    def _make_room(self) -> int:
        """The bytes that may be written."""
        entries = _files(self.folder)
        used = sum(status.st_size for status, _ in entries)
        cap = min(self.most_bytes, used + shutil.disk_usage(self.folder).free - SPARE_BYTES)
        for status, path in entries:
            if used <= 0.9 * cap or status.st_mtime >= self.opened:
                break
            path.unlink(missing_ok=True)
            used -= status.st_size
        return cap - used
