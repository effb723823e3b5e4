"""Reading and writing video. Frames come out upright, and are written with no rotation tag."""

import math
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from PIL import Image

from growdet.data.images import IMAGE_SUFFIXES, Levels, is_sequence, read_sequence, to_rgb
from growdet.errors import DataError, GrowdetError, import_extra
from growdet.files import PathLike, atomic
from growdet.progress import SILENT, Watcher

if TYPE_CHECKING:
    from av import VideoFrame

# Those that can be written. A file with one of them is taken for a video, so that its damage is reported.
VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".wmv", ".flv", ".3gp"}
)
USUAL_RATE = Fraction(25)  # for a source that states none
BT601 = 6  # FFmpeg's number for the colour matrix that it converts RGB with
SQUARE = Fraction(1)
_TEXT_CODECS = "ansi", "bintext", "xbin", "idf"  # FFmpeg draws text files as video
_FIXED_RATE_FORMATS = "avi", "mpeg"
_TRIED_FRAMES = 300  # a recording may begin between key frames
_H264 = {"preset": "veryfast", "crf": "22", "bf": "0"}  # B-frames falsify the length of a variable rate
_LOCAL = {"protocol_whitelist": "file"}  # a playlist in a file reaches no address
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
    decoded: VideoFrame | Image.Image  # an image is upright RGB already
    video: str = ""  # the name of its source
    done: float = 0.0  # share of the video that came before it, where its length is known
    stored_pixel_shape: Fraction = SQUARE  # width over height

    @property
    def size(self) -> tuple[int, int]:
        """Width and height, upright."""
        return self._turned((self.decoded.width, self.decoded.height))

    @property
    def pixel_shape(self) -> Fraction:
        """A pixel's width over its height, upright."""
        return 1 / self.stored_pixel_shape if self._quarter_turns % 2 else self.stored_pixel_shape

    @property
    def shown_size(self) -> tuple[int, int]:
        """As a player shows it, with square pixels."""
        return self._turned(
            (max(1, round(self.decoded.width * self.stored_pixel_shape)), self.decoded.height)
        )

    @cached_property
    def image(self) -> Image.Image:
        """As a player shows it."""
        return self.resized(self.shown_size)

    def resized(self, size: tuple[int, int]) -> Image.Image:
        """Upright RGB. Shrinking a frame as its colours are converted is far quicker than doing so afterwards."""
        if isinstance(self.decoded, Image.Image):
            return self.decoded.resize(size, Image.Resampling.BILINEAR)
        width, height = self._turned(size)
        pixels = _scaler(width, height).reformat(
            self.decoded, width, height, "rgb24", interpolation="BILINEAR", threads=1
        )
        image = Image.fromarray(pixels.to_ndarray())
        return image.rotate(90 * self._quarter_turns, expand=True) if self._quarter_turns else image

    @property
    def _quarter_turns(self) -> int:
        return round(getattr(self.decoded, "rotation", 0) / 90)  # anticlockwise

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


def is_video(path: Path) -> bool:
    """Whether it holds frames: an animation, a TIFF of several pages, or whatever FFmpeg plays."""
    suffix = path.suffix.lower()
    if suffix in IMAGE_SUFFIXES:
        return is_sequence(path)
    return suffix in VIDEO_SUFFIXES or (path.is_file() and _plays(path.absolute(), path.stat().st_mtime_ns))


@lru_cache(4096)
def _plays(path: Path, modified: int) -> bool:
    """Whether FFmpeg decodes two frames of it. A file with one is a picture, or a song with its cover."""
    with suppress(GrowdetError), open_video(str(path), path.name, options=_LOCAL) as stream:
        if stream.cctx and stream.cctx.name not in _TEXT_CODECS:
            whole = filter(None, islice(decode(stream), _TRIED_FRAMES))
            return len(list(islice(whole, 2))) == 2
    return False


def decode(stream: Any, packets: Iterable[Any] | None = None) -> Iterator[VideoFrame | None]:
    """The frames of an open stream, with None in place of one that is damaged."""
    damaged = _av().InvalidDataError
    for packet in stream.container.demux(stream) if packets is None else packets:
        try:
            yield from (None if frame.is_corrupt else frame for frame in packet.decode())
        except damaged:
            yield None


def pixel_shape_of(stream: Any) -> Fraction:
    return Fraction(stream.sample_aspect_ratio or SQUARE)


def rate_of(stream: Any) -> Fraction:
    return Fraction(stream.guessed_rate or stream.average_rate or USUAL_RATE)


def read_frames(
    path: PathLike, stride: int = 1, watcher: Watcher = SILENT, levels: Levels | None = None
) -> Iterator[Frame]:
    """Every `stride`th frame of a video file. A damaged one is skipped and named."""
    if stride < 1:
        raise GrowdetError(f"--stride is {stride}, and must be 1 or more")
    if Path(path).suffix.lower() in IMAGE_SUFFIXES:
        yield from _sequence_frames(path, stride, levels)
        return
    # An absolute path, since FFmpeg would take a name such as "tcp:a.mp4" for an address.
    with open_video(str(Path(path).absolute()), str(path), options=_LOCAL) as stream:
        for frame in frames_of(stream, str(path), stride, watcher):
            yield _levelled(frame, levels)


