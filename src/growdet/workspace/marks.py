"""What a user has said of a photo."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from growdet.structures import Boxes, Kind, box_cover, box_iou
from growdet.workspace.splits import Role

Box = tuple[float, float, float, float]  # pixels of the upright photo
SAME_PLACE = 0.5  # IoU
PART_OF = 0.8  # share of a box that lies in another
FROM_FILE = "file-"  # a box of a label file has the id file-0, file-1 and so on


class Class(NamedTuple):
    id: int
    name: str
    first_name: str  # as label files and the starting model spell it
    forgotten: bool = False  # its marks are kept, so that it can be brought back


class Mark(NamedTuple):
    id: str  # chosen by its maker, so that an edit that is sent twice does no harm
    label: int  # the id of its class, which a new name does not change
    box: Box
    state: Literal["confirmed", "rejected", "draft"] = "confirmed"  # a draft came from a model-labelled set
    kind: int = Kind.OBJECT.value
    revision: int = 0  # of the edit that last changed it


class Record(NamedTuple):
    marks: tuple[Mark, ...] = ()
    done: bool = False  # every object in the photo has a box
    revision: int = 0  # edits are numbered across the folder; 0 is as the label files have it
    role: Role = "train"  # only a training photo teaches

    def having(self, state: str) -> list[Mark]:
        return [mark for mark in self.marks if mark.state == state]


class Finding(NamedTuple):
    """What a model found in a photo that it had not been taught."""

    boxes: Boxes  # labelled by class id, with scores before any calibration
    classes: list[int]  # that the model had


@dataclass(frozen=True)
class Edit:
    """It names only what changes, so edits of one photo from two tabs merge."""

    put: Sequence[Mark] = ()  # each is new, or replaces the mark with its id
    remove: Sequence[str] = ()
    done: bool | None = None
    only: Sequence[str] = Mark._fields  # the fields that a mark which is already there takes from `put`

    def applied(self, record: Record, revision: int) -> Record:
        marks = {mark.id: mark for mark in record.marks if mark.id not in self.remove}
        for mark in self.put:
            fields = {name: getattr(mark, name) for name in self.only}
            marks[mark.id] = marks.get(mark.id, mark)._replace(**fields)._replace(revision=revision)
        return Record(tuple(marks.values()), record.done if self.done is None else self.done, revision)


def as_boxes(marks: Sequence[Mark], numbers: Mapping[int, int] | None = None) -> Boxes:
    """Labelled by class id, or by the number that `numbers` gives each id."""
    labels = [numbers[mark.label] if numbers else mark.label for mark in marks]
    return Boxes.of([mark.box for mark in marks], np.array(labels), kinds=np.array([m.kind for m in marks]))


def unanswered(found: Boxes, record: Record) -> Boxes:
    """The suggestions that repeat no mark, and are no part of an object that has its box."""
    if not record.marks or not len(found):
        return found
    marks = as_boxes(record.marks)
    stands = np.array([mark.state != "rejected" for mark in record.marks])
    same_class = found.labels[:, None] == marks.labels
    repeats = (box_iou(found.xyxy, marks.xyxy) > SAME_PLACE) & (stands | same_class)
    parts = (box_cover(found.xyxy, marks.xyxy) > PART_OF) & stands & same_class
    return found[~(repeats | parts).any(1)]


def teaching(record: Record) -> list[Mark]:
    """The examples and the negatives. A rejected box on a confirmed object of its class was only a poor fit."""
    if record.role != "train":
        return []
    confirmed, rejected = record.having("confirmed"), record.having("rejected")
    if confirmed and rejected:
        objects, wrong = as_boxes(confirmed), as_boxes(rejected)
        shared = np.maximum(box_cover(wrong.xyxy, objects.xyxy), box_cover(objects.xyxy, wrong.xyxy).T)
        poor_fit = ((shared > 0.5) & (wrong.labels[:, None] == objects.labels)).any(1)
        rejected = [mark for mark, poor in zip(rejected, poor_fit, strict=True) if not poor]
    return [mark for mark in confirmed if mark.kind == Kind.OBJECT] + rejected
