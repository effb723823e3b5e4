"""The photos of a folder, by name. Nothing else can be read through it."""

import hashlib
import io
import os
from collections.abc import Sequence
from pathlib import Path

from growdet.data.cleaning import unreadable
from growdet.data.dataset import Sample
from growdet.data.images import IMAGE_SUFFIXES, Levels, content_hash, inspect_image, read_image
from growdet.data.video import VIDEO_SUFFIXES, frames_apart
from growdet.data.walking import walk_files
from growdet.errors import DataError
from growdet.files import PathLike, atomic, expand_home
from growdet.workspace.store import user_folder

FRAME_SECONDS = 1.0


def name_of(path: str) -> str:
    """Text that JSON and SQLite can hold, even if a file's name is not UTF-8."""
    return os.fsencode(path.replace(os.sep, "/")).decode(errors="backslashreplace")


def _frames_of(video: Path) -> Path:
    """The folder of a video's frames, one a second. It is made the first time, and holds their edits too."""
    folder = user_folder("frames") / content_hash(video)[:16] / "frames"
    if not folder.exists():
        with atomic(folder) as scratch:
            scratch.mkdir()
            for frame in frames_apart(video, FRAME_SECONDS):
                frame.image.save(scratch / f"{video.stem.lstrip('.')}-{frame.number:06}.jpg", quality=95)
    return folder


class Photos:
    def __init__(self, folder: PathLike) -> None:
        """`folder` may also be a video."""
        self.folder = expand_home(folder).resolve()
        self.title = name_of(self.folder.name)
        if self.folder.is_file() and self.folder.suffix.lower() in VIDEO_SUFFIXES:
            self.folder = _frames_of(self.folder).resolve()
        if not self.folder.is_dir():
            raise DataError(f"{folder} is not a folder or a video: name one that holds photos")
        self.key = hashlib.sha256(os.fsencode(self.folder)).hexdigest()[:16]  # tells folders apart
        self.paths: dict[str, str] = {}  # by name; it is replaced when photos are added, and never changed
        if not self.scan():
            raise DataError(f"there is no image in {folder}")
        # A stamp, and the photo or why it is unreadable.
        self._known: dict[str, tuple[str, Sample | str]] = {}

    def scan(self) -> list[str]:
        """Take in the photos that are new in the folder, and return their names. None is ever dropped."""
        walk = walk_files(self.folder, IMAGE_SUFFIXES)
        found = {
            self.name(path): path for parent, names in walk for path in (parent + os.sep + n for n in names)
        }
        if added := [name for name in found if name not in self.paths]:
            self.paths = found | self.paths
        return added

    def name(self, path: PathLike) -> str:
        """What a photo at this path is called."""
        return name_of(os.fspath(path).removeprefix(os.path.join(self.folder, "")))  # noqa: PTH118

    def path(self, name: str) -> Path:
        if name not in self.paths:
            raise DataError(f"the folder has no photo {name}")
        real = Path(os.path.realpath(self.paths[name]))
        if not real.is_relative_to(self.folder):
            raise DataError("it is a link that leads out of the folder")
        if not real.is_file():
            raise DataError("it is no longer there")
        return real

    def stamp(self, name: str) -> str:
        """It changes when the file does."""
        status = self.path(name).stat()
        return f"{status.st_size}-{status.st_mtime_ns}"

    def sample(self, name: str) -> Sample:
        """Its path and size. For a photo that cannot be read, the error's text is the reason."""
        stamp = self.stamp(name)
        if self._known.get(name, ("",))[0] != stamp:
            path = self.path(name)
            try:
                header = inspect_image(path)
            except DataError as error:
                raise self.note_unreadable(name, error) from error
            self._known[name] = stamp, Sample(path, header.width, header.height, deep=header.deep)
        known = self._known[name][1]
        if isinstance(known, str):
            raise DataError(known)
        return known

    def readable(self, name: str) -> Sample | None:
        try:
            return self.sample(name)
        except DataError:
            return None

    def note_unreadable(self, name: str, error: DataError) -> DataError:
        """Remember that decoding failed. Returns the error again, without the photo's path."""
        reason = unreadable(self.path(name), error).message.removeprefix("skipped: ")
        self._known[name] = self.stamp(name), reason
        return DataError(reason)

    def jpeg(
        self, name: str, side: int, box: Sequence[float] | None = None, levels: Levels | None = None
    ) -> bytes:
        """The upright photo, or a square around `box`, with no side over `side`. Any browser can show it."""
        sample = self.sample(name)
        window = (0.0, 0.0, float(sample.width), float(sample.height))
        if box:
            x, y, half = (
                (box[0] + box[2]) / 2,
                (box[1] + box[3]) / 2,
                0.55 * max(box[2] - box[0], box[3] - box[1], 8),
            )
            window = max(x - half, 0), max(y - half, 0), min(x + half, window[2]), min(y + half, window[3])
            if min(window[2] - window[0], window[3] - window[1]) < 1:
                raise DataError("the box lies outside the photo")
        scale = min(1.0, side / max(window[2] - window[0], window[3] - window[1]))
        try:
            image = read_image(
                sample.path,
                at_least=(round(sample.width * scale), round(sample.height * scale)),
                levels=levels,
            )
        except DataError as error:
            raise self.note_unreadable(name, error) from error
        x1, y1, x2, y2 = (edge * image.width / sample.width for edge in window)
        image = image.crop((x1, y1, x2, y2)) if box else image
        image.thumbnail((side, side))
        encoded = io.BytesIO()
        image.save(encoded, "JPEG", quality=90)
        return encoded.getvalue()