def _sequence_frames(path: PathLike, stride: int, levels: Levels | None) -> Iterator[Frame]:
    time, rate = 0.0, None
    for number, (image, seconds) in enumerate(read_sequence(path, levels)):
        rate = rate or Fraction(1 / seconds).limit_denominator(1001)
        if number % stride == 0:
            yield Frame(number, time, rate / stride, image, str(path))
        time += seconds


def _levelled(frame: Frame, levels: Levels | None) -> Frame:
    """A thermal camera's 16-bit grey is scaled as its images are. Models of format 1 leave that to FFmpeg."""
    decoded: Any = frame.decoded
    if (
        not decoded.format.name.startswith("gray16")
        or decoded.rotation
        or (levels and levels.scaling == "bit_depth")
    ):
        return frame
    return replace(frame, decoded=to_rgb(decoded.to_ndarray(), levels))


def frames_apart(
    path: PathLike, seconds: float, watcher: Watcher = SILENT, levels: Levels | None = None
) -> Iterator[Frame]:
    """The first frame in each span of so many seconds."""
    due = 0.0
    for frame in read_frames(path, 1, watcher, levels):
        if frame.seconds >= due:
            due = (frame.seconds // seconds + 1) * seconds
            yield frame


def _stated_seconds(stream: Any) -> float:
    """How long the file says that it is, or 0."""
    container = stream.container
    if container.format.name == "avi":  # FFmpeg shortens a cut file's duration, but not its count of frames
        return float(stream.frames * stream.time_base)
    return (container.duration or 0) / _av().time_base


def frames_of(stream: Any, name: str, stride: int, watcher: Watcher) -> Iterator[Frame]:
    rate, shape, length = rate_of(stream), pixel_shape_of(stream), _stated_seconds(stream)
    reached = 0.0  # by any stream, since sound may outlast the picture

    def packets() -> Iterator[Any]:
        nonlocal reached
        for packet in stream.container.demux():
            if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                reached = max(reached, float((stamp + (packet.duration or 0)) * packet.time_base))
            if packet.stream.index == stream.index:
                yield packet

    start, time = None, -math.inf
    for number, decoded in enumerate(decode(stream, packets())):
        if decoded is None:
            watcher.warn(f"skipped: frame {number} of {name} is damaged")
            continue
        stamp = float(number / rate) if decoded.time is None else decoded.time
        if start is None:
            start = stamp
        elif stamp - start <= time:  # the clock starts again where recordings were joined
            start = stamp - time - float(1 / rate)
        time = stamp - start
        if number % stride == 0:
            yield Frame(
                number, time, rate / stride, decoded, name, min(time / length, 1) if length else 0, shape
            )
    if start is None:
        raise DataError(f"cannot read {name}: it holds no whole frame")
    if reached and length - reached > max(2.5 / rate, 0.1):
        watcher.warn(f"{name} is cut short: it ends after {reached:.1f} s of {length:.1f} s")


def write_video(
    frames: Iterable[tuple[Image.Image, float]], path: Path, rate: Fraction, pixel_shape: Fraction = SQUARE
) -> None:
    """Each frame comes with its time in seconds. If they stop with a fault, what came before it is kept."""
    av, stopped = _av(), None
    try:
        with atomic(path) as scratch, av.open(str(scratch.absolute()), "w") as container:
            # Ticks of about a millisecond keep the times of a variable rate, where the format allows.
            ticks = 1 if container.format.name in _FIXED_RATE_FORMATS else math.ceil(1000 / rate)  # a frame
            stream, tick = _new_stream(container, rate, ticks, pixel_shape), -1
            try:
                for image, seconds in frames:
                    if tick < 0:  # players need even sides
                        stream.cctx.width, stream.cctx.height = (side + side % 2 for side in image.size)
                    due = _tick(seconds, rate, ticks)
                    if due <= tick and ticks == 1:
                        continue
                    frame, tick = av.VideoFrame.from_image(image), max(tick + 1, due)
                    frame.pts, frame.duration, frame.time_base = tick, ticks, stream.cctx.time_base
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


def _tick(seconds: float, rate: Fraction, ticks: int) -> int:
    """The timestamp for a time. One within 1.5 ms of a frame's is snapped to it, so a steady rate stays exact."""
    frames = seconds * rate
    return round(frames) * ticks if abs(frames - round(frames)) < 0.0015 * rate else round(frames * ticks)


def _new_stream(container: Any, rate: Fraction, ticks: int, pixel_shape: Fraction) -> Any:
    takes_h264 = "h264" in container.supported_codecs or container.format.name == "mpegts"  # which lists none
    codec = "h264" if takes_h264 else container.default_video_codec
    stream = container.add_stream(codec, rate, _H264 if codec == "h264" else {})
    stream.cctx.pix_fmt, stream.cctx.colorspace = "yuv420p", BT601
    stream.cctx.time_base, stream.cctx.sample_aspect_ratio = 1 / (rate * ticks), pixel_shape
    return stream
