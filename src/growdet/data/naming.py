"""Names from a user's data, made safe to use as file names and as text."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from growdet.data.images import IMAGE_SUFFIXES

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
_WINDOWS_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
_LONGEST_STEM = 200  # bytes; file systems allow 255


def plain_text(text: str) -> str:
    """Without line breaks, terminal escapes or anything else that XML and UTF-8 cannot hold."""
    return _CONTROLS.sub("\ufffd", text)


def class_list(classes: Iterable[str]) -> str:
    """The text of classes.txt."""
    return "".join(f"{plain_text(name)}\n" for name in classes)


class UniqueStems:
    """Stems for the outputs in one folder: `x/a.jpg` gives `a`, and then `y/a.png` gives `a-2`."""

    def __init__(self) -> None:
        self._uses = {"classes": 1}  # classes.txt lies among YOLO's label files

    def take(self, image: object) -> str:
        """A stem that no earlier call gave. `image` is a path, or any description of an image."""
        name = re.split(r"[/\\]", str(image))[-1]
        bare, dot, suffix = name.rpartition(".")
        name = bare if f"{dot}{suffix}".lower() in IMAGE_SUFFIXES else name
        name = re.sub(r'[<>:"|?*]', "_", _CONTROLS.sub("_", name))
        name = name.encode()[-_LONGEST_STEM:].decode(errors="ignore")
        name = re.sub(r"^[.\s]+|[.\s]+$", "", name) or "image"
        stem = name = f"_{name}" if _WINDOWS_DEVICES.match(name) else name
        while _folded(stem) in self._uses:
            self._uses[_folded(name)] += 1
            stem = f"{name}-{self._uses[_folded(name)]}"
        self._uses[_folded(stem)] = 1
        return stem


class MirroredStems:
    """Stems that keep the images' folders, from the deepest one that holds `folders`: `x/a` and `y/a`.

    Of `a.jpg` and `a.png` in one folder, the second keeps its whole name, which no other image has.
    """

    def __init__(self, images: Sequence[Path] = (), folders: Sequence[Path] = ()) -> None:
        self._root = os.path.commonpath(map(os.path.abspath, folders)) if folders else None
        self._stems: defaultdict[str, UniqueStems] = defaultdict(UniqueStems)
        self._seen: set[str] = set()
        self.planned: dict[str, str] = {}
        self.planned = {str(image): self.take(str(image)) for image in dict.fromkeys(images)}

    def take(self, image: str) -> str:
        """`image` is a path, a frame's name or a description."""
        if image in self.planned:
            return self.planned[image]
        parent, name = os.path.split(image)
        is_file = os.path.lexists(image) or os.path.lexists(image.rpartition("#")[0])
        folder = self._mirror(os.path.abspath(parent)) if is_file else ""  # noqa: PTH100
        stem, dot, suffix = name.rpartition(".")
        if dot + suffix.lower() in IMAGE_SUFFIXES:
            key = _folded(folder + stem)
            name += dot + suffix if key in self._seen else ""
            self._seen.add(key)
        return folder + self._stems[_folded(folder)].take(name)

    def _mirror(self, folder: str) -> str:
        """A generator's first image sets the root, so a later one may lie outside it."""
        self._root = self._root or folder
        steps = os.path.relpath(folder, self._root).split(os.sep)  # noqa: PTH206
        return "".join(f"{step}/" for step in steps if step not in (".", ".."))


def _folded(stem: str) -> str:
    """Windows and macOS do not tell `a` from `A`."""
    return unicodedata.normalize("NFC", stem).casefold()
