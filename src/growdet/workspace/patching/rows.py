"""From the marks of a photo to the rows of its label file that must change, in that file's own coordinates."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from growdet.data.cleaning import clean
from growdet.data.dataset import Sample
from growdet.data.formats.source import Entry, Row
from growdet.errors import DataError
from growdet.workspace.marks import FROM_FILE, Box, Mark

SAME_EDGE = 0.011  # pixels: the page rounds to hundredths
SAME_UNEDITED_EDGE = 1.011  # earlier releases stored VOC's corners a pixel further on
_PROBES = np.array([[0.2, 0.2], [0.8, 0.2], [0.2, 0.8]])  # centres, as shares of a square inside the photo


@dataclass
class RowChanges:
    """Of one photo. Old rows have the file's class names, and new rows have the page's."""

    entry: Entry
    size: tuple[int, int] = (0, 0)  # of the upright photo
    changed: list[tuple[Row, Row | None]] = field(default_factory=list)  # None: the row goes
    added: list[Row] = field(default_factory=list)
    neighbour: Entry | None = None  # if no file lists the photo yet, one that is listed where it belongs


@dataclass
class Patch:
    """All that changes in a data set."""

    photos: list[RowChanges]
    renamed: dict[str, str]  # each class of the files, in their order, with its name from now on
    added: list[str]  # classes
    model_labelled: bool
    root: Path  # of the data set
    files: list[Path]  # all of it

    @property
    def classes(self) -> list[str]:
        return [*self.renamed.values(), *self.added]

    @property
    def classes_changed(self) -> bool:
        return self.classes != list(self.renamed)


def box_of(row: Row) -> Box:
    return row[1:5]


def written_as[T](row: Row, photo: RowChanges, items: Sequence[T], box: Callable[[T], Sequence[float]]) -> T:
    """Of the `items` that a file holds for a photo, the one that `row` was read from.

    They are in the rows' order. If some are faulty and so have no row, the nearest `box` tells.
    """
    rows = photo.entry.rows or []
    if len(items) == len(rows):
        return next(item for item, own in zip(items, rows, strict=True) if own is row)

    def distance(item: T) -> float:
        try:
            return sum(abs(a - b) for a, b in zip(box(item), box_of(row), strict=True))
        except LookupError, TypeError, ValueError:
            return math.inf

    # VOC counts from 1, so two of its four values differ from the row's by 1.
    if near := [item for item in items if distance(item) <= 2 + SAME_EDGE]:
        return min(near, key=distance)
    raise DataError(f"{photo.entry.file} has faulty labels for {photo.entry.image.name}: mend them first")


def class_changes(entry: Entry, names: Mapping[str, str | None]) -> RowChanges:
    """For a photo that was not edited. `names` gives each class's new name, or None if it is forgotten."""
    rows = [(row, names.get(row[0], row[0])) for row in entry.rows or []]
    changed = [(row, (name, *row[1:]) if name else None) for row, name in rows if name != row[0]]
    return RowChanges(entry, changed=changed)


def mark_changes(entry: Entry, photo: Sample, marks: Sequence[Mark], names: Mapping[int, str]) -> RowChanges:
    """Make the rows say what `marks` say. Rows that the page never showed, such as faulty ones, are left."""
    shown, to_file = _as_shown(entry, photo)
    waiting = {mark.id: mark for mark in marks}
    changes = RowChanges(entry, (photo.width, photo.height))
    for number, ((box, *_), rows) in enumerate(shown.items()):
        if not (mark := waiting.pop(f"{FROM_FILE}{number}", None)):
            changes.changed += [(row, None) for row in rows]
            continue
        moved = np.abs(np.subtract(mark.box, box)).max() > (
            SAME_EDGE if mark.revision else SAME_UNEDITED_EDGE
        )
        for row in rows:
            new: Row = names[mark.label], *(_mapped(mark.box, to_file) if moved else box_of(row)), *row[5:]
            if new != row:
                changes.changed.append((row, new))
    changes.added = [(names[m.label], *_mapped(m.box, to_file), m.kind, None) for m in waiting.values()]
    return changes


def _as_shown(entry: Entry, photo: Sample) -> tuple[dict[tuple[Box, str, int], list[Row]], np.ndarray]:
    """The rows behind each box that the page shows, in its order, and the (3, 2) map back to the file's frame.

    Reading scales, turns, clips and drops rows. To follow each one through it, each gets a class of its own,
    and three more boxes show where points of the file's frame land.
    """
    rows = entry.rows or []
    side = 1 if entry.relative else min(photo.width, photo.height, *filter(None, entry.size or ()))
    probes: list[Any] = [("", *(centre - 0.1) * side, *(centre + 0.1) * side, 0, None) for centre in _PROBES]
    numbered: list[Any] = [(str(number), *row[1:]) for number, row in enumerate([*rows, *probes])]
    read = replace(entry, image=photo.path, rows=numbered)
    boxes = clean([read], [row[0] for row in numbered], [], False).samples[0].boxes
    shown: dict[tuple[Box, str, int], list[Row]] = {}
    for number, box in zip(boxes.labels.tolist(), boxes.xyxy.tolist(), strict=True):
        if number < len(rows):
            shown.setdefault((tuple(box), rows[number][0], rows[number][5]), []).append(rows[number])
    landed = np.column_stack([boxes.centres[-len(_PROBES) :], np.ones(len(_PROBES))])
    return shown, np.linalg.solve(landed, _PROBES * side)


def _mapped(box: Box, to_file: np.ndarray) -> Box:
    corners = np.column_stack([np.reshape(box, (2, 2)), np.ones(2)]) @ to_file
    return (*corners.min(0).tolist(), *corners.max(0).tolist())


def short(value: float, digits: int) -> int | float:
    """Rounded, and with no ".0"."""
    value = round(value, digits)
    return int(value) if value == int(value) else value
