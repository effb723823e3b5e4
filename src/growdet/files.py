"""Writing outputs so that a crash, a kill or a full disk never damages what was there."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from growdet.errors import GrowdetError

PathLike = str | os.PathLike[str]


def expand_home(path: PathLike) -> Path:
    """With a leading ~ expanded. Unlike `Path.expanduser`, it accepts a file that is named like "~scan.jpg"."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def atomic(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path to make a file or a new folder at; it becomes `path` if the block succeeds.

    `durable` also survives a power cut, at a few milliseconds a file.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield scratch
        if durable and scratch.is_file():
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        if scratch.is_dir():
            shutil.rmtree(scratch)
        scratch.unlink(missing_ok=True)


def write_atomic(path: Path, content: str | bytes, *, durable: bool = True) -> None:
    with atomic(path, durable=durable) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def refuse_existing(path: Path, overwrite: bool) -> None:
    """Stop before work starts if `path` is a file or a folder with something in it."""
    if not overwrite and path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise GrowdetError(f"{path} already exists: choose another --out, or pass --overwrite")


def files_under(place: PathLike) -> Iterator[str]:
    """All that deleting `place` would remove, but for folders. A link counts as a file, and is not followed."""
    path = Path(place)
    if path.is_dir(follow_symlinks=False):
        with os.scandir(path) as entries:
            for entry in entries:
                yield from files_under(entry) if entry.is_dir(follow_symlinks=False) else [entry.path]
    elif path.exists(follow_symlinks=False):
        yield os.fspath(path)


def cache_folder(name: str) -> Path:
    """A folder for things that can be made again. GROWDET_CACHE moves it."""
    return Path(os.environ.get("GROWDET_CACHE") or user_cache_path("growdet")) / name
