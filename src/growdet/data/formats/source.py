"""What every format gives: named splits, and for each image its labels as they were written."""

import math
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from growdet.data.dataset import Problem
from growdet.errors import DataError
from growdet.structures import LANDMARK_SHARE, Floats, Kind, Outline

Row = tuple[str, float, float, float, float, int, int | None]  # class name, x1, y1, x2, y2, Kind, line
Corners = tuple[float, float, float, float]
MAX_CLASSES = 100_000
LARGEST_SHARE = 2.0  # a box may overhang the image; past this, its values are not shares of the sides
CLASS_LIST = "classes.txt"
PAGE_FOLDER = ".growdet"  # within a folder of photos, holds the edits made in `growdet ui`
MODEL_LABELLED = "model-labelled by growdet"
WHOLE = "all"  # the one split of a set that has no splits

_ROLES = {"trainval": "trainval", "train": "train", "training": "train", "test": "test", "testing": "test"}
_ROLES |= dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "val")


def split_role(name: str) -> str | None:
    """One of trainval, train, val and test, however the name is spelt: Validation, val2017."""
    return _ROLES.get(re.sub(r"[-_ ]?\d{4}$", "", name.lower()))


def split_word(name: str) -> str | None:
    """The last word of a name that is a split's: `val2017` of `instances_val2017`."""
    return next(filter(split_role, reversed(re.split(r"[-_. ]", name))), None)


class OutlinedRow(tuple[str, float, float, float, float, int, int | None]):
    """A Row that was drawn as polygons or a mask. The outline is in the same frame as the box."""

    outline: Outline


def outlined(row: Row, outline: Outline | None) -> Row:
    if outline is None:
        return row
    richer = OutlinedRow(row)
    richer.outline = outline
    return richer


def outline_of(row: Row) -> Outline | None:
    return row.outline if isinstance(row, OutlinedRow) else None


def polygon_outline(*polygons: Sequence[Any] | Floats) -> Outline | None:
    """Each polygon is a list of points, or of x and y in turn. One of under three points encloses nothing."""
    parts = (np.array(polygon, np.float64).reshape(-1, 2) for polygon in polygons)
    return Outline(kept) if (kept := tuple(part for part in parts if len(part) > 2)) else None


@dataclass(slots=True)
class Entry:
    """One image, before it has been opened."""

    image: Path
    file: str  # where its labels are, or would be
    rows: list[Row] | None  # None: it has no label file
    size: tuple[float, float] | None = None  # as declared
    relative: bool = False  # the rows are shares of the image's sides, not pixels
    image_id: int | str | None = None


class Source(ABC):
    """A data set on disk."""

    format: str
    splits: list[str]
    landmarks = False  # its rows are keypoints in place of objects
    outlines = False  # its rows' outlines are wanted; otherwise a format may save itself reading them
    absent: Mapping[str, str] = {}  # splits that it names but lacks, each with the reason
    peers: Sequence[Source] = ()  # if it is one split's folder, the folders of all the splits
    place: Path | None = None  # the whole data set's folder

    def images(self, split: str) -> list[Path]:
        """A format that lists its images apart overrides this, so that it opens no label file."""
        return [entry.image for entry in self.entries(split, [])]

    @abstractmethod
    def entries(self, split: str, problems: list[Problem]) -> Iterator[Entry]:
        """Adds to `problems` whatever it repairs or cannot parse."""

    def classes(self, split: str) -> Sequence[str]:
        """The declared names, in order. Names that only the labels use come after them, sorted."""
        return []

    def nameless(self, split: str) -> bool:
        """Whether its classes are ids from 0 that nothing names."""
        return False

    def category_ids(self, split: str) -> dict[str, int]:
        return {}

    def read_landmarks(self) -> None:
        if self.format not in ("coco", "yolo"):
            raise DataError(
                f"landmarks are read from COCO or YOLO keypoints, and this data set is {self.format}"
            )
        self.landmarks = True

    def read_outlines(self) -> None:
        self.outlines = True


class SplitFolders(Source):
    """A folder for each split, each a data set of its own."""

    def __init__(self, parts: Mapping[str, Source]) -> None:
        self.parts = parts
        self.splits = list(parts)
        self.format = parts[main_split(self.splits)].format
        for part in parts.values():
            part.peers = list(parts.values())

    def read_landmarks(self) -> None:
        for part in self.parts.values():
            part.read_landmarks()

    def read_outlines(self) -> None:
        super().read_outlines()
        for part in self.parts.values():
            part.read_outlines()

    def _part(self, split: str) -> tuple[Source, str]:
        return self.parts[split], self.parts[split].splits[0]

    def images(self, split: str) -> list[Path]:
        part, whole = self._part(split)
        return part.images(whole)

    def entries(self, split: str, problems: list[Problem]) -> Iterator[Entry]:
        part, whole = self._part(split)
        return part.entries(whole, problems)

    def classes(self, split: str) -> Sequence[str]:
        part, whole = self._part(split)
        return part.classes(whole)

    def nameless(self, split: str) -> bool:
        part, whole = self._part(split)
        return part.nameless(whole)


