"""What every format gives: named splits, and for each image its labels as they were written."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from growdet.data.dataset import Problem
from growdet.errors import DataError
from growdet.structures import LANDMARK_SHARE, Kind

Row = tuple[str, float, float, float, float, int, int | None]  # class name, x1, y1, x2, y2, Kind, line
CLASS_LIST = "classes.txt"
MODEL_LABELLED = "model-labelled by growdet"
WHOLE = "all"  # the one split of a set that has no splits

_ROLES = {"trainval": "trainval", "train": "train", "training": "train", "test": "test", "testing": "test"}
_ROLES |= dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "val")


def split_role(name: str) -> str | None:
    """One of trainval, train, val and test, however the name is spelt: Validation, val2017."""
    return _ROLES.get(re.sub(r"[-_ ]?\d{4}$", "", name.lower()))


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

    @abstractmethod
    def images(self, split: str) -> list[Path]:
        """Opens no label file, if the format lists its images apart."""

    @abstractmethod
    def entries(self, split: str, problems: list[Problem]) -> Iterator[Entry]:
        """Adds to `problems` whatever it repairs or cannot parse."""

    def classes(self, split: str) -> Sequence[str]:
        """The declared names, in order. Names that only the labels use come after them, sorted."""
        return []

    def category_ids(self, split: str) -> dict[str, int]:
        return {}

    def read_landmarks(self) -> None:
        if self.format not in ("coco", "yolo"):
            raise DataError(
                f"landmarks are read from COCO or YOLO keypoints, and this data set is {self.format}"
            )
        self.landmarks = True


class SplitFolders(Source):
    """A folder for each split, each a data set of its own."""

    def __init__(self, parts: Mapping[str, Source]) -> None:
        self.parts = parts
        self.splits = list(parts)
        self.format = parts[self.splits[0]].format

    def read_landmarks(self) -> None:
        for part in self.parts.values():
            part.read_landmarks()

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


def bounds(points: Sequence[tuple[float, float]]) -> tuple[float, float, float, float]:
    """The upright box around some points."""
    xs, ys = zip(*points, strict=True)
    flaw = 0 * (sum(xs) + sum(ys))  # NaN if any value is, which min and max would hide
    return min(xs) + flaw, min(ys), max(xs), max(ys)


def landmark_rows(parent: Row, names: Sequence[str], values: Sequence[float], each: int) -> Iterator[Row]:
    """A small box around each keypoint. `values` holds `each` for every name: x, y and perhaps visibility.

    A point that is not labelled may be anywhere on its object, so the object becomes a region to ignore for it.
    """
    _, x1, y1, x2, y2, kind, line = parent
    across, down = (x2 - x1) * LANDMARK_SHARE / 2, (y2 - y1) * LANDMARK_SHARE / 2
    for name, start in zip(names, range(0, len(values), each), strict=True):
        x, y, *visibility = values[start : start + each]
        if (visibility[0] if visibility else max(x, y)) > 0:
            yield name, x - across, y - down, x + across, y + down, kind, line
        else:
            yield name, x1, y1, x2, y2, Kind.CROWD, line


def not_a_box(file: Path, shape: str, line: int | None = None) -> Problem:
    return Problem("not_a_box", str(file), f"a {shape} shape was skipped", "draw a box or a polygon", line)


def class_name(value: object) -> str:
    """For use inside `expecting`, which reports the fault."""
    if not isinstance(value, str | int) or not (name := str(value).strip()):
        raise ValueError("the class name is empty")
    return name
