"""Listing the files under a folder, without the hidden ones."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path


def walk_files(folder: Path, suffixes: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
    """Each folder with its files that have one of these lower-case suffixes: sorted, and none hidden."""
    wanted = tuple(suffixes)
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited:  # a link that leads back
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        yield parent, sorted(name for name in names if name.lower().endswith(wanted) and not is_hidden(name))


def find_files(folder: Path, suffixes: Iterable[str]) -> list[Path]:
    return [
        file for parent, names in walk_files(folder, suffixes) for file in map(Path(parent).joinpath, names)
    ]


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")
