"""From SOURCE, as a user names it, to images and frames."""

import glob
import io
import os
import re
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from growdet.data.images import IMAGE_SUFFIXES, IN_MEMORY, Encoded, Levels, to_rgb
from growdet.data.live import Live, live_source, read_live
from growdet.data.video import VIDEO_SUFFIXES, Frame, read_frames
from growdet.data.video import is_video as is_video
from growdet.data.walking import find_files
from growdet.errors import DataError
from growdet.files import PathLike, expand_home
from growdet.progress import Watcher

_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
# Not worth asking FFmpeg about: labels lie by the thousand beside images, and a playlist repeats its parts.
_NOT_MEDIA = frozenset({".txt", ".json", ".jsonl", ".xml", ".csv", ".yaml", ".yml", ".npy", ".m3u8", ".mpd"})

# An iterator is not read until its turn.
Media = Path | Live | Encoded | Image.Image | np.ndarray | Iterator[Any]


def _is_media(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix in _SUFFIXES or (suffix not in _NOT_MEDIA and is_video(path))


def _natural(path: Path) -> list[list[list[Any]]]:
    """Numbers go by their value, so frame2 comes before frame10. A folder's files come before its folders."""
    *folders, name = (
        [int(part) if position % 2 else part for position, part in enumerate(re.split(r"(\d+)", each))]
        for each in path.parts or [""]
    )
    return [folders, [name]]


def _in_folder(folder: Path) -> list[Path]:
    return sorted(filter(_is_media, find_files(folder, [""])), key=_natural)


def media_paths(source: PathLike) -> list[Path]:
    """The images and videos of a file, a folder, a glob or a .txt list. A name that exists is never a glob."""
    path = expand_home(source)
    if path.is_dir():
        return _in_folder(path)
    if path.exists():
        return _listed(path) if path.suffix.lower() == ".txt" else [path]
    found = []
    for match in sorted(map(Path, sorted(glob.glob(os.fspath(path), recursive=True))), key=_natural):  # noqa: PTH207
        if match.is_dir():
            found += _in_folder(match)
        elif _is_media(match):
            found.append(match)
    return list(dict.fromkeys(found))


def _listed(listing: Path) -> list[Path]:
    """A path a line, relative to the list or else to the working folder. A missing one is named when it is read."""
    lines = (line.strip() for line in listing.read_text("utf-8-sig", "surrogateescape").splitlines())
    names = [line for line in lines if line and not line.startswith("#")]
    paths = (
        Path(name) if not (listing.parent / name).exists() and Path(name).exists() else listing.parent / name
        for name in names
    )
    return list(filter(_is_media, paths))


def is_encoded(source: object) -> bool:
    """Whether it is the bytes of a file, or an open file."""
    return isinstance(source, bytes | bytearray | memoryview) or hasattr(source, "read")


def _encoded(source: Any) -> Encoded:
    """A file is read now, from its start, since it may be closed before its turn comes."""
    if not hasattr(source, "read"):
        return Encoded(bytes(source))
    if isinstance(source, io.TextIOBase):
        raise DataError("cannot predict on a file that is open as text: open it with mode 'rb'")
    try:
        if hasattr(source, "seekable") and source.seekable():
            source.seek(0)
        content = bytes(source.read())
    except (OSError, ValueError, TypeError) as error:
        raise DataError(f"cannot read the open file: {error}") from error
    # An upload's name is whatever its sender chose, so only the name of a file on disk is kept.
    name = source.name if isinstance(source, io.BufferedReader | io.BufferedRandom | io.FileIO) else None
    return Encoded(content, name if isinstance(name, str) else IN_MEMORY)


def find_media(sources: Iterable[Any]) -> list[Media]:
    """Everything that the sources name, in order. One that names nothing is an error."""
    media: list[Media] = []
    for source in sources:
        if isinstance(source, str | int) and (live := live_source(source)):
            media.append(live)
        elif isinstance(source, str | os.PathLike):
            if not (paths := media_paths(source)):
                raise DataError(f"there is no image or video at {source}")
            media += paths
        elif isinstance(source, list | tuple) or (isinstance(source, np.ndarray) and source.ndim == 4):
            media += find_media(source)
        elif is_encoded(source):
            media.append(_encoded(source))
        elif isinstance(source, Image.Image | np.ndarray | Iterator):
            media.append(source)
        else:
            raise DataError(
                f"cannot predict on a {type(source).__name__}: give paths, bytes, files, PIL images or NumPy arrays"
            )
    if not media:
        raise DataError("there is no image to predict on")
    return media


@dataclass
class Pictures:
    """The images and frames of some media."""

    media: list[Media]
    stride: int
    reconnect: float  # seconds
    levels: Levels | None
    watcher: Watcher
    done: float = 0.0  # share that has been read

    @property
    def open_files(self) -> list[str]:
        """The names of those that are on disk."""
        return [each.name for each in self.media if isinstance(each, Encoded) and each.name != IN_MEMORY]

    @property
    def single(self) -> bool:
        """With one source, a fault in it is the error; among several, it is a warning."""
        return len(self.media) == 1 and not isinstance(self.media[0], Iterator)

    @property
    def many(self) -> bool:
        """Whether reading ahead pays. From a live source it would only make frames stale."""
        first = self.media[0]
        several = not self.single or (isinstance(first, Path) and is_video(first))
        return several and not any(isinstance(each, Live) for each in self.media)

    def read(self) -> Generator[Path | Encoded | Frame | Image.Image]:
        for position, each in enumerate(self.media):
            try:
                for picture in self._pictures(each):
                    within = picture.done if isinstance(picture, Frame) else 0
                    self.done = (position + within) / len(self.media)
                    yield picture
            except DataError as error:
                if self.single or not isinstance(each, Path):
                    raise
                self.watcher.warn(f"skipped: {error}")

    def _pictures(self, media: Media) -> Iterator[Path | Encoded | Frame | Image.Image]:
        if isinstance(media, Live):
            yield from read_live(media, self.stride, self.reconnect, self.watcher)
        elif isinstance(media, Path):
            yield from (
                read_frames(media, self.stride, self.watcher, self.levels) if is_video(media) else [media]
            )
        elif isinstance(media, Encoded):
            yield media
        elif isinstance(media, Image.Image | np.ndarray):
            yield to_rgb(media, self.levels)  # a copy, since the caller may fill its buffer again
        else:
            for source in media:
                for each in find_media([source]):
                    yield from self._pictures(each)
