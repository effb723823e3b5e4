"""From SOURCE, as a user names it, to images and frames."""

import glob
import os
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from growdet.data.images import IMAGE_SUFFIXES, Levels, find_files, to_rgb
from growdet.data.live import Live, live_source, read_live
from growdet.data.video import VIDEO_SUFFIXES, Frame, read_frames
from growdet.errors import DataError
from growdet.files import PathLike
from growdet.progress import Watcher

_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES

Media = (
    Path | Live | Image.Image | np.ndarray | Iterator[Any]
)  # an iterator is not looked into until its turn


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


def _listed(listing: Path) -> list[Path]:
    """A path a line, relative to the list or else to the working folder. A missing one is named when it is read."""
    lines = (line.strip() for line in listing.read_text("utf-8-sig", "surrogateescape").splitlines())
    names = [line for line in lines if Path(line).suffix.lower() in _SUFFIXES and not line.startswith("#")]
    beside = (listing.parent / name for name in names)
    return [
        Path(name) if not path.exists() and Path(name).exists() else path
        for name, path in zip(names, beside, strict=True)
    ]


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
        elif isinstance(source, Image.Image | np.ndarray | Iterator):
            media.append(source)
        else:
            raise DataError(
                f"cannot predict on a {type(source).__name__}: give paths, PIL images or NumPy arrays"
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
    def single(self) -> bool:
        """With one source, a fault in it is the error; among several, it is a warning."""
        return len(self.media) == 1 and not isinstance(self.media[0], Iterator)

    @property
    def many(self) -> bool:
        """Whether reading ahead pays. From a live source it would only make frames stale."""
        first = self.media[0]
        several = not self.single or (isinstance(first, Path) and is_video(first))
        return several and not any(isinstance(each, Live) for each in self.media)

    def read(self) -> Generator[Path | Frame | Image.Image]:
        for position, each in enumerate(self.media):
            try:
                for picture in self._pictures(each):
                    self.done = (position + (picture.done if isinstance(picture, Frame) else 0)) / len(
                        self.media
                    )
                    yield picture
            except DataError as error:
                if self.single or not isinstance(each, Path):
                    raise
                self.watcher.warn(f"skipped: {error}")

    def _pictures(self, media: Media) -> Iterator[Path | Frame | Image.Image]:
        if isinstance(media, Live):
            yield from read_live(media, self.stride, self.reconnect, self.watcher)
        elif isinstance(media, Path):
            yield from read_frames(media, self.stride, self.watcher) if is_video(media) else [media]
        elif isinstance(media, Image.Image | np.ndarray):
            yield to_rgb(media, self.levels)  # a copy, since the caller may fill its buffer again
        else:
            for source in media:
                for each in find_media([source]):
                    yield from self._pictures(each)
