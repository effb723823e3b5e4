"""From SOURCE, as a user names it, to image and video files."""

import glob
import os
from pathlib import Path

from growdet.data.images import IMAGE_SUFFIXES, find_files
from growdet.data.video import VIDEO_SUFFIXES
from growdet.errors import DataError
from growdet.files import PathLike

_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def media_paths(source: PathLike) -> list[Path]:
    """The images and videos of a file, a folder, a glob or a .txt list. A name that exists is never a glob."""
    path = Path(source).expanduser()
    if path.is_dir():
        return find_files(path, _SUFFIXES)
    if path.exists():
        return _listed(path) if path.suffix.lower() == ".txt" else [path]
    found = []
    for match in map(Path, sorted(glob.glob(os.fspath(path), recursive=True))):  # noqa: PTH207
        if match.is_dir():
            found += find_files(match, _SUFFIXES)
        elif match.suffix.lower() in _SUFFIXES:
            found.append(match)
    return list(dict.fromkeys(found))


def image_paths(source: PathLike) -> list[Path]:
    if images := [path for path in media_paths(source) if not is_video(path)]:
        return images
    raise DataError(f"there is no image at {source}")


def video_paths(source: PathLike) -> list[Path]:
    return [path for path in media_paths(source) if is_video(path)]


def _listed(listing: Path) -> list[Path]:
    """A path a line, relative to the list or else to the working folder. A missing one is named when it is read."""
    lines = (line.strip() for line in listing.read_text("utf-8-sig", "surrogateescape").splitlines())
    names = [line for line in lines if Path(line).suffix.lower() in _SUFFIXES and not line.startswith("#")]
    beside = (listing.parent / name for name in names)
    return [
        Path(name) if not path.exists() and Path(name).exists() else path
        for name, path in zip(names, beside, strict=True)
    ]
