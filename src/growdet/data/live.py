"""Cameras and network streams. A reader keeps only the newest frame, so that results never lag behind."""

import errno
import re
import ssl
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from queue import Empty, Full, Queue
from urllib.parse import urlsplit

from growdet.data.images import IMAGE_SUFFIXES
from growdet.data.video import Frame, decode, frames_of, open_video, pixel_shape_of, rate_of
from growdet.errors import DataError, import_extra
from growdet.progress import Watcher

SCHEMES = "rtsp", "rtsps", "http", "https"
SILENCE_SECONDS = 10.0  # after which a connection counts as lost
RETRY_SECONDS = 0.5


@dataclass(frozen=True)
class Live:
    address: str = field(repr=False)  # as FFmpeg takes it
    name: str  # with no password or token, since results and messages show it
    format: str | None = None  # FFmpeg's name for a kind of camera


def live_source(source: str | int) -> Live | None:
    """`0`, `camera:0`, `camera:NAME`, `/dev/video0` or an address. None for anything else, such as a file."""
    text = str(source)
    if camera := re.fullmatch(r"camera:(.+)|(\d{1,2})|/dev/video(\d+)", text):
        if camera[2] and isinstance(source, str) and Path(text).exists():
            return None
        return _camera(next(filter(None, camera.groups())))
    if not (parts := re.fullmatch(r"(\w+)://(?:[^/]*@)?([^?#]*).*", text)):
        return None
    name = f"{parts[1]}://{parts[2].rpartition('@')[2]}"
    if parts[1].lower() not in SCHEMES:
        raise DataError(f"cannot read {name}: a stream's address starts with {', '.join(SCHEMES)}")
    return Live(parts[1].lower() + text[len(parts[1]) :], name)


def _camera(which: str) -> Live:
    name = f"camera:{which}"
    if sys.platform == "darwin":
        return Live(f"{which}:none", name, "avfoundation")
    if sys.platform == "win32":
        return Live(which, name, "vfwcap") if which.isdecimal() else Live(f"video={which}", name, "dshow")
    return Live(f"/dev/video{which}" if which.isdecimal() else which, name, "v4l2")


def _trusted_certificates() -> str:
    """The file that Python trusts, which SSL_CERT_FILE can name. PyAV's own TLS looks in another system's place."""
    return ssl.get_default_verify_paths().cafile or str(import_extra("certifi", "video", "a stream").where())


def _explained(error: DataError, source: Live) -> DataError:
    """FFmpeg reports a refused certificate as a plain I/O error."""
    if (
        source.name.lower().startswith(("https:", "rtsps:"))
        and getattr(error.__cause__, "errno", 0) == errno.EIO
    ):
        return DataError(f"{error}. If the server's certificate is its own, name that file in SSL_CERT_FILE")
    return error


class _Reader(threading.Thread):
    """Puts frames in `slot`, and at last None or the fault that ended them."""

    def __init__(self, source: Live, stride: int, reconnect: float, watcher: Watcher) -> None:
        super().__init__(daemon=True)
        self.source, self.stride, self.reconnect, self.watcher = source, stride, reconnect, watcher
        self.slot: Queue[Frame | Exception | None] = Queue(1)
        self.stop = threading.Event()
        self.received, self.began = 0, 0.0

    def run(self) -> None:
        try:
            self._stay_connected()
            self._hand_over(None)
        except Exception as error:  # raised again in the consumer's thread
            self._hand_over(error)

    def _hand_over(self, item: Frame | Exception | None) -> None:
        while not self.stop.is_set():
            with suppress(Full):
                return self.slot.put(item, timeout=0.1)
        return None

    def _stay_connected(self) -> None:
        name, lost_at = self.source.name, 0.0
        while not self.stop.is_set():
            before = self.received
            try:
                if self._read_once():
                    return
            except DataError as error:
                if not self.received:
                    raise _explained(error, self.source) from None
            if not self.received:
                raise DataError(f"cannot read {name}: it sends no whole frame")
            if self.received > before:
                lost_at = time.monotonic()
                self.watcher.warn(f"lost {name}: trying again for {self.reconnect:g} s")
            if time.monotonic() - lost_at >= self.reconnect:
                raise DataError(
                    f"lost {name}, and it did not come back in {self.reconnect:g} s (--reconnect)"
                )
            self.stop.wait(RETRY_SECONDS)

    def _read_once(self) -> bool:
        """Whether there is no more to read."""
        source = self.source
        options = {"rtsp_transport": "tcp", "analyzeduration": "1000000"}
        options |= {"tls_verify": "1", "ca_file": _trusted_certificates()}
        options |= {"framerate": "30"} if source.format == "avfoundation" else {}
        with open_video(
            source.address, source.name, format=source.format, options=options, timeout=SILENCE_SECONDS
        ) as stream:
            is_picture = (
                Path(source.name).suffix.lower() in IMAGE_SUFFIXES
                and stream.container.format.name != "mpjpeg"
            )
            if urlsplit(source.name).scheme.lower().startswith("http") and (
                is_picture or stream.container.duration
            ):
                for frame in frames_of(stream, source.name, self.stride, self.watcher):  # a file: drop none
                    self._hand_over(frame)
                    if self.stop.is_set():
                        break
                return True
            rate, shape = rate_of(stream) / self.stride, pixel_shape_of(stream)
            for decoded in decode(stream):
                if self.stop.is_set():
                    return True
                if decoded is None:
                    self.watcher.warn(f"skipped: frame {self.received} of {source.name} is damaged")
                elif self.received % self.stride == 0:
                    now = time.monotonic()
                    self.began = self.began or now
                    with suppress(Empty):
                        self.slot.get_nowait()  # stale
                    self.slot.put(
                        Frame(self.received, now - self.began, rate, decoded, source.name, 0, shape)
                    )
                self.received += 1
        return False


def read_live(source: Live, stride: int, reconnect: float, watcher: Watcher) -> Iterator[Frame]:
    """The newest frame, each time that one is asked for. A lost source is tried for `reconnect` seconds."""
    reader = _Reader(source, stride, reconnect, watcher)
    reader.start()
    try:
        while (item := reader.slot.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        reader.stop.set()
        reader.join(1)
