"""What was traced or compiled, in the disk cache, under keys that change with the code that made it."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path

from growdet.disk_cache import DiskCache


@cache
def _code_digest() -> str:
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for part in "prototypes", "models", "inference":
        for path in sorted(package.glob(f"{part}/**/*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def get(key: str) -> bytes | None:
    return DiskCache("engines").get(_code_digest() + key)


def put(key: str, content: bytes) -> None:
    DiskCache("engines").put(_code_digest() + key, content)


def get_or_make(key: str, make: Callable[[], bytes]) -> bytes:
    return DiskCache("engines").get_or_make(_code_digest() + key, make)
