"""Reading and writing video. Frames come out upright, and are written with no rotation tag."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from PIL import Image

from growdet.errors import DataError, GrowdetError, import_extra
from growdet.files import PathLike, atomic
from growdet.progress import SILENT, Watcher

if TYPE_CHECKING:
    from av import VideoFrame

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".wmv", ".flv", ".3gp"}
)
USUAL_RATE = Fraction(25)  # for a source that states none
BT601 = 6  # FFmpeg's number for the colour matrix that it converts RGB with
_scalers = threading.local()


def _av() -> ModuleType:
    return import_extra("av", "video", "video")


def _scaler(width: int, height: int) -> Any:
    """This thread's own, since setting one up for a size takes longer than using it."""
    if getattr(_scalers, "size", None) != (width, height):
        _scalers.size, _scalers.scaler = (width, height), _av().video.reformatter.VideoReformatter()
    return _scalers.scaler


@dataclass(frozen=True)
class Frame:
    number: int  # in the source, from 0
    seconds: float  # since its first frame
    rate: Fraction  # frames a second, after the stride
    decoded: VideoFrame
    video: str = ""  # the name of its source
    done: float = 0.0  # share of the video that came before it, where its length is known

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
        pixels = _scaler(width, height).reformat(
            self.decoded, width, height, "rgb24", interpolation="BILINEAR", threads=1
        )
        image = Image.fromarray(pixels.to_ndarray())
        return image.rotate(90 * self._quarter_turns, expand=True) if self._quarter_turns else image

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
        with av.open(address, **options) as container:
            if not container.streams.video:
                raise DataError(f"cannot read {name}: it holds no video")
            yield container.streams.video[0]
    except av.FFmpegError as error:
        raise DataError(f"cannot read {name}: {error.strerror}") from error


def decode(stream: Any) -> Iterator[VideoFrame | None]:
    """The frames of an open stream, with None in place of one that is damaged."""
    damaged = _av().InvalidDataError
    for packet in stream.container.demux(stream):
        try:
            yield from (None if frame.is_corrupt else frame for frame in packet.decode())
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
        yield from frames_of(stream, str(path), stride, watcher)


def frames_apart(path: PathLike, seconds: float, watcher: Watcher = SILENT) -> Iterator[Frame]:
    """The first frame in each span of so many seconds."""
    due = 0.0
    for frame in read_frames(path, watcher=watcher):
        if frame.seconds >= due:
            due = (frame.seconds // seconds + 1) * seconds
            yield frame


def frames_of(stream: Any, name: str, stride: int, watcher: Watcher) -> Iterator[Frame]:
    rate, start, length = rate_of(stream), None, (stream.container.duration or 0) / _av().time_base
    for number, decoded in enumerate(decode(stream)):
        if decoded is None:
            watcher.warn(f"skipped: frame {number} of {name} is damaged")
        elif number % stride == 0:
            time = float(number / rate) if decoded.time is None else decoded.time
            start = time if start is None else start
            done = min((time - start) / length, 1.0) if length else 0.0
            yield Frame(number, time - start, rate / stride, decoded, name, done)
    if start is None:
        raise DataError(f"cannot read {name}: it holds no whole frame")


def write_video(frames: Iterable[tuple[Image.Image, float]], path: Path, rate: Fraction) -> None:
    """Each frame comes with its time in seconds. If they stop with a fault, what came before it is kept."""
    av, stopped = _av(), None
    try:
        with atomic(path) as scratch, av.open(str(scratch.absolute()), "w") as container:
            stream, tick = _new_stream(container, rate), -1
            try:
                for image, seconds in frames:
                    if tick < 0:  # players need even sides
                        stream.cctx.width, stream.cctx.height = (side + side % 2 for side in image.size)
                    frame = av.VideoFrame.from_image(image)
                    tick = max(tick + 1, round(seconds * rate))
                    frame.pts, frame.time_base = tick, 1 / rate
                    container.mux(stream.encode(frame))
            except (GrowdetError, KeyboardInterrupt) as error:
                if tick < 0:
                    raise
                stopped = error
            container.mux(stream.encode())
    except (av.FFmpegError, ValueError) as error:
        raise DataError(
            f"cannot write {path} ({getattr(error, 'strerror', error)}): try .mp4 or .mkv"
        ) from error
    if stopped:
        raise stopped


def _new_stream(container: Any, rate: Fraction) -> Any:
    codec = "h264" if "h264" in container.supported_codecs else container.default_video_codec
    stream = container.add_stream(codec, rate, {"preset": "veryfast", "crf": "22"} if codec == "h264" else {})
    stream.cctx.pix_fmt, stream.cctx.colorspace = "yuv420p", BT601
    return stream
