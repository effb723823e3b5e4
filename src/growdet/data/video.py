"""Reading and writing video. Frames come out upright, and are written with no rotation tag."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from PIL import Image

from growdet.errors import DataError, GrowdetError, import_extra
from growdet.files import PathLike
from growdet.progress import SILENT, Watcher

if TYPE_CHECKING:
    from av import VideoFrame

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".wmv", ".flv", ".3gp"}
)
USUAL_RATE = Fraction(25)  # for a source that states none


def _av() -> ModuleType:
    return import_extra("av", "video", "video")


@dataclass(frozen=True)
class Frame:
    number: int  # in the source, from 0
    seconds: float  # since its first frame
    rate: Fraction  # frames a second, after the stride
    decoded: "VideoFrame"

    @property
    def size(self) -> tuple[int, int]:
        """Width and height, upright."""
        return self._turned((self.decoded.width, self.decoded.height))

    @cached_property
    def image(self) -> Image.Image:
        return self.resized(self.size)

    def resized(self, size: tuple[int, int]) -> Image.Image:
        """Upright RGB. Shrinking a frame as its colours are converted is far quicker than doing so afterwards."""
        width, height = self._turned(size)
        pixels = self.decoded.to_ndarray(width=width, height=height, format="rgb24", interpolation="BILINEAR")
        return Image.fromarray(pixels).rotate(90 * self._quarter_turns, expand=True)

    @property
    def _quarter_turns(self) -> int:
        return round(self.decoded.rotation / 90)  # anticlockwise

    def _turned(self, size: tuple[int, int]) -> tuple[int, int]:
        return (size[1], size[0]) if self._quarter_turns % 2 else size


@contextmanager
def open_video(address: str, name: str, **options: Any) -> Iterator[Any]:
    """The first video stream at `address`. A fault here or in the block becomes a DataError about `name`."""
    av = _av()
    try:
        with av.open(address, metadata_errors="replace", **options) as container:
            if not container.streams.video:
                raise DataError(f"cannot read {name}: it holds no video")
            yield container.streams.video[0]
    except av.FFmpegError as error:
        raise DataError(f"cannot read {name}: {error.strerror}") from error


def decode(stream: Any) -> Iterator["VideoFrame | None"]:
    """The frames of an open stream, with None in place of one that is damaged."""
    damaged = _av().InvalidDataError
    for packet in stream.container.demux(stream):
        try:
            yield from packet.decode()
        except damaged:
            yield None


def rate_of(stream: Any) -> Fraction:
    return Fraction(stream.guessed_rate or stream.average_rate or USUAL_RATE)


def read_frames(path: PathLike, stride: int = 1, watcher: Watcher = SILENT) -> Iterator[Frame]:
    """Every `stride`th frame of a video file. A damaged one is skipped and named."""
    if stride < 1:
        raise GrowdetError(f"--stride is {stride}, and must be 1 or more")
    # An absolute path, since FFmpeg would take a name such as "tcp:a.mp4" for an address.
    with open_video(str(Path(path).absolute()), str(path)) as stream:
        rate, start = rate_of(stream), None
        for number, decoded in enumerate(decode(stream)):
            if decoded is None:
                watcher.warn(f"skipped: frame {number} of {path} is damaged")
            elif number % stride == 0:
                time = float(number / rate) if decoded.time is None else decoded.time
                start = time if start is None else start
                yield Frame(number, time - start, rate / stride, decoded)
        if start is None:
            raise DataError(f"cannot read {path}: it holds no whole frame")