def main_split(splits: Sequence[str]) -> str:
    """The split that is most likely to have labels."""
    return min(splits, key=lambda name: ("train", "trainval", "val", None, "test").index(split_role(name)))


def around(x: float, y: float, width: float, height: float) -> Corners:
    """The box with this centre and size."""
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def bounds(points: Sequence[tuple[float, float]]) -> Corners:
    """The upright box around some points."""
    xs, ys = zip(*points, strict=True)
    nan = 0 * (sum(xs) + sum(ys))  # 0, unless a value is NaN, which min and max would hide
    return min(xs) + nan, min(ys), max(xs), max(ys)


def turned_bounds(box: Corners, degrees: float, pivot: tuple[float, float] | None = None) -> Corners:
    """The upright box around a box turned clockwise about `pivot`, by default its centre."""
    if not degrees:
        return box
    x1, y1, x2, y2 = box
    px, py = pivot or ((x1 + x2) / 2, (y1 + y2) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = [(x - px, y - py) for x in (x1, x2) for y in (y1, y2)]
    return bounds([(px + dx * cos - dy * sin, py + dx * sin + dy * cos) for dx, dy in offsets])


def ellipse_bounds(x: float, y: float, across: float, down: float, degrees: float) -> Corners:
    """The upright box around an ellipse with these radii, turned about its centre."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    reach_x, reach_y = math.hypot(across * cos, down * sin), math.hypot(across * sin, down * cos)
    return x - reach_x, y - reach_y, x + reach_x, y + reach_y


def flagged_kind(attributes: Mapping[str, object]) -> Kind:
    """What a shape is, by the boxes that its labeller ticked in CVAT."""
    ticked = {name for name, value in attributes.items() if str(value).strip().lower() in ("true", "1")}
    if ticked & {"iscrowd", "is_crowd"}:
        return Kind.CROWD
    return Kind.DIFFICULT if "difficult" in ticked else Kind.OBJECT


def landmark_rows(
    parent: Row, names: Sequence[str], values: Sequence[float], each: int, outlines: bool
) -> Iterator[Row]:
    """A small box around each keypoint. `values` holds `each` for every name: x, y and perhaps visibility.

    A point that is not labelled may be anywhere on its object, so the object becomes a region to ignore for it.
    With `outlines`, a point has its object's box as its outline, which says whose it is.
    """
    _, x1, y1, x2, y2, kind, line = parent
    owner = Outline.of_box((x1, y1, x2, y2)) if outlines else None
    across, down = (x2 - x1) * LANDMARK_SHARE / 2, (y2 - y1) * LANDMARK_SHARE / 2
    for name, start in zip(names, range(0, len(values), each), strict=True):
        x, y, *visibility = values[start : start + each]
        if (visibility[0] if visibility else max(x, y)) > 0:
            yield outlined((name, x - across, y - down, x + across, y + down, kind, line), owner)
        else:
            yield name, x1, y1, x2, y2, Kind.CROWD, line


def not_a_box(file: Path, shape: str, line: int | None = None) -> Problem:
    return Problem("not_a_box", str(file), f"a {shape} shape was skipped", "draw a box or a polygon", line)


def plain_name(name: str) -> str:
    """One spelling for names that look alike: ordinary spaces, composed accents and no invisible marks."""
    if not name.isascii():
        visible = re.sub("[\u00ad\u200b\u2060\ufeff]", "", unicodedata.normalize("NFC", name))
        name = "".join(" " if unicodedata.category(letter) == "Zs" else letter for letter in visible)
    return name.strip()


def class_name(value: object) -> str:
    """For use inside `expecting`, which reports the fault."""
    if not isinstance(value, str | int) or not (name := plain_name(str(value))):
        raise ValueError("the class name is empty")
    return name


def numbered_class(value: str | float, names: Sequence[str]) -> str:
    """The name of a class id, or the id itself if there are no names. Raises ValueError."""
    count = len(names) or MAX_CLASSES
    try:
        number = float(value)
    except ValueError:
        number = -1.0
    if not (0 <= number < count and number.is_integer()):
        raise ValueError(f"class id {str(value)[:40]} is not a whole number in the range 0 to {count - 1}")
    return names[int(number)] if names else str(int(number))
