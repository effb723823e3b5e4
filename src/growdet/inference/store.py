"""What was traced or compiled, kept on disk. An entry that is stale or damaged is simply made again."""

import hashlib
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from growdet.files import cache_folder, write_atomic

MOST_BYTES = 2 * 2**30
CHECK_BYTES = 4


@cache
def _code() -> bytes:
    """A digest of the code that shapes a graph, so that no other release's entry is ever used."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted([*package.glob("models/**/*.py"), *package.glob("inference/*.py")]):
        digest.update(path.read_bytes())
    return digest.digest()


def _path(key: str) -> Path:
    return cache_folder("engines") / hashlib.sha256(_code() + key.encode()).hexdigest()


def _check(path: Path, content: bytes) -> bytes:
    return zlib.crc32(content, zlib.crc32(path.name.encode())).to_bytes(CHECK_BYTES)


def recall(key: str) -> bytes | None:
    path = _path(key)
    try:
        with path.open("rb", buffering=0) as file:
            check, content = file.read(CHECK_BYTES), file.readall()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)  # the least recently used go first
    return content if check == _check(path, content) else None


def keep(key: str, content: bytes) -> None:
    path = _path(key)
    with suppress(OSError):  # a full or read-only cache costs only time
        write_atomic(path, _check(path, content) + content, durable=False)
        total = 0
        for entry in sorted(path.parent.iterdir(), key=lambda entry: -entry.stat().st_mtime):
            total += entry.stat().st_size
            if total > MOST_BYTES:
                entry.unlink()


def remembered(key: str, make: Callable[[], bytes]) -> bytes:
    if (content := recall(key)) is None:
        keep(key, content := make())
    return content
